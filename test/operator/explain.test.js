import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, server } from "../rig/index.js";

const work = folder({ "a.txt": "text" });
const spare = folder();
const hop = await server((response) => response.writeHead(302, { location: "http://elsewhere.invalid/" }).end());
const device = await Device.serving({ policy: { deny: ["file_write"] } });
const tools = ["--tools", "file_read,file_write,web_fetch,model_query"];
const caller = await device.caller(
  ...tools,
  "--write",
  work,
  "--read",
  spare,
  "--hosts",
  `${hop.host},docs.example`,
  "--mode",
  "ask",
);

test("why walks all four layers of a past call, as check does for the same call unmade", async () => {
  const args = { path: `${spare}/new.txt`, content: "" };
  const { verdict } = await caller.call("file_write", args);
  const past = await device.json("why", verdict.id);
  expect(past.layers.map(({ layer, decision }) => `${layer} ${decision}`)).toEqual([
    "scope deny",
    "policy deny",
    "mode ask",
    "posture allow",
  ]);
  expect(await device.ok("why", verdict.id)).toMatch(
    /deny by scope.*--add --write.*policy\.deny.*--mode accept-edits.*posture +pass/s,
  );

  const before = (await device.journal()).length;
  const checked = await device.run(["check", caller.name, "file_write", JSON.stringify(args), "--json"]);
  expect([checked.code, JSON.parse(checked.stdout).layers]).toEqual([1, past.layers]);
  await device.ok("check", caller.name, "file_read", '{"path":"a.txt"}');
  expect([(await device.journal()).length, fs.existsSync(args.path)]).toEqual([before, false]);
  expect((await device.run(["why", "0123456789ab"])).code).toBe(1);
});

test("why tells of a refusal on the way as part of a call that ran", async () => {
  const { verdict } = await caller.call("web_fetch", { url: hop.url });
  expect(await device.json("why", verdict.id)).toMatchObject({
    decision: "allow",
    layer: "scope",
    code: "host_not_granted",
    stopped: true,
  });
  expect(await device.ok("why", verdict.id)).toMatch(/: allow\n.*It ran, and was stopped:.*--add --hosts.* stopped, /s);
});

test("roster shows what policy leaves, who holds what, and what was never used, also after a restart", async () => {
  await caller.ok("file_read", { path: "a.txt" });
  await device.stop();
  const { tools, callers } = await device.json("roster");
  expect(tools).toEqual(
    expect.arrayContaining([
      { name: "file_write", status: "denied", holders: [caller.name] },
      { name: "shell_exec", status: "on", holders: [] },
    ]),
  );
  expect(callers[0].unused).toEqual([
    "tools file_write",
    "tools model_query",
    `read ${spare}`,
    `write ${work}`,
    "hosts docs.example",
  ]);
  expect(await device.ok("roster")).toMatch(/never used:\n +tools +file_write, model_query/);
});
