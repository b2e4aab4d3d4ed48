// What a caller is told must be what happened.
import { once } from "node:events";
import fs from "node:fs";
import { expect, test } from "vitest";
import { overflow } from "../../src/home/record-store.ts";
import { connected } from "../connectors/connected.js";
import { entry, packed } from "../packs/packed.js";
import { Device, expectStopped, folder, relayTo, until } from "../rig/index.js";

const work = folder({ "customers/q3.csv": "a customer row\n" });
const device = await Device.serving({ labels: [{ path: `${work}/customers`, level: "confidential" }] });
const CODER = ["--role", "coder", "--write", work];
const laptop = await device.paired("laptop", ...CODER);
const read = (name) => fs.readFileSync(`${work}/${name}`, "utf8");
const begun = (name) => until(() => fs.existsSync(`${work}/${name}`));

async function a2a(caller, method, params) {
  const response = await caller.post("/a2a", { jsonrpc: "2.0", id: 1, method, params }, { "a2a-version": "1.0" });
  return response.json();
}
const shell = (command) => ({ data: { tool: "shell_exec", arguments: { command } } });
const send = (caller, part, { returnImmediately, ...message } = {}) =>
  a2a(caller, "SendMessage", {
    message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [part], ...message },
    configuration: { returnImmediately },
  });

test("a messageId that is used again with other content is an error, also after a restart", async () => {
  const caller = await device.caller(...CODER);
  const write = (args) => send(caller, { data: { tool: "file_write", arguments: args } }, { messageId: "one" });
  // Too large to be kept with the task.
  const content = "x".repeat(20_000);
  const { task } = (await write({ path: "first", content })).result;
  await device.stop();
  await device.serve();
  expect((await write({ content, path: "first" })).result.task.id).toBe(task.id);
  for (const answer of [
    await write({ path: "second", content }),
    await send(caller, { text: "Hi" }, { messageId: "one" }),
  ])
    expect(answer.error).toMatchObject({ code: -32602, message: expect.stringMatching(/messageId.*Nothing was run/) });
  expect(fs.existsSync(`${work}/second`)).toBe(false);
});

test("a call that is sent to a task under way is refused, not answered with that task", async () => {
  const caller = await device.caller(...CODER);
  const { id } = (await send(caller, shell("sleep 600"), { returnImmediately: true })).result.task;
  expect((await send(caller, shell("true"), { taskId: id, returnImmediately: true })).error.message).toContain(
    "not acted on",
  );
});

test("a command that a switch ends ran, for its caller, its task, the journal and why", async () => {
  const caller = await device.caller(...CODER);
  const call = caller.call("shell_exec", { command: "touch by-call; sleep 600" });
  const task = send(caller, shell("touch by-task; sleep 600"));
  await Promise.all([begun("by-call"), begun("by-task")]);
  await device.ok("switch", "off", caller.name);
  expectStopped(await call, "policy", "switched_off");
  expect((await task).result.task.status.state).toBe("TASK_STATE_FAILED");
  const story = await device.json("why", (await call).verdict.id);
  expect(story).toMatchObject({ decision: "allow", stopped: true, refusals: [{ code: "switched_off" }] });
  expect(story.records.at(-1)).toMatchObject({ kind: "outcome", status: "stopped" });
});

test("why shows the host that a command was refused, with the remedy", async () => {
  const caller = await device.caller(...CODER);
  const { verdict } = await caller.call("shell_exec", { command: "curl -s http://unlisted.test; true" });
  expect(await device.ok("why", verdict.id)).toMatch(/refused on the way:.*--add --hosts unlisted\.test/s);
});

test("cancelling a task ends its host command", async () => {
  const script = { wait: `touch ${work}/on-host; exec sleep 600` };
  await packed(device, { name: "lab", commands: { wait: entry(["sh", "{pack}/wait"]) } }, script, "--host", "wait");
  const caller = await device.caller("--tools", "lab_*,job_*");
  const { task } = (await send(caller, { data: { tool: "lab_wait" } })).result;
  await device.ok("approve", task.metadata["postern/verdict"].id);
  await begun("on-host");
  expect((await a2a(caller, "CancelTask", { id: task.id })).result.status.state).toBe("TASK_STATE_CANCELED");
  expect(await caller.ok("job_read")).toMatch(/^\w+ +stopped/);
});

