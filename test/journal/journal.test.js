import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, folder, signed, subgrantHolder } from "../rig/index.js";
import { filesOf, verify } from "./files.js";

const work = folder({ "notes.txt": "content that was read" });
const device = await Device.create();
await device.run(["secret", "set", "key"], { input: "a-stored-secret" });
await device.serve({}, { ownProcess: true });
const caller = await device.caller("--role", "coder", "--write", work);
await device.run(["secret", "set", "spaced"], { input: "pass word/42" });
const file = () => filesOf(device).at(-1);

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
    { kind: "changes", made: 1 },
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
  for (let count = 0; count < 5; count++) await caller.call("whoami");
  limit("unlimited");
  await caller.ok("file_write", { path: "blocked.txt", content: "x" });
  expect(await verify(device)).toMatchObject({
    code: 0,
    notes: expect.arrayContaining([expect.stringMatching(/could not be written/)]),
  });
  expect(device.log.match(/cannot be written/g)).toHaveLength(1);
});

test("a stored secret is scrubbed also as a URL spells it", async () => {
  await caller.call("file_read", { path: "/pass+word%2f42" });
  expect((await device.journal("--tool", "file_read", "--last", "1"))[0].effects[0].path).toBe("/[secret spaced]");
});

test.each([
  ["a query", "/mcp?api_key=not-stored", {}],
  ["a header of its own", "/mcp", { "postern-key": "not-stored" }],
  ["too much", "/mcp", { "postern-label": `public;${"x".repeat(5000)}` }],
])("a signed text with %s is not kept", async (_, route, headers) => {
  const body = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "whoami" } };
  await caller.post(route, body, { accept: "application/json, text/event-stream", ...headers });
  const [{ proof }] = await device.journal("--tool", "whoami", "--last", "1");
  expect(proof).toEqual({ base: "", scrubbed: true });
  expect((await verify(device)).code).toBe(0);
});

test("a long text is clipped, and leaves no start of a secret", async () => {
  await caller.call("file_read", { path: "/a-stored-secret".repeat(100) });
  const [record] = await device.journal("--tool", "file_read", "--last", "1");
  expect(record.effects[0].path).toMatch(/^\/\[secret key\].*… \(\d+ more characters\)$/);
  expect(JSON.stringify(record)).not.toContain("/a-");
});

test("filters combine, and a caller's text cannot forge a line", async () => {
  const other = await device.caller("--role", "reader", "--read", work);
  await other.ok("whoami");
  const { verdict } = await other.call("file_read", { path: "/x\n\u001b[2Jforged" });
  const flags = ["--caller", other.name, "--denied"];
  const [record, ...rest] = await device.journal(...flags, "--since", "1h");
  expect([record.id, rest]).toEqual([verdict.id, []]);
  expect(await device.ok("journal", ...flags)).toMatch(/^[ -~]+forged: deny by scope \(\w+\)\n$/);
  expect(await device.journal("--since", record.time)).toContainEqual(record);
  expect(await device.journal("--since", "2999-01-01")).toEqual([]);
  expect((await device.run(["journal", "--since", "soon"])).code).toBe(2);
});

test("a sub-grant holder's signature verifies, though its key was never pinned", async () => {
  const before = (await verify(device)).signatures;
  await (await subgrantHolder(caller, "--tools", "file_read")).ok("whoami");
  expect(await verify(device)).toMatchObject({ code: 0, signatures: before + 1 });
});

test("a flood of refused requests is counted, not recorded one by one", async () => {
  const url = `${device.url}/v1/models`;
  const message = await signed(caller.key, { method: "GET", url }, { audience: device.jwk.kid, epoch: device.epoch });
  for (let count = 0; count < 50; count++) await (await fetch(url)).text();
  for (let count = 0; count < 4; count++) await (await fetch(url, message)).text();
  await device.stop();
  const records = (await device.journal("--denied")).filter(({ kind }) => kind === "refusals");
  const sum = (pick) => records.reduce((total, record) => total + (pick(record) ?? 0), 0);
  expect(records.length).toBeLessThan(3);
  expect(sum(({ codes }) => codes.signature_missing)).toBe(50);
  expect(sum(({ callers }) => callers[caller.name]?.replayed)).toBe(3);
});
