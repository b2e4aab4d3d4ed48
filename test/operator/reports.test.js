import { expect, test } from "vitest";
import { Device, expectDenied, folder, server, until } from "../rig/index.js";

const work = folder({ "hr/salaries.csv": "ada,100" });
const phone = await server((response) => response.end("ok"));
const device = await Device.serving({
  labels: [{ path: `${work}/hr/**`, level: "confidential" }],
  notify: [{ url: phone.url }],
});
const coder = (...flags) => device.caller("--role", "coder", "--write", work, ...flags);
const reportsOf = async ({ name }) => (await device.json("reports")).filter(({ caller }) => caller === name);

test("a tainted caller in plan mode can escalate, and only the operator gets its text", async () => {
  await device.run(["secret", "set", "key"], { input: "hunter2-hunter2" });
  const caller = await coder("--clearance", "confidential", "--mode", "plan");
  await caller.ok("file_read", { path: "hr/salaries.csv" });
  const text = "Reset me: I saw ada,100 and hunter2-hunter2.\n\x1b[2Jforged";
  const { id } = (await caller.call("report", { kind: "escalation", text })).verdict;
  await caller.ok("report", { kind: "status", text: "Waiting." });
  expect(await device.ok("status")).toMatch(
    /Reports +2 to read.*\n +escalation from caller\d+ \(confidential\): Reset me/,
  );
  const shown = await device.ok("reports");
  expect(shown).toContain("  | Reset me: I saw ada,100 and [secret key].\n  | \\u{1b}[2Jforged\n");

  const notice = await until(() => phone.seen.find(({ body }) => body.includes(id)));
  expect(JSON.parse(notice.body)).toMatchObject({ event: "report", kind: "escalation", caller: caller.name });
  expect(JSON.stringify([phone.seen, await device.journal()])).not.toContain("ada,");

  await device.stop();
  await device.serve();
  expect((await reportsOf(caller))[0]).toMatchObject({ id, label: { level: "confidential" } });
  await device.ok("reports", "dismiss", id);
  expect((await reportsOf(caller)).map(({ kind }) => kind)).toEqual(["status"]);
  expect((await device.run(["reports", "dismiss", "../../certs/x"])).stderr).toContain("There is no report");
  await device.ok("reports", "dismiss", "all");
  expect(await device.ok("status")).not.toContain("Reports");
});

test("a flood is refused, and statuses push out no escalation", async () => {
  const caller = await coder();
  await caller.ok("report", { kind: "escalation", text: "Help." });
  for (let n = 0; n < 10; n++) await caller.ok("report", { kind: "status", text: `Step ${n}` });
  expect((await caller.call("report", { kind: "status", text: "More" })).text).toContain("in the last minute");
  await device.clock.advance(60_000);
  await caller.ok("report", { kind: "status", text: "Done" });
  const texts = (await reportsOf(caller)).map(({ text }) => text);
  expect([texts.length, texts[0], texts[1], texts.at(-1)]).toEqual([11, "Help.", "Done", "Step 1"]);
  for (const args of [{}, { kind: "status" }, { text: "x" }, { kind: "status", text: "x".repeat(4001) }])
    expectDenied(await caller.call("report", args), "scope", "arguments_invalid");
});

test("a caller withdraws only its own unanswered call", async () => {
  const [caller, other] = [await coder("--mode", "ask"), await coder()];
  const write = async () => (await caller.call("file_write", { path: "a.txt", content: "new" })).verdict;
  const { id } = await write();
  expect((await other.call("report", { withdraw: id })).isError).toBe(true);
  expect(await device.json("approvals")).toHaveLength(1);
  await caller.ok("report", { withdraw: id });
  expect(await device.json("approvals")).toEqual([]);
  expect((await device.run(["approve", id])).code).toBe(1);

  const again = await write();
  await device.ok("deny", again.id);
  expect((await caller.call("report", { withdraw: again.id })).isError).toBe(true);
  expect((await write()).code).toBe("approval_denied");
});

test("its definition takes at most 600 bytes", async () => {
  const { tools } = await (await (await coder()).mcp()).listTools();
  expect(JSON.stringify(tools.find(({ name }) => name === "report")).length).toBeLessThanOrEqual(600);
});
