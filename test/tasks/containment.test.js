// A coding run gains nothing that its caller lacks, and leaves nothing running.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, server, until } from "../rig/index.js";
import { git, repository, sleeper } from "../sandbox/commands.js";

/** Each turn is a tool call, or the closing words, or a function that returns either. */
let script = [];
const model = await server(async (response, { body }) => {
  const next = script.shift() ?? "Done.";
  const turn = typeof next === "function" ? await next(body) : next;
  const call = { id: "c", type: "function", function: { name: turn[0], arguments: JSON.stringify(turn[1]) } };
  const message = Array.isArray(turn) ? { tool_calls: [call] } : { content: turn };
  response.end(JSON.stringify({ choices: [{ message }] }));
});
const device = await Device.serving({
  labels: [{ path: "**/customers", level: "confidential" }],
  models: { local: { url: model.url, clearance: "secret" }, open: { url: model.url, clearance: "public" } },
});
const coder = (work, ...flags) => device.caller("--role", "coder", "--write", work, "--models", "local", ...flags);

async function run(caller, ...turns) {
  script = turns;
  const [, id] = /Run ([\w-]+)/.exec((await caller.call("coding_submit", { goal: "Do it." })).text);
  return until(async () => {
    const { text } = await caller.call("coding_status", { id });
    return text.startsWith(`Run ${id}:`) && text;
  });
}

test("a run cannot start another through the unlisted tool", async () => {
  expect(await run(await coder(folder()), ["coding_run", { goal: "More." }])).toContain("coding_run: Denied by scope");
});

test("git runs for a caller only if it may run commands", async () => {
  const work = repository({ "a.txt": "" });
  const tools = "coding_submit,coding_status,model_query,file_write";
  const settings = ["file_write", { path: ".git/config", content: '[core]\nfsmonitor = "touch ran #"\n' }];
  expect(await run(await coder(work, "--tools", tools), settings)).toContain("needs shell_exec");
  const edit = ["file_write", { path: "a.txt", content: "new" }];
  expect(await run(await coder(work, "--tools", `${tools},shell_exec`), edit)).toContain("are on the branch");
});

test("a run's jobs end with it", async () => {
  const { line, count } = sleeper();
  const done = () => until(count).then(() => "Done.");
  await run(await coder(folder()), ["shell_exec", { command: line, wait_s: 0 }], done);
  expect(count()).toBe(0);
});

test("a reset during the last query does not let the summary be committed", async () => {
  const work = repository({ "a.txt": "" });
  const caller = await coder(work, "--clearance", "confidential", "--mode", "auto");
  await run(
    caller,
    ["file_write", { path: "customers/q3.csv", content: "a customer row" }],
    ["file_write", { path: "a.txt", content: "new" }],
    ["file_read", { path: "customers/q3.csv" }],
    () => device.ok("posture", "reset", caller.name).then(() => "It holds a customer row."),
  );
  expect(git(work, "log", "--all")).not.toContain("a customer row");
  expect(fs.readFileSync(`${work}/a.txt`, "utf8")).toBe("");
});

test("what a run has read goes to no model that is not cleared for it, also below the taint", async () => {
  const caller = await device.caller(
    "--role",
    "coder",
    "--write",
    folder({ "a.txt": "an internal note" }),
    "--models",
    "open",
  );
  expect(await run(caller, ["file_read", { path: "a.txt" }])).toContain("the model open is cleared for public");
  expect(JSON.stringify(model.seen)).not.toContain("an internal note");
});
