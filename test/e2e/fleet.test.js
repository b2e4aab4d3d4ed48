// Three devices, one of them behind a hub, are enrolled once and then operated from the laptop alone.
// Each machine is a network namespace. The tests run in order, on one fleet.
import { once } from "node:events";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import { bundleOf } from "../operator/upgrade/rig.js";
import { atEnd, Device, folder, handy, invitationOf, until } from "../rig/index.js";
import { namespaces, runIn, start } from "../rig/namespaces.js";
import { PASSPHRASE } from "../rig/operator.js";
import { UNDER_PTY } from "../rig/terminal.js";

const { machine } = await namespaces();
const [wiring, laptop, alice, hub1, hub2, cam1, cam2, shed] = await Promise.all(Array.from({ length: 8 }, machine));

/** A switch. The machines get the addresses 10.NET.0.1 and up, and `wiring` gets 10.NET.0.100. */
function network(net, ...machines) {
  runIn(wiring, `ip link add br${net} up type bridge; ip addr add 10.${net}.0.100/24 dev br${net}`);
  for (const [index, one] of machines.entries()) {
    const port = `port${net}${index}`;
    runIn(wiring, `ip link add ${port} up master br${net} type veth peer name eth${net} netns ${one.pid}`);
    runIn(one, `ip addr add 10.${net}.0.${index + 1}/24 dev eth${net}; ip link set eth${net} up`);
  }
}
network(1, hub1, hub2, cam1, cam2, laptop, alice);
network(2, hub1, hub2, shed);

/** Starts a command at a terminal, and types the passphrase whenever it is asked for. */
function typed(on, ...args) {
  const child = Device.prototype.spawn.call(on, args, { wrapper: [...on.inside, ...UNDER_PTY] });
  const run = { child, screen: "", answered: 0 };
  child.stdout.setEncoding("utf8").on("data", (text) => {
    run.screen += text.replaceAll("\r", "");
    const asked = run.screen.match(/Passphrase of the .*:|Choose a passphrase:|Type it again:/g)?.length ?? 0;
    for (; run.answered < asked; run.answered++) child.stdin.write(`${PASSPHRASE}\r`);
  });
  run.shows = (words) => until(() => run.screen.includes(words));
  run.ended = once(child, "close").then(([code]) => Object.assign(run, { code }));
  return run;
}

/** What the laptop's terminal shows of a command that must succeed. */
async function operator(...args) {
  const { code, screen } = await typed(laptop, ...args).ended;
  expect(code, `${args.join(" ")}: ${screen}`).toBe(0);
  return screen;
}

const wordIn = (screen) => /postern1\.\S+/.exec(screen)[0];
const call = (target, tool, args = {}, from = laptop) => from.run(["call", target, tool, JSON.stringify(args)]);
const serve = (device) => Object.assign(device, { url: "http://127.0.0.1:7717" }).serve();
const fileOf = (device, name) => `${device.env.HOME}/app/${name}`;

/** Runs a script on a machine, and returns a function that gives its output so far. */
function script(on, code) {
  let output = "";
  start([...on.inside, process.execPath, "-e", code]).stdout.on("data", (text) => {
    output += text;
  });
  return () => output;
}

for (const [name, hub] of Object.entries({ hub1, hub2 })) {
  await hub.ok("init", "--name", name);
  await serve(hub);
  await operator("join", await invitationOf(hub, "laptop", "--listen", "0.0.0.0", "--operator"));
}
await operator("fleet", "create", "plant", "--hub", "hub1", "--as", "ann");
const cameras = wordIn(await operator("fleet", "invite", "--tags", "cameras", "--uses", "2"));
const sheds = wordIn(await operator("fleet", "invite", "--tags", "sheds"));
await Promise.all(
  Object.entries({ cam1, cam2, shed }).map(async ([name, device]) => {
    fs.cpSync(folder({ "notes.txt": "a note\n", "hr/pay.csv": "ada,100\n" }), fileOf(device, ""), { recursive: true });
    await device.ok("join", ...(device === shed ? [sheds] : [cameras, "--listen", "0.0.0.0"]), "--name", name);
    await serve(device);
    await until(() => device.log.includes("is up"));
  }),
);
for (const device of [hub1, hub2, cam1, cam2, shed]) {
  device.spawn = () => {
    throw new Error("No further command may run on a device.");
  };
}
const CODER = ["--role", "coder", "--write", "~/app"];
await operator("fleet", "grant", "ann", "--to", "@all", ...CODER, "--clearance", "confidential");