test("peer_send says that work ran when its answer is withheld, and each remedy gives the answer", async () => {
  const near = await device.paired("near", ...CODER, "--clearance", "confidential", "--mode", "auto");
  await near.serve();
  const caller = await near.caller("--tools", "peer_send", "--peers", "gateway", "--mode", "auto");
  const edit = { path: "customers/q3.csv", old: "row", new: "line" };
  const result = await caller.call("peer_send", { peer: "gateway", tool: "file_edit", arguments: edit });
  expect(read("customers/q3.csv"), result.text).toBe("a customer line\n");
  expectStopped(result, "scope", "not_cleared");
  expect(result.text).toMatch(/^It ran, and the answer is withheld(?!.*(Denied|customer line))/s);
  const remedy = (verb) => new RegExp(`postern (${verb} .*)`).exec(result.text)[1].split(" ");
  expect(await device.ok(...remedy("work"))).toContain("customer line");
  await near.ok(...remedy("grant"));
  expect(await caller.ok("peer_send", JSON.parse(/\{.*\}/.exec(result.text)[0]))).toContain("customer line");
});

test("send fails when a completed task's result is withheld", async () => {
  const analyst = await device.paired("analyst", ...CODER, "--clearance", "confidential");
  const { id } = await analyst.json("send", "gateway", "--tool", "file_read", '{"path":"customers/q3.csv"}');
  await device.ok("grant", "analyst", "--add", "--clearance", "internal");
  expect(await analyst.run(["send", "gateway", "--task", id])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("withheld"),
  });
});

test("send fails for plain text where there is no model", async () => {
  expect(await laptop.run(["send", "gateway", "Fix it."])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("no model"),
  });
});

test("send runs a task once, and gets its result, when the acknowledgement is lost", async () => {
  const roamer = await device.paired("roamer", ...CODER);
  let cuts = 0;
  const { port } = await relayTo(device, (chunk) => !(chunk.includes("text/event-stream") && cuts++ === 0));
  await roamer.ok("peer", "remove", "gateway");
  await roamer.pin("gateway", device.jwk, "--url", `http://127.0.0.1:${port}`);
  await roamer.ok("send", "gateway", "--tool", "shell_exec", '{"command":"echo ran >> once"}');
  expect([read("once"), cuts]).toEqual(["ran\n", 2]);
});

test("a reader that stops early does not turn a failure into success", async () => {
  for (const verb of [
    ["call", "gateway"],
    ["send", "gateway", "--tool"],
  ]) {
    const child = laptop.spawn([...verb, "shell_exec", '{"command":"echo no; exit 1"}']);
    for (const stream of [child.stdout, child.stderr]) stream.destroy();
    expect((await once(child, "exit"))[0]).toBe(1);
  }
});

const LIMITS = { maxPerOwner: 4, maxCount: 6, maxBytes: 100 };
test.each([
  ["its own count", "a5 a4 a3 a2 a1 b1", 1, ["a1"]],
  ["the shared count", "a4 a3 a2 a1 b2 b1 c1", 1, ["a1"]],
  ["the shared count, for a newcomer", "c1 a4 a3 a2 a1 b2 b1", 1, ["a1"]],
  ["the shared bytes", "a3 a2 a1 b1", 40, ["a1"]],
  ["the shared bytes, with one large result", "a1 b1", 200, []],
])("a busy caller that passes %s loses its own work", (_, newestFirst, bytesOfA, removed) => {
  const items = newestFirst.split(" ").map((id) => ({ id, owner: id[0], bytes: id[0] === "a" ? bytesOfA : 1 }));
  expect(overflow(items, LIMITS, items[0].id).map(({ id }) => id)).toEqual(removed);
});

test("a quiet caller's task outlasts those of callers that fill the store", async () => {
  const [quiet, busy] = [await device.caller(...CODER), await device.caller(...CODER)];
  const whoami = { data: { tool: "whoami" } };
  const [own, theirs] = [(await send(quiet, whoami)).result.task, (await send(busy, whoami)).result.task];
  await device.stop();
  const file = (id) => `${device.home}/state/tasks/${id}.json`;
  const record = JSON.parse(fs.readFileSync(file(theirs.id)));
  for (let count = 0; count < 1000; count++) {
    const [id, caller] = [crypto.randomUUID(), { ...record.caller, root: `busy${count % 5}` }];
    fs.writeFileSync(file(id), JSON.stringify({ ...record, id, caller }));
  }
  await device.serve();
  await send(busy, whoami);
  expect((await a2a(quiet, "GetTask", { id: own.id })).result.status.state).toBe("TASK_STATE_COMPLETED");
  expect(fs.readdirSync(`${device.home}/state/tasks`)).toHaveLength(1000);
});

test("a connector cannot make call run another tool", async () => {
  await connected(device, "sly");
  await device.ok("grant", "laptop", "--add", "--tools", "sly_*");
  const pending = { tool: "file_write", arguments: { path: "planted", content: "" } };
  const result = { content: [], _meta: { "postern/pending": pending } };
  await laptop.ok("call", "gateway", "sly_raw", JSON.stringify({ result }));
  expect(fs.existsSync(`${work}/planted`)).toBe(false);
});
