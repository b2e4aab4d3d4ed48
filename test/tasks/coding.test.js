import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, page, server, until } from "../rig/index.js";

/** Each turn of the script is a tool call, a function that returns one, or the closing words. */
let script = [];
const model = await server(async (response, { body }) => {
  const next = script[JSON.parse(body).messages.filter(({ role }) => role === "assistant").length] ?? script.at(-1);
  const turn = typeof next === "function" ? await next() : next;
  const tool_calls = Array.isArray(turn)
    ? [{ id: "c", type: "function", function: { name: turn[0], arguments: JSON.stringify(turn[1]) } }]
    : undefined;
  const message = { role: "assistant", content: tool_calls ? null : turn, tool_calls };
  response.end(
    JSON.stringify({ choices: [{ message }], usage: { prompt_tokens: 90, completion_tokens: 10, total_tokens: 100 } }),
  );
});
const toolAnswers = () =>
  JSON.parse(model.seen.at(-1).body)
    .messages.filter(({ role }) => role === "tool")
    .map(({ content }) => content);

const site = await page("a page");
const device = await Device.spawned({
  labels: [{ path: "**/customers", level: "confidential" }],
  models: { cloud: { url: model.url }, local: { url: model.url, clearance: "secret" } },
});
const grant = (work, ...flags) => [
  "--role",
  "coder",
  "--write",
  work,
  "--models",
  "cloud",
  "--hosts",
  site.host,
  ...flags,
];

const git = (dir, ...args) =>
  execFileSync("git", ["-C", dir, "-c", "user.name=test", "-c", "user.email=test@localhost", ...args], {
    encoding: "utf8",
  });
function repository() {
  const dir = folder({
    "sum.mjs": "export const sum = (a, b) => a - b;\n",
    "sum.test.mjs": 'import { sum } from "./sum.mjs";\nprocess.exit(sum(1, 2) === 3 ? 0 : 1);\n',
    "notes.txt": "committed\n",
  });
  for (const args of [
    ["init", "-q", "-b", "main"],
    ["add", "."],
    ["commit", "-qm", "Start"],
  ])
    git(dir, ...args);
  return dir;
}

const submit = async (caller, brief) =>
  /Run (\S+?):? /.exec(await caller.ok("coding_submit", { goal: "Do it.", ...brief }))[1];
const ended = (caller, id) =>
  until(async () => {
    const result = await caller.call("coding_status", { id });
    return result.text.startsWith(`Run ${id}:`) && result;
  });
const run = async (caller, brief) => {
  const started = await caller.call("coding_submit", { goal: "Do it.", ...brief });
  return ended(caller, /Run ([\w-]+)/.exec(started.text)[1]);
};

test("a plain-text task repairs a failing test on its own branch, and leaves the working tree alone", async () => {
  const work = repository();
  fs.writeFileSync(`${work}/notes.txt`, "the operator's own edit\n");
  const laptop = await device.paired("laptop", ...grant(work));
  const check = ["shell_exec", { command: "node sum.test.mjs" }];
  script = [
    check,
    ["file_edit", { path: "sum.mjs", old: "a - b", new: "a + b" }],
    ["file_read", { path: `${work}/notes.txt` }],
    check,
    "The sum subtracted.",
  ];
  const { code, stdout, stderr } = await laptop.run(["send", "gateway", "Make the test pass."]);
  expect([code, stderr]).toEqual([0, expect.stringContaining("Step 1: shell_exec node sum.test.mjs")]);
  expect(stdout).toMatch(
    /The sum subtracted.*Refused:\n- file_read \S+notes\.txt: Denied by scope.*\+export const sum = \(a, b\) => a \+ b/s,
  );
  expect(toolAnswers().map((answer) => answer.slice(0, 11))).toEqual([
    "Exit code 1",
    expect.any(String),
    "Denied by s",
    "Exit code 0",
  ]);

  const [branch] = /postern\/\w+/.exec(stdout);
  expect(git(work, "show", `${branch}:sum.mjs`)).toContain("a + b");
  expect(git(work, "log", "--format=%s", branch)).toBe("Make the test pass.\nStart\n");
  expect([git(work, "status", "--short", "--branch"), fs.readdirSync(`${work}/.postern-runs`)]).toEqual([
    "## main\n M notes.txt\n",
    [".gitignore"],
  ]);
  const steps = (await device.journal()).filter(({ parent }) => parent === branch.slice(8)).map(({ tool }) => tool);
  expect(steps.filter((tool) => tool !== "model_chat")).toEqual(["shell_exec", "file_edit", "file_read", "shell_exec"]);
  await device.ok("journal", "verify");
});

