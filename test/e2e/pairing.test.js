// The three commands, between machines that are network namespaces.
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import { atEnd, folder, fresh, handy, invitationOf, peerFile, until } from "../rig/index.js";
import { namespaces, runIn, start } from "../rig/namespaces.js";

// Each test starts several devices.

const { machine, wire } = await namespaces();

const serve = (device) => Object.assign(device, { url: "http://127.0.0.1:7717" }).serve();

/** The second and third commands, and then an editor that starts what its config says. */
async function editorOn(laptop, printed) {
  await laptop.ok(.../postern (join .*)/.exec(printed)[1].split(" "));
  await laptop.ok("connect", "cursor", "--peer", "gateway");
  const [entry] = Object.values(JSON.parse(fs.readFileSync(`${laptop.env.HOME}/.cursor/mcp.json`)).mcpServers);
  const [command, ...args] = [...laptop.inside, entry.command, ...entry.args];
  const client = new Client({ name: "editor", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: entry.env, stderr: "ignore" }));
  atEnd(() => client.close());
  return async (name, given) => handy(await client.callTool({ name, arguments: given })).text;
}

test("directly, with no file edited", async () => {
  const [device, laptop, work] = [await machine(), await machine(), folder({ "notes.txt": "a plain note\n" })];
  wire(1, device, await machine());
  wire(2, device, laptop);
  await device.ok("init", "--name", "gateway");
  await serve(device);
  const printed = await device.ok("invite", "laptop", "--listen", "0.0.0.0", "--role", "coder", "--write", work);
  const call = await editorOn(laptop, printed);
  expect(peerFile(laptop, "gateway").url).toBe("https://10.1.0.1:7717");
  expect(await call("file_read", { path: "notes.txt" })).toContain("a plain note");
  expect(runIn(laptop, "curl -sk https://10.2.0.1:7717/healthz")).toBe("ok\n");
  expect(runIn(laptop, "curl -s http://10.2.0.1:7717/healthz -H 'Host: localhost' || echo refused")).toBe("refused\n");

  // The editor runs on while both ends change their keys.
  for (const end of [device, laptop]) {
    await end.ok("key", "rotate");
    expect(await call("file_read", { path: "notes.txt" })).toContain("a plain note");
  }
});

test("through a hub, which sees no plaintext, to a device that accepts no connection", async () => {
  const [hub, device, laptop] = [await machine(), await machine(), await machine()];
  const work = folder({ "notes.txt": "a marked note\n".repeat(500) });
  wire(1, hub, device);
  wire(2, hub, laptop);
  runIn(laptop, "ip route add default via 10.2.0.1");
  // With no TLS of the hub's own, the capture shows all that the hub itself can see.
  await hub.ok("init");
  hub.configure({ name: "hub", publicUrl: "http://10.1.0.1:8080" });
  let captured = "";
  start([...hub.inside, process.execPath, fileURLToPath(new URL("capture.mjs", import.meta.url))]).stdout.on(
    "data",
    (chunk) => {
      captured += chunk.toString("latin1");
    },
  );
  await device.ok("init", "--name", "gateway");
  await Promise.all([serve(hub), serve(device), until(() => captured)]);
  await device.ok("join", "--hub", await invitationOf(hub, "gateway", "--role", "carried"));
  await until(() => device.log.includes("is up"));

  const call = await editorOn(laptop, await device.ok("invite", "laptop", "--role", "coder", "--write", work));
  await call("file_write", { path: "new.txt", content: "a marked answer" });
  const before = captured.length;
  expect(await call("file_read", { path: "notes.txt" })).toContain("a marked note");
  expect(fs.readFileSync(`${work}/new.txt`, "utf8")).toBe("a marked answer");
  expect(runIn(hub, "curl -s http://10.1.0.2:7717/healthz || echo refused")).toBe("refused\n");

  await until(() => captured.length > before + 14_000);
  expect(captured).toContain(`GET /hub/to/${JSON.parse(await device.ok("id")).kid}`);
  for (const plain of ["a marked", "notes.txt", "file_write", "jsonrpc", "laptop", work])
    expect(captured).not.toContain(plain);
});

test("localhost connects when it resolves to ::1 first", async () => {
  const device = await machine();
  const laptop = Object.assign(fresh(), { spawn: device.spawn });
  await serve(device);
  await laptop.ok("join", await invitationOf(device, "laptop", "--tools", "whoami"), "--name", "gateway");
  peerFile(laptop, "gateway", { url: "http://localhost:7717" });
  const resolver = `
    const both = [{ address: "::1", family: 6 }, { address: "127.0.0.1", family: 4 }];
    require("node:dns").lookup = (_, { all }, done) => {
      console.error("resolved");
      process.nextTick(() => (all ? done(null, both) : done(null, "::1", 6)));
    };`;
  const NODE_OPTIONS = `--no-network-family-autoselection --require ${folder({ "dns.cjs": resolver })}/dns.cjs`;
  const result = await laptop.run(["call", "gateway", "whoami"], { env: { NODE_OPTIONS } });
  expect(result).toMatchObject({ code: 0, stderr: "resolved\n" });
});
