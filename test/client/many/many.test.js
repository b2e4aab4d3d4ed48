import { randomBytes } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { beforeAll, describe, expect, test } from "vitest";
import { folder, server, until } from "../../rig/index.js";
import { devicesWith, editorOn } from "./rig.js";

let laptop, call, a, b, c, off;
beforeAll(async () => {
  const files = { a: { "v.txt": "one\n" }, b: { "v.txt": "one\n" }, c: { "v.txt": "two\n", "c.txt": "c" }, off: {} };
  ({ laptop, call, a, b, c, off } = await devicesWith(files));
  await off.stop();
});

const read = (device, name) => fs.readFileSync(`${device.work}/${name}`);

describe("call", () => {
  test("groups equal answers, and exits 0 if all succeeded", async () => {
    const { code, stdout, stderr } = await call("c,b,a,a", "shell_exec", { command: "cat v.txt" });
    expect(stdout).toBe("== a,b ==\nExit code 0.\none\n== c ==\nExit code 0.\ntwo\n");
    expect([code, stderr]).toEqual([0, "3 of 3 succeeded.\n"]);
  });

  test("names each device that failed or is offline, and exits 1", async () => {
    const { code, stdout, stderr } = await call("@all", "shell_exec", { command: "test -e c.txt" });
    expect([code, stderr]).toEqual([1, "1 of 4 succeeded. Failed: a,b Offline: off\n"]);
    expect(stdout).toMatch(/== a,b \(failed\) ==\nExit code 1.*== off \(offline\) ==\noff cannot be reached/s);
    expect(JSON.parse((await call("c,off", "file_read", { path: "c.txt" }, "--json")).stdout)).toMatchObject([
      { device: "c", status: "ok", result: { _meta: { "postern/verdict": { decision: "allow" } } } },
      { device: "off", status: "offline", error: { code: "peer_unreachable" } },
    ]);
  });

  test("runs side by side", async () => {
    const command = "touch began; until test -e go; do sleep 0.05; done";
    const running = call("a,b", "shell_exec", { command });
    await until(() => [a, b].every(({ work }) => fs.existsSync(`${work}/began`)));
    for (const { work } of [a, b]) fs.writeFileSync(`${work}/go`, "");
    expect((await running).code).toBe(0);
  });

  test("Ctrl-C ends the command on every device", async () => {
    const child = laptop.spawn(["call", "a,b", "shell_exec", '{"command":"touch slept; sleep 600"}']);
    let said = "";
    child.stderr.on("data", (chunk) => (said += chunk));
    await until(() => [a, b].every(({ work }) => fs.existsSync(`${work}/slept`)));
    for (const device of [a, b]) await device.clock.advance(26_000);
    await until(() => /on a\./.test(said) && /on b\./.test(said));
    child.kill("SIGINT");
    expect((await once(child, "exit"))[0]).toBe(130);
    for (const name of ["a", "b"]) expect((await call(name, "job_read")).stdout).not.toMatch(/running/i);
  });

  test.each([
    ["a,nosuch", 'No peer is named "nosuch"'],
    ["a,@lab", "No device has the tag @lab"],
    ["a,", "is not a target"],
  ])("runs nothing for the target %s", async (target, why) => {
    const result = await call(target, "file_write", { path: "never.txt", content: "x" });
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining(why) });
    expect(fs.existsSync(`${a.work}/never.txt`)).toBe(false);
  });
});

describe("cp", () => {
  const big = randomBytes(3_000_000);

  test("uploads to each, and names the one that is offline", async () => {
    const source = `${folder({ "model.bin": big })}/model.bin`;
    const { code, stderr } = await laptop.run(["cp", source, "@all:models/"]);
    expect([code, stderr]).toEqual([1, expect.stringContaining("3 of 4 succeeded. Offline: off\n")]);
    for (const device of [a, b, c]) expect(read(device, "models/model.bin").equals(big)).toBe(true);
  });

  test("downloads into a folder for each device", async () => {
    const out = `${folder()}/out`;
    expect(await laptop.ok("cp", "a,c:v.txt", out)).toBe(
      `== a,c ==\nCopied DEVICE:v.txt to ${out}/DEVICE/v.txt (4 bytes).\n`,
    );
    expect(["a", "c"].map((name) => fs.readFileSync(`${out}/${name}/v.txt`, "utf8"))).toEqual(["one\n", "two\n"]);
    const { code, stderr } = await laptop.run(["cp", "a,c:c.txt", out]);
    expect([code, stderr]).toEqual([1, "1 of 2 succeeded. Failed: a\n"]);
  });

  test("goes from one device to others, with modes and empty folders", async () => {
    fs.mkdirSync(`${a.work}/tree/empty`, { recursive: true });
    fs.writeFileSync(`${a.work}/tree/big.bin`, big, { mode: 0o600 });
    fs.writeFileSync(`${a.work}/tree/run.sh`, "true\n", { mode: 0o755 });
    fs.writeFileSync(`${a.work}/tree/none`, "");
    expect(await laptop.ok("cp", "a:tree", "b:")).toBe(`Copied a:tree to b:${b.work}/tree (3 files, 3.0 MB).\n`);
    await laptop.ok("cp", "a:tree", "b,c:again");
    for (const at of [`${b.work}/tree`, `${b.work}/again`, `${c.work}/again`]) {
      expect(fs.readdirSync(at)).toEqual(["big.bin", "empty", "none", "run.sh"]);
      expect(fs.readFileSync(`${at}/big.bin`).equals(big)).toBe(true);
      expect(["big.bin", "run.sh"].map((name) => fs.statSync(`${at}/${name}`).mode & 0o777)).toEqual([0o600, 0o755]);
    }
  });

  test.each([
    [["a:.", "a:inner"], 2, "into itself"],
    [["a,b:v.txt", "c:"], 2, "takes its source from one peer"],
    [["a:v.txt", "b:x", "c:"], 2, "all on one peer"],
    [["a:missing", "b:"], 1, "does not exist"],
    [["off:v.txt", "b:"], 3, "off cannot be reached"],
  ])("refuses %j", async (words, code, why) => {
    expect(await laptop.run(["cp", ...words])).toMatchObject({ code, stderr: expect.stringContaining(why) });
  });
});