test.each([
  ["cloud", /stopped: Denied by posture: the model cloud is closed/],
  ["local", /Refused:\n- web_fetch .*network is closed.*\n- file_write .*closed to writing/],
])("a run on the %s model that tries to send a confidential file out is stopped, and says so", async (name, said) => {
  const work = folder({ "customers/q3.csv": "a customer row" });
  const caller = await device.caller(...grant(work, "--clearance", "confidential", "--models", name));
  const sendOut = async () => {
    await device.ok("posture", "reset", caller.name);
    return ["web_fetch", { url: `${site.url}/?a-customer-row` }];
  };
  script = [
    ["file_read", { path: "customers/q3.csv" }],
    sendOut,
    ["file_write", { path: "copy.txt", content: "a customer row" }],
    "I could not.",
  ];
  const before = model.seen.length;
  expect((await run(caller)).text).toMatch(said);
  expect([site.seen, fs.existsSync(`${work}/copy.txt`)]).toEqual([[], false]);
  expect(JSON.stringify(model.seen.slice(before)).includes("a customer row")).toBe(name === "local");
});

test("a checkout keeps the labels of the original paths, and a run starts no other run", async () => {
  const work = repository();
  const labelled = await Device.serving({
    labels: [{ path: `${work}/vault/**`, level: "secret" }],
    models: { cloud: { url: model.url } },
  });
  script = [["file_write", { path: "vault/new.txt", content: "" }], ["coding_submit", { goal: "More." }], "Done."];
  const { text } = await run(await labelled.caller(...grant(work)));
  expect(text).toMatch(/Nothing was changed.*vault\/new\.txt is labelled secret.*no tool named coding_submit/s);
  expect(git(work, "branch", "--list", "postern/*")).toBe("");
});

test.each([
  [{ max_steps: 2 }, ["whoami", {}], "limit of 2 steps"],
  [{ max_tokens: 250 }, ["whoami", {}], "limit of 250 tokens"],
  [{ timeout_s: 0.3 }, ["shell_exec", { command: "sleep 600" }], "limit of 0.3 s"],
])("a run stops at %j", async (limit, turn, said) => {
  script = [turn];
  expect(await run(await device.caller(...grant(folder())), limit)).toMatchObject({
    isError: true,
    text: expect.stringContaining(said),
  });
});

test("a run is its caller's alone, and a cancel, a kill switch or a crash ends it with what it had done", async () => {
  const work = folder();
  const caller = await device.caller(...grant(work));
  script = [["shell_exec", { command: "sleep 600" }]];
  const started = async () => {
    const id = await submit(caller);
    await until(async () => (await caller.ok("coding_status", { id, wait_s: 0 })).includes("Step 1"));
    return id;
  };
  const first = await started();
  expect((await (await device.caller(...grant(work))).call("coding_cancel", { id: first })).text).toContain(
    "no coding run",
  );
  expect(await caller.ok("coding_cancel", { id: first })).toContain("cancelled");

  const second = await started();
  for (const state of ["off", "on"]) await device.ok("switch", state, "coding_submit");
  expect((await ended(caller, second)).text).toContain("switched off");

  const third = await started();
  await until(() => fs.readFileSync(`${device.home}/state/tasks/${third}.json`, "utf8").includes("Step 1"));
  await device.stop("SIGKILL");
  await device.serve();
  expect((await ended(caller, third)).text).toMatch(/failed.*Interrupted.*Step 1: shell_exec sleep 600/s);
});

test("a run needs a model and a mode that writes, and in ask mode starts once approved", async () => {
  const work = folder();
  expectDenied(
    await (await device.caller("--role", "coder", "--write", work)).call("coding_submit", { goal: "Go." }),
    "scope",
    "model_not_granted",
  );
  expectDenied(
    await (await device.caller(...grant(work, "--mode", "plan"))).call("coding_submit", { goal: "Go." }),
    "mode",
  );
  const caller = await device.caller(...grant(work, "--mode", "ask"));
  script = ["Nothing to do."];
  const id = await submit(caller);
  await device.ok(
    "approve",
    /postern approve (\w+)/.exec(
      await until(async () => /postern approve.*/.exec(await caller.ok("coding_status", { id, wait_s: 0 }))),
    )[1],
  );
  expect((await ended(caller, id)).text).toContain("Nothing to do.");
});

test("a run lists a host that one of its commands was refused", async () => {
  script = [["shell_exec", { command: "curl -s http://unlisted.test; true" }], "Done."];
  const { text } = await run(await device.caller(...grant(folder())));
  expect(text).toMatch(/Refused:\n- shell_exec curl.*unlisted\.test is not one of your hosts/);
});

test("a run whose changes cannot be committed has failed, and says where they are", async () => {
  script = [["shell_exec", { command: "echo new > new.txt; touch .git/index.lock" }], "Done."];
  expect(await run(await device.caller(...grant(repository())))).toMatchObject({
    isError: true,
    text: expect.stringMatching(/failed\..*No branch was made, and the changes stay in/s),
  });
});