test("one call, one copy and one editor's entry reach all", async () => {
  expect(runIn(laptop, "ip route get 10.2.0.3 2>&1 || true")).toContain("unreachable");
  const all = await call("@all", "shell_exec", { command: "cat notes.txt" });
  expect(all).toMatchObject({ code: 0, stdout: expect.stringMatching(/^== cam1,cam2,shed ==\n.*a note/s) });
  await laptop.ok("cp", `${folder({ "model.bin": "weights" })}/model.bin`, "@cameras:");
  await laptop.ok("cp", "cam2:model.bin", "shed:");
  for (const device of [cam1, cam2, shed]) expect(fs.readFileSync(fileOf(device, "model.bin"), "utf8")).toBe("weights");

  await laptop.ok("connect", "cursor", "--peer", "@all");
  const [entry] = Object.values(JSON.parse(fs.readFileSync(`${laptop.env.HOME}/.cursor/mcp.json`)).mcpServers);
  const [command, ...args] = [...laptop.inside, entry.command, ...entry.args];
  const editor = new Client({ name: "editor", version: "1" });
  await editor.connect(new StdioClientTransport({ command, args, env: entry.env, stderr: "ignore" }));
  atEnd(() => editor.close());
  const reads = (await editor.listTools()).tools.filter(({ name }) => name.includes("file_read"));
  expect(reads).toMatchObject([{ inputSchema: { properties: { device: {} } } }]);
  const write = async (more) =>
    handy(await editor.callTool({ name: "file_write", arguments: { path: "new.txt", content: "x", ...more } }));
  expect((await write()).isError).toBe(true);
  expect((await write({ device: "shed" })).isError).toBeFalsy();
  expect([cam1, shed].map((device) => fs.existsSync(fileOf(device, "new.txt")))).toEqual([false, true]);
  await editor.close();
});

test("a denial's remedy, undo, a secret, a connector, the journal and doctor work behind the hub", async () => {
  const logs = folder({ "app.log": "started" });
  const read = () => call("shed", "file_read", { path: `${logs}/app.log` });
  await operator(.../with: postern (--on shed .*)/.exec((await read()).stdout)[1].split(" "));
  expect((await read()).stdout).toContain("started");

  const changed = await laptop.json("call", "shed", "shell_exec", '{"command":"echo lost > notes.txt"}');
  await operator("--on", "shed", "undo", handy(changed).verdict.id);
  expect(fs.readFileSync(fileOf(shed, "notes.txt"), "utf8")).toBe("a note\n");

  const secret = typed(laptop, "--on", "@all", "secret", "set", "token");
  await secret.shows("token");
  secret.child.stdin.write("tk_0123456789\r");
  expect((await secret.ended).code, secret.screen).toBe(0);
  expect(await operator("--on", "@all", "secret", "list")).toMatch(/== cam1,cam2,shed ==.*token/s);

  const server = fileURLToPath(new URL("../connectors/servers/literal.mjs", import.meta.url));
  await operator("--on", "shed", "connector", "add", "notes", "--risk", "R0", "--", process.execPath, server);
  await operator("--on", "shed", "connector", "approve", "notes");
  await operator("--on", "shed", "grant", "ann", "--add", "--tools", "notes_*");
  expect((await call("shed", "notes_echo", { id: 4711 })).stdout).toContain("4711");

  expect(await operator("--on", "shed", "journal", "--caller", "ann-approver")).toMatch(/grant ann.*undo/s);
  expect(await operator("--on", "@all", "doctor")).toContain("the link to hub1 is up");
  expect(await laptop.ok("doctor")).toContain("plant");
});

test("the console opens on the laptop", async () => {
  const serving = typed(laptop, "--on", "shed", "console");
  await serving.shows("served from this machine");
  const { origin, hash } = new URL(/http:\S+/.exec(serving.screen)[0]);
  const output = script(
    laptop,
    `const post = (route, token) => fetch("${origin}" + route, { method: "POST", body: "{}",
      headers: { authorization: "Bearer " + token, "content-type": "application/json" } }).then((answer) => answer.json());
    post("/session", "${hash.slice(1)}").then((session) => post("/do/status", session)).then((status) => console.log(JSON.stringify(status)));`,
  );
  expect(await until(output)).toContain(shed.home);
  serving.child.stdin.write("\x03");
  await serving.ended;
});

test("a question is posted, is seen in the watch, and its approval grants at once", async () => {
  const posted = script(
    laptop,
    `require("http").createServer((request, response) => request.on("data", (body) => console.log(String(body))).on("end", () => response.end()))
      .listen(8080, "10.1.0.5", () => console.log("listening"));`,
  );
  await until(posted);
  await operator("--on", "@cameras", "config", "set", "notify", '[{"url":"http://10.1.0.5:8080/"}]');
  const asked = await call("cam1", "grant_request", { reason: "the manual", hosts: ["docs.example"] });
  expect(asked.code).toBe(1);
  await until(() => posted().includes("grant_request"));
  const watch = typed(laptop, "approvals", "--watch");
  await watch.shows("Allow ");
  watch.child.stdin.write("yes\r");
  await until(async () => (await call("cam1", "whoami")).stdout.includes("docs.example"));
  watch.child.stdin.write("\x03");
  await watch.ended;
});

test("a label, a taint that crosses devices, and its reset", async () => {
  await operator("--on", "shed", "label", "add", "~/app/hr", "--level", "confidential");
  expect((await call("shed", "file_read", { path: "hr/pay.csv" })).stdout).toContain("ada,100");
  expect((await call("cam1", "web_fetch", { url: "https://docs.example/" })).stdout).toContain("Denied by posture");
  expect((await laptop.run(["cp", "shed:hr/pay.csv", "cam2:pay.csv"])).code).toBe(1);
  expect(fs.existsSync(fileOf(cam2, "pay.csv"))).toBe(false);
  await operator("--on", "@all", "posture", "reset", "ann");
  expect((await call("@all", "file_write", { path: "after.txt", content: "x" })).code).toBe(0);
});

