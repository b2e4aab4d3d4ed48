import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, server, until } from "../rig/index.js";
import { coderOn, git, repository } from "../sandbox/commands.js";

let script = [];
const model = await server(async (response, { body }) => {
  const [name, args] = script[JSON.parse(body).messages.filter(({ role }) => role === "assistant").length] ?? [];
  const tool_calls = name && [{ id: "c", type: "function", function: { name, arguments: JSON.stringify(args) } }];
  response.end(
    JSON.stringify({ choices: [{ message: { role: "assistant", content: name ? null : "Done.", tool_calls } }] }),
  );
});
const conversation = () => JSON.parse(model.seen.at(-1).body).messages.map(({ content }) => content);

const events = `${folder()}/events`;
const device = await Device.serving({
  models: { cloud: { url: model.url } },
  hooks: [{ on: "after", tools: ["coding_run"], command: `cat >> ${events}` }],
});

/** Its test needs an installed package, a package of the same workspace, and a cache in node_modules. */
function project() {
  const check =
    'require("fs").mkdirSync("node_modules/.cache", { recursive: true }); process.exit(require("one") + require("@own/two") - 3)';
  const work = repository(
    {
      ".gitignore": "node_modules/\n.venv/\n",
      "package.json": JSON.stringify({ scripts: { test: "node check.js" } }),
      "check.js": check,
      "two/index.js": "module.exports = 1",
    },
    {
      "node_modules/one/index.js": "module.exports = 1",
      "node_modules/@own/none": "",
      ".venv/lib": "",
      "draft.txt": "",
    },
  );
  fs.symlinkSync("../../two", `${work}/node_modules/@own/two`);
  return work;
}

const submit = async (coder, more) =>
  /Run ([\w-]+)/.exec((await coder.call("coding_submit", { goal: "Do it.", ...more })).text)[1];
const status = (coder, id, pattern) =>
  until(async () => {
    const result = await coder.call("coding_status", { id, wait_s: 0.2 });
    return pattern.test(result.text) && result;
  });
const ended = (coder, id) => status(coder, id, /^Run \S+: /);

const TEST = ["shell_exec", { command: "npm test" }];
const MEND = ["file_write", { path: "two/index.js", content: "module.exports = 2" }];

test("a run tests with the repository's dependencies and reads the caller's folders, and changes neither", async () => {
  const [work, docs] = [project(), folder({ "manual.txt": "a manual" })];
  const coder = await coderOn(device, work, "--models", "cloud", "--read", docs, "--commands", "git,npm test,touch");
  const touch = ["shell_exec", { command: `touch node_modules/one/x .venv/x ${docs}/x` }];
  script = [["file_read", { path: `${docs}/manual.txt` }], touch, MEND, TEST];
  const { text, isError } = await ended(coder, await submit(coder));
  expect(isError, text).toBeFalsy();
  const [prompt, , , read, , touched] = conversation();
  expect([read, touched.match(/Read-only file system/g).length]).toEqual([expect.stringContaining("a manual"), 3]);
  expect(prompt).toMatch(
    /How this run works:.*draft\.txt.*git, npm test, touch.*\/tmp.*Nobody will approve.*job_read.*$/s,
  );
  expect(text).toContain("does not see the uncommitted work in: draft.txt.");
  const branch = /postern\/\w+/.exec(text)[0];
  expect(git(work, "diff", "--name-only", "HEAD", branch)).toBe("two/index.js\n");
  expect(fs.readdirSync(`${work}/node_modules`)).toEqual(["@own", "one"]);
  await until(() => fs.existsSync(events) && fs.readFileSync(events, "utf8").includes(branch.slice("postern/".length)));
});

test("a run whose last test failed has failed, and is not pushed", async () => {
  const coder = await coderOn(device, project(), "--models", "cloud");
  script = [["file_write", { path: "other", content: "" }], TEST, ["shell_exec", { command: "ls test; true" }]];
  const { text, isError } = await ended(coder, await submit(coder, { push: true }));
  expect([isError, text]).toEqual([
    true,
    expect.stringMatching(/Its last check failed: npm test.*Nothing was pushed/s),
  ]);
});

test("a run pushes its branch when asked to, once that is approved", async () => {
  const [work, remote] = [project(), folder()];
  git(remote, "init", "--bare");
  git(work, "remote", "add", "origin", remote);
  const coder = await coderOn(device, work, "--models", "cloud", "--write", remote);
  script = [MEND];
  const id = await submit(coder, { push: true });
  const approval = /postern approve (\w+)/.exec((await status(coder, id, /postern approve/)).text)[1];
  expect(await device.json("approvals")).toMatchObject([{ risk: "R2" }]);
  expect(git(remote, "branch")).toBe("");
  await device.ok("approve", approval);
  expect((await ended(coder, id)).text).toContain("pushed to origin");
  expect(git(remote, "branch")).toContain("postern/");
});
