// What a tainted caller has read stays labelled, whatever it is put into.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, scriptedModel, until } from "../rig/index.js";
import { coderOn } from "../sandbox/commands.js";

const model = await scriptedModel("an answer");
const vault = `${folder()}/reports/vault`;
const device = await Device.serving({
  labels: ["**/customers", "**/*.sheet", vault].map((path) => ({ path, level: "confidential" })),
  models: { local: { url: model.url, clearance: "secret" } },
});

async function tainted(...flags) {
  const files = { "customers/q3.csv": "a customer row", "old.sheet": "" };
  const caller = await coderOn(device, files, "--clearance", "confidential", "--models", "local", ...flags);
  await caller.ok("file_read", { path: "customers/q3.csv" });
  const a2a = async (method, params) =>
    (await (await caller.post("/a2a", { jsonrpc: "2.0", id: 1, method, params }, { "a2a-version": "1.0" })).json())
      .result;
  const send = async (data, contextId) => {
    const message = { messageId: crypto.randomUUID(), contextId, role: "ROLE_USER", parts: [{ data }] };
    return (await a2a("SendMessage", { message })).task;
  };
  return Object.assign(caller, { a2a, send, reset: () => device.ok("posture", "reset", caller.name) });
}

test("a new name goes only into a folder whose own label covers what was read", async () => {
  const caller = await tainted("--mode", "auto", "--write", vault.replace("/reports/vault", ""));
  const write = (path) => caller.call("file_write", { path, content: "" });
  for (const path of ["a-customer-row/customers/a", "a-customer-row.sheet"])
    expectDenied(await write(path), "posture", "write_down");
  for (const path of ["old.sheet", "customers/new/a.txt", `${vault}/a.txt`])
    expect((await write(path)).text).toMatch(/^(Created|Replaced)/);
  expect(fs.readdirSync(caller.work).sort()).toEqual(["customers", "old.sheet"]);
});

test("after a reset, lists show nothing that the tainted caller chose", async () => {
  const caller = await tainted();
  await caller.send({ tool: "whoami" }, "a customer row");
  await caller.sh("head -c 12345 /dev/zero; exit 77");
  expect((await caller.a2a("ListTasks", { contextId: "a customer row" })).totalSize).toBe(1);
  await caller.reset();
  const listed = await caller.a2a("ListTasks", {});
  expect([listed.totalSize, JSON.stringify(listed).includes("a customer row")]).toEqual([1, false]);
  expect((await caller.a2a("ListTasks", { contextId: "a customer row" })).totalSize).toBe(0);
  expect(await caller.ok("job_read")).toMatch(/^\w+ {2}\(labelled confidential\)$/);
});

test("a task that waited through a reset does not run", async () => {
  const caller = await tainted();
  const command = "echo a customer row > copy.txt; rm -rf nothing";
  const { id, metadata } = await caller.send({ tool: "shell_exec", arguments: { command } });
  await caller.reset();
  await device.ok("approve", metadata["postern/verdict"].id);
  await until(async () => !/WORKING|AUTH/.test((await caller.a2a("ListTasks", {})).tasks[0].status.state));
  expect(fs.existsSync(`${caller.work}/copy.txt`)).toBe(false);
  expect(JSON.stringify(await caller.a2a("GetTask", { id }))).toContain("posture was reset");
  expect((await caller.sh(command)).verdict.decision).toBe("ask");
});

test("a tainted caller cannot have a model's server fetch a URL", async () => {
  const caller = await tainted();
  const show = async (url) => {
    const messages = [{ role: "user", content: [{ type: "image_url", image_url: { url } }] }];
    return (await (await caller.post("/v1/chat/completions", { messages })).json()).error?.code;
  };
  expect(await show(`${model.url}/a-customer-row.png`)).toBe("network_closed");
  expect(await show("data:image/png;base64,AAAA")).toBeUndefined();
  await caller.reset();
  await device.ok("grant", caller.name, "--add", "--hosts", new URL(model.url).host);
  expect(await show(`${model.url}/a.png`)).toBeUndefined();
});
