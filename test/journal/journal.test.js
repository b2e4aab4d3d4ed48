import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";

const work = folder({ "notes.txt": "content that was read" });
const device = await Device.create();
await device.run(["secret", "set", "key"], { input: "a-stored-secret" });
await device.serve();
const caller = await device.caller("--role", "coder", "--write", work);
const file = () =>
  `${device.home}/state/journal/${fs.readdirSync(`${device.home}/state/journal`).find((name) => name.endsWith(".jsonl"))}`;

test("each call has its verdict and then its outcome, with no content and no secret", async () => {
  await caller.ok("file_read", { path: "notes.txt" });
  const { verdict } = await caller.call("file_write", { path: "new.txt", content: "content that was written" });
  const denied = await caller.call("file_read", { path: "/a-stored-secret" });
  const records = await device.journal();
  expect(records.filter(({ id }) => id === verdict.id)).toMatchObject([
    {
      kind: "call",
      caller: caller.name,
      tool: "file_write",
      decision: "allow",
      effects: [{ kind: "write", path: `${work}/new.txt` }],
    },
    { kind: "outcome", status: "ok" },
  ]);
  expect(records.filter(({ id }) => id === denied.verdict.id)).toMatchObject([{ decision: "deny" }]);
  expect(JSON.stringify(records)).not.toMatch(/content that was|a-stored-secret/);
});

test("while the journal cannot be written nothing runs, and the chain goes on afterwards", async () => {
  const limit = (bytes) => execFileSync("prlimit", [`--pid=${device.process.pid}`, `--fsize=${bytes}:`]);
  limit(fs.statSync(file()).size + 10);
  const refused = await caller.call("file_write", { path: "blocked.txt", content: "x" });
  expect(refused.verdict).toMatchObject({ decision: "deny", code: "journal_failed" });
  expect(fs.existsSync(`${work}/blocked.txt`)).toBe(false);
  limit("unlimited");
  await caller.ok("file_write", { path: "blocked.txt", content: "x" });
  await device.ok("journal", "verify");
});

test("verify names the first record that was changed, removed or reordered", async () => {
  await device.stop();
  const lines = fs.readFileSync(file(), "utf8").split("\n");
  for (const damaged of [
    lines.with(2, lines[2].replace('"time":"2', '"time":"1')),
    lines.toSpliced(2, 1),
    lines.toSpliced(2, 2, lines[3], lines[2]),
  ]) {
    fs.writeFileSync(file(), damaged.join("\n"));
    expect(await device.run(["journal", "verify"])).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/Record 3 /),
    });
  }
});