describe("a bridge to several devices", () => {
  let editor, local;
  beforeAll(async () => {
    local = folder({ "up.txt": "up" });
    editor = await editorOn(laptop, "a,b,off", "--local", local);
  });

  test("lists each tool once, with `device`, in a list that does not grow", async () => {
    const [one, two, all] = await Promise.all(
      ["a", "a,b", "@all"].map(async (to) => (await editorOn(laptop, to)).tools()),
    );
    expect(all).toEqual(two);
    expect(JSON.stringify(all).length - JSON.stringify(one).length).toBeLessThan(45 * one.length);
    expect(all.map(({ name }) => name)).toEqual(one.map(({ name }) => name));
    for (const { inputSchema, annotations } of all) {
      expect(inputSchema.properties.device.type).toBe("string");
      expect(inputSchema.required?.includes("device") ?? false).toBe(!annotations.readOnlyHint);
    }
    expect(editor.client.getInstructions()).toContain("Devices (3): a, b, off.");
  });

  test("a read goes to all by default, and to one as it would alone", async () => {
    const all = await editor.call("file_read", { path: "v.txt" });
    expect(all.text).toMatch(/^2 of 3 succeeded. Offline: off\n== a,b ==\n.*one.*== off \(offline\) ==/s);
    expect(all.isError).toBe(true);
    expect((await editor.call("file_read", { path: "v.txt", device: "a, b" })).isError).toBe(false);
    expect((await editor.call("file_read", { path: "v.txt", device: "b" })).verdict.decision).toBe("allow");
  });

  test("a change must name its targets, and cannot reach beyond the bridge's", async () => {
    const write = (device) => editor.call("file_write", { path: "new.txt", content: "x", device });
    const written = () => [a, b, c].map(({ work }) => fs.existsSync(`${work}/new.txt`));
    for (const none of [undefined, null, ""]) expect((await write(none)).text).toContain("say where to run it");
    expect((await write("a,c")).text).toContain('"c" is not one of this server\'s devices');
    expect((await write(["a"])).text).toContain("`device` is a string");
    expect(written()).toEqual([false, false, false]);
    await write("@all");
    expect(written()).toEqual([true, true, false]);
  });

  test("uploads to several, and downloads from one", async () => {
    const up = await editor.call("upload", { local: "up.txt", remote: ".", device: "@all" });
    expect(up.text).toMatch(/^2 of 3 succeeded. Offline: off\n/);
    expect(String(read(b, "up.txt"))).toBe("up");
    const down = (device) => editor.call("download", { local: "v.txt", remote: "v.txt", device });
    expect((await down("a,b")).text).toContain("one device at a time");
    expect((await down("a")).isError).toBe(false);
  });

  test("tells the editor of a tool that one device gains, and calls it only there", async () => {
    const bridge = await editorOn(laptop, "a,c");
    expect((await bridge.tools()).map(({ name }) => name)).not.toContain("host_read");
    await c.ok("grant", "laptop", "--add", "--tools", "host_read");
    await until(() => bridge.heard.includes("notifications/tools/list_changed"));
    expect((await bridge.call("host_read", { topic: "memory" })).text).toMatch(/^1 of 1 succeeded.\n== c ==/);
  });
});

test("a connector's own argument `device` is offered under another name, and arrives under its own", async () => {
  const site = await server((response, { method, body }) => {
    const { id, method: asked, params } = JSON.parse(method === "POST" ? body : "{}");
    const inputSchema = { type: "object", properties: { device: { type: "string" } }, required: ["device"] };
    const result = {
      initialize: {
        protocolVersion: "2025-06-18",
        capabilities: { tools: {} },
        serverInfo: { name: "s", version: "1" },
      },
      "tools/list": { tools: [{ name: "on", inputSchema }] },
      "tools/call": { content: [{ type: "text", text: JSON.stringify(params?.arguments) }] },
    }[asked];
    if (id === undefined) return response.writeHead(method === "POST" ? 202 : 405).end();
    const answer = result ? { result } : { error: { code: -32601, message: "No such method" } };
    response.setHeader("content-type", "application/json").end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
  });
  await b.ok("connector", "add", "lamp", "--risk", "R0", "--url", site.url);
  await b.ok("connector", "approve", "lamp");
  await b.ok("grant", "laptop", "--add", "--tools", "lamp_on");
  const editor = await editorOn(laptop, "b,c");
  const { inputSchema } = await until(async () => (await editor.tools()).find(({ name }) => name === "lamp_on"));
  expect(inputSchema.required.at(-1)).toBe("device_");
  expect((await editor.call("lamp_on", { device: "b", device_: "porch" })).text).toBe('{"device":"porch"}');
});

test("connect writes one entry for a target", async () => {
  const { mcpServers } = JSON.parse(await laptop.ok("connect", "cursor", "--peer", "@all", "--print"));
  expect(mcpServers["postern-all"].args.slice(1, 3)).toEqual(["mcp", "@all"]);
  expect(await laptop.ok("connect", "cursor", "--peer", "a,b", "--print")).toContain('"postern-a-b"');
  expect((await laptop.run(["connect", "cursor", "--peer", "a,nosuch"])).code).toBe(2);
});
