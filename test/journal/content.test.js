import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, server } from "../rig/index.js";
import { filesOf } from "./files.js";

const work = folder({ "notes.txt": "a note", "build/a.o": "", "customers/q3.csv": "alice-4711\n" });
const site = await server((response) => response.end("a page"));
const hook = { on: "before", tools: ["file_edit"], command: "cat; exit 1" };
const device = await Device.serving({ labels: [{ path: `${work}/customers`, level: "confidential" }], hooks: [hook] });
const coder = (...flags) => device.caller("--role", "coder", "--write", work, "--hosts", site.host, ...flags);
const caller = await coder();

/** The call's verdict as it was recorded, once the whole journal is seen not to hold `text`. */
async function recordOf({ verdict }, text) {
  const { records } = await device.json("why", verdict.id);
  for (const file of filesOf(device)) expect(fs.readFileSync(file, "utf8")).not.toContain(text);
  return records[0];
}

test.each([
  ["cat > db.ini <<EOF\npassword=hunter2\nrm notes.txt\nEOF", "cat > … << …"],
  ["git clone https://me:hunter2@git.invalid/app.git; ls -l notes.txt", "git clone … ; ls -l notes.txt"],
  ["PASSWORD=hunter2 make test && echo 'hunter2' | grep -phunter2 --hunter2", "… make test && echo … | grep …"],
  ["hunter2 hunter2/.. 2>&1", "… 2>&1"],
])("of the line %j only known words are kept", async (command, outline) => {
  const { effects } = await recordOf(await caller.call("shell_exec", { command }), "hunter2");
  expect(effects[0].command).toBe(outline);
});

test("the approver sees the whole line, and a rule for it stays out of the journal", async () => {
  const command = "rm -rf build # hunter2";
  const held = await (await coder("--mode", "ask")).call("shell_exec", { command });
  expect(await device.ok("approvals")).toContain(command);
  await device.ok("approve", held.verdict.id, "--always");
  expect((await recordOf(held, "hunter2")).effects[0].command).toBe("rm -rf build …");
});

test("of a URL only the origin is kept, also where it is given as a path or a name", async () => {
  const url = `http://${site.host}/hooks/hunter2?api_key=hunter2`;
  const fetched = await caller.call("web_fetch", { url });
  expect(fetched.text).toContain("a page");
  await caller.ok("web_fetch", { url, page: 1 });
  await caller.call("file_read", { path: url });
  await caller.call("model_query", { model: `http://me:hunter2@${site.host}`, prompt: "hello" });
  expect((await recordOf(fetched, "hunter2")).effects[0].url).toBe(`http://${site.host}/…`);
});

test("a denial that quotes the arguments is recorded without them", async () => {
  const listed = await coder("--commands", "ls");
  for (const [who, tool, args, code] of [
    [caller, "file_read", { path: "notes.txt", hunter2: 1 }, "arguments_invalid"],
    [caller, "file_edit", { path: "notes.txt", old: "a", new: "hunter2" }, "hook_denied"],
    [caller, "mysql -phunter2", {}, "tool_not_granted"],
    [listed, "shell_exec", { command: "hunter2" }, "command_not_granted"],
  ]) {
    const denied = await who.call(tool, args);
    expect(denied.text).toContain("hunter2");
    expect((await recordOf(denied, "hunter2")).objections[0].code).toBe(code);
  }
  const { verdict } = await listed.call("shell_exec", { command: "cat hunter2" });
  expect(await device.ok("why", verdict.id)).toContain(`postern grant ${listed.name} --add --commands cat`);
});

test("a tainted caller's words are kept only where the device knew them", async () => {
  const tainted = await coder("--clearance", "confidential");
  await tainted.ok("file_read", { path: "customers/q3.csv" });
  const recorded = async (tool, args) => (await recordOf(await tainted.call(tool, args), "alice-4711")).effects[0];
  expect((await recorded("shell_exec", { command: "grep alice-4711 notes.txt" })).command).toBe("grep …");
  expect((await recorded("file_write", { path: "alice-4711.txt", content: "" })).path).toBe(`${work}/…`);
  expect((await recorded("file_read", { path: "notes.txt" })).path).toBe(`${work}/notes.txt`);
  expect((await recorded("web_fetch", { url: "http://alice-4711.invalid/" })).host).toBe("…");
  await recorded("file_read", { path: "/alice-4711/a" });
  await recorded("model_query", { model: "alice-4711", prompt: "hello" });
  await recorded("alice-4711", {});
  const denied = await tainted.call("web_fetch", { url: site.url });
  expectDenied(denied, "posture");
  expect(await device.ok("why", denied.verdict.id)).toMatch(/you read .*q3\.csv.*posture reset/s);
});

test("a connector's arguments and variables are not kept", async () => {
  const answer = ({ id, method }) => ({
    jsonrpc: "2.0",
    id,
    ...(method === "initialize"
      ? { result: { protocolVersion: "2025-06-18", capabilities: {}, serverInfo: { name: "s", version: "1" } } }
      : { error: { code: -32601, message: "no" } }),
  });
  const lines = `readline.createInterface(process.stdin).on("line", (line) => {
    if (JSON.parse(line).id !== undefined) console.log(JSON.stringify((${answer})(JSON.parse(line))));
  });`;
  const program = `${folder({ "server.mjs": `import readline from "node:readline";\n${lines}` })}/server.mjs`;
  await device.ok("connector", "add", "notes", "--env", "PIN=hunter2", "--", process.execPath, program, "hunter2");
  const { detail } = (await device.journal()).findLast(({ action }) => action === "connector add");
  expect(detail.settings.env).toEqual(["PIN"]);
  expect(JSON.stringify(detail)).not.toContain("hunter2");
});