test("a lockout is refused, and a device that starts with no config is repaired", async () => {
  expect((await typed(laptop, "--on", "shed", "config", "set", "hubs", "[]").ended).screen).toContain(
    "Nothing was changed",
  );
  await shed.stop();
  fs.rmSync(`${shed.home}/config/postern.jsonc`);
  await boot(shed);
  expect((await call("shed", "whoami")).code).not.toBe(0);
  await operator("--on", "shed", "config", "restore");
  expect((await call("shed", "whoami")).code).toBe(0);
});

/** The service starts again, as it does when the power comes back. */
async function boot(device) {
  const { inside, spawn: refuse } = device;
  device.spawn = (args, options) => Device.prototype.spawn.call(device, args, { ...options, wrapper: inside });
  await device.serve();
  device.spawn = refuse;
  await until(() => device.log.includes("is up"));
}

test("a colleague is added once and removed everywhere, also from a device that was offline", async () => {
  await alice.ok("join", wordIn(await operator("fleet", "add", "alice")));
  await operator("fleet", "grant", "alice", "--to", "@all", ...CODER);
  const running = call("cam1,shed", "shell_exec", { command: "touch begun; sleep 600" }, alice);
  await until(() => [cam1, shed].every((device) => fs.existsSync(fileOf(device, "begun"))));
  await cam2.stop();
  expect(await operator("fleet", "remove", "alice")).toMatch(/These lack it.*: cam2\n.*2 of 3 devices/s);
  expect((await running).code).toBe(1);
  const journal = await operator("--on", "cam1,shed", "journal", "--caller", "alice");
  expect(journal.match(/alice shell_exec/g)).toHaveLength(2);
  expect(await laptop.ok("fleet", "status")).toMatch(/cam2 .*offline.*\(behind\)/);
  expect(await call("@all", "whoami")).toMatchObject({ code: 1, stderr: expect.stringContaining("Offline: cam2") });

  await boot(cam2);
  expect((await call("cam2", "whoami", {}, alice)).code).not.toBe(0);
  expect(await laptop.ok("fleet", "status")).not.toContain("behind");
});

test("a bad bundle halts at the first device, and a good one reaches all", async () => {
  const versions = async () => (await laptop.json("fleet", "status")).devices.map(({ version }) => version);
  const before = await versions();
  const halted = await typed(laptop, "fleet", "upgrade", bundleOf("9.0.0", { first: "process.exit(7)" })).ended;
  expect(halted).toMatchObject({ code: 1, screen: expect.stringContaining("Halted before: cam2,shed") });
  expect(await versions()).toEqual(before);
  await operator("fleet", "upgrade", bundleOf("9.0.1"));
  expect(await versions()).toEqual(["9.0.1", "9.0.1", "9.0.1"]);
});

test("the hubs become a cluster, and calls and removals outlast the first of them", async () => {
  const nats = start([
    ...wiring.inside,
    "sh",
    "-c",
    `PATH=$PATH:/usr/sbin exec nats-server -js -a 10.1.0.100 -sd ${folder()} 2>&1`,
  ]);
  let natsLog = "";
  nats.stdout.on("data", (text) => {
    natsLog += text;
  });
  await until(() => natsLog.includes("Server is ready"));
  await alice.ok("fleet", "leave");
  await alice.ok("key", "rotate");
  await alice.ok("join", wordIn(await operator("fleet", "add", "alice")));
  await operator("fleet", "grant", "alice", "--to", "@sheds", ...CODER);
  await operator("--on", "hub1,hub2", "config", "set", "cluster", '{"nats":["nats://10.1.0.100:4222"]}');
  await until(
    async () =>
      /hub2.*now/.test(await laptop.ok("fleet", "status")) &&
      (await laptop.json("fleet", "status")).hubs.every(({ current }) => current),
    90_000,
  );
  expect((await call("shed", "whoami", {}, alice)).code).toBe(0);

  await hub1.stop("SIGKILL");
  await until(async () => (await call("shed", "whoami", {}, alice)).code === 0, 90_000);
  expect(await operator("fleet", "remove", "alice")).toContain("3 of 3 devices");
  expect((await call("shed", "whoami", {}, alice)).code).not.toBe(0);
  expect((await call("@all", "whoami")).code).toBe(0);
});

test("devices are discovered, and one whose address changed is found by its key with no hub left", async () => {
  const found = await until(async () => {
    const peers = (await laptop.json("discover")).map(({ peer }) => peer);
    return peers.includes("cam1") && peers.includes("cam2") && peers;
  });
  expect(found).not.toContain("shed");
  await hub2.stop("SIGKILL");
  runIn(cam1, "ip addr flush dev eth1; ip addr add 10.1.0.33/24 dev eth1");
  await until(async () => (await call("cam1", "whoami")).code === 0, 90_000);
});
