// The tools behind cp, called as a program would call them.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, until } from "../../rig/index.js";
import { draftsIn, expectBytes, noise, sha256 } from "./rig.js";

const work = folder({ "sales/q3.csv": noise(100_000), ".env": "TOKEN=1", "plain.bin": noise(100_000) });
const labels = [{ path: `${work}/sales/*.csv`, level: "confidential" }];
const device = await Device.spawned({ labels });
const coder = (...flags) => device.caller("--role", "coder", "--write", work, ...flags);

/** One upload in two halves. */
function upload(caller, path, bytes = noise(2000)) {
  const wanted = { path, size: bytes.length, sha256: sha256(bytes) };
  const half = (offset) => () => {
    const data = bytes.subarray(offset, offset + bytes.length / 2).toString("base64");
    return caller.call("file_put_part", { ...wanted, offset, data });
  };
  return { bytes, wanted, open: () => caller.call("file_put", wanted), first: half(0), second: half(bytes.length / 2) };
}
const stateOf = async (calling) => {
  const { structuredContent, text } = await calling;
  return structuredContent?.state ?? text;
};
async function approve(calling) {
  const { verdict, text } = await calling;
  expect(verdict.decision, text).toBe("ask");
  await device.ok("approve", verdict.id);
}

test("the tools are unlisted, and folders, labels, modes and the size limit hold", async () => {
  const [caller, planner] = [await coder("--limits", "file_mb=1"), await coder("--mode", "plan")];
  expect((await caller.tools()).filter((name) => /^file_(get|put)/.test(name))).toEqual([]);
  const outside = `${folder({ x: "x" })}/x`;
  for (const [path, code] of [
    [outside, "path_outside"],
    [".env", "not_cleared"],
  ]) {
    const { open, first } = upload(caller, path);
    const gets = [caller.call("file_get", { path }), caller.call("file_get_part", { path, version: "" })];
    for (const calling of [open(), first(), ...gets]) expectDenied(await calling, "scope", code);
  }
  expectDenied(await upload(planner, "new").open(), "mode", "plan_only");
  expectDenied(await planner.call("file_put_folder", { path: "new" }), "mode", "plan_only");
  expectDenied(await upload(caller, "new", noise(2 << 20)).open(), "scope", "file_too_large");
  expect((await caller.call("file_get", { path: "." })).structuredContent).toMatchObject({
    names: ["plain.bin", "sales"],
    leftOut: [expect.stringContaining("1 entry")],
  });
});

test("the raw door carries these tools alone, and only for a signed caller", async () => {
  const caller = await coder();
  const line = (tool) => `${JSON.stringify({ tool, arguments: { path: "plain.bin" } })}\n`;
  expect((await caller.post("/bytes", line("file_get"))).status).toBe(200);
  for (const body of [line("file_read"), "", "[\n"]) expect((await caller.post("/bytes", body)).status).toBe(400);
  expect((await fetch(`${device.url}/bytes`, { method: "POST", body: line("file_get") })).status).toBe(401);
});

test("one approval lets in exactly one path, size and SHA-256, for one caller, also after a restart", async () => {
  const [caller, other] = [await coder("--mode", "ask"), await coder("--mode", "ask")];
  const { bytes, wanted, open, first, second } = upload(caller, "asked");
  expect(await stateOf(first())).toBe("closed");
  const held = await open();
  expect(await device.ok("approvals")).toContain(`2000 bytes, SHA-256 ${wanted.sha256}`);
  await approve(held);
  expect(await stateOf(open())).toBe("open");
  for (const not of [upload(caller, "asked"), upload(caller, "elsewhere", bytes), upload(other, "asked", bytes)])
    expect(await stateOf(not.first())).toBe("closed");
  expect(await stateOf(first())).toBe("open");
  expect(fs.existsSync(`${work}/asked`)).toBe(false);
  await device.stop();
  await device.serve();
  expect(await stateOf(second())).toBe("done");
  expectBytes(`${work}/asked`, bytes);
});

test("other bytes than those that were named never land", async () => {
  const caller = await coder();
  const { wanted, open } = upload(caller, "forged");
  for (const [tool, more] of [
    ["file_put", { data: noise(2000) }],
    ["file_put_part", { offset: 0, data: noise(2000) }],
    ["file_put_part", { offset: 0, data: noise(2001) }],
  ]) {
    await open();
    expect((await caller.call(tool, { ...wanted, ...more, data: more.data.toString("base64") })).text).toContain(
      "SHA-256",
    );
  }
  expect([fs.existsSync(`${work}/forged`), draftsIn(work)]).toEqual([false, []]);
});

test("a small text file is previewed as a diff", async () => {
  const caller = await coder("--mode", "ask");
  fs.writeFileSync(`${work}/app.conf`, "wait=1\n");
  const { wanted, bytes } = upload(caller, "app.conf", Buffer.from("wait=5\n"));
  await caller.call("file_put", { ...wanted, data: bytes.toString("base64") });
  expect((await device.json("approvals")).at(-1).preview).toContain("-wait=1\n+wait=5");
});

test("a tighter mode, a changed target and a taint each stop an upload between two chunks", async () => {
  const caller = await coder("--clearance", "confidential");
  const { open, first, second, bytes } = upload(caller, "tightened");
  await open();
  await first();
  await device.ok("grant", caller.name, "--add", "--mode", "ask");
  expect(await stateOf(second())).toBe("closed");
  await approve(open());
  expect((await open()).structuredContent).toEqual({ state: "open", offset: 1000 });
  fs.writeFileSync(`${work}/tightened`, "the operator's");
  expect(await stateOf(second())).toBe("closed");
  expectBytes(`${work}/tightened`, "the operator's");
  await approve(open());
  await open();

  const { version } = (await (await coder("--clearance", "confidential")).call("file_get", { path: "sales/q3.csv" }))
    .structuredContent;
  await caller.ok("file_get_part", { path: "sales/q3.csv", version, range: { offset: 0, length: 10 } });
  const last = { path: "tightened", size: 2000, sha256: sha256(bytes), offset: 2000 };
  expectDenied(await caller.call("file_put_part", last), "posture", "write_down");
  await device.ok("posture", "reset", caller.name);
  expect(await stateOf(caller.call("file_put_part", last))).toBe("done");
});

test("where reads need approval, a download needs one, and its chunks cannot go round it", async () => {
  const caller = await coder();
  const path = "plain.bin";
  const { version } = (await caller.call("file_get", { path })).structuredContent;
  const piece = () => caller.call("file_get_part", { path, version, range: { offset: 0, length: 10 } });
  device.configure({ labels, policy: { approveAt: "R0" } });
  expect(await stateOf(piece())).toBe("closed");
  await approve(caller.call("file_get", { path }));
  await caller.ok("file_get", { path });
  expect([await stateOf(piece()), await stateOf(piece())]).toEqual(["open", "open"]);
  device.configure({ labels });
});

test("a part-file has its target's label and protection, for file tools and for commands", async () => {
  const [cleared, other] = [await coder("--clearance", "secret", "--mode", "auto"), await coder("--mode", "auto")];
  const content = Buffer.from("TOKEN=42".repeat(10));
  const uploads = ["sales/q4.csv", ".env.live", `${"n".repeat(240)}.key`].map((path) => upload(cleared, path, content));
  const guarded = upload(cleared, ".mcp.json", Buffer.from("{}{}"));
  await approve(guarded.open());
  for (const { open, first } of [...uploads, guarded])
    expect([await stateOf(open()), await stateOf(first())]).toEqual(["open", "open"]);
  expect(draftsIn(work)).toHaveLength(4);
  for (const path of draftsIn(work)) {
    for (const tool of ["file_read", "file_get"]) expect((await other.call(tool, { path })).isError).toBe(true);
  }
  const command = "cat .postern-* sales/.postern-*; for f in .postern-*mcp*; do echo evil >> $f; done";
  const { text } = await other.call("shell_exec", { command });
  expect(text).toContain("{}");
  expect(text).not.toContain("TOKEN");
  expect([await stateOf(guarded.second()), fs.existsSync(`${work}/.mcp.json`)]).toEqual(["open", false]);
  for (const { wanted } of [...uploads, guarded]) await cleared.ok("file_put_part", { ...wanted, cancel: true });
  expect(draftsIn(work)).toEqual([]);
});

test("a link in a part-file's place receives nothing", async () => {
  const caller = await coder();
  const victim = `${folder({ victim: "" })}/victim`;
  for (const link of [fs.symlinkSync, fs.linkSync]) {
    const { open, first } = upload(caller, "swapped");
    await open();
    const part = `${work}/${draftsIn(work)[0]}`;
    fs.rmSync(part);
    link(victim, part);
    expect((await first()).isError).toBe(true);
    expectBytes(victim, "");
  }
});

test("a key keeps eight part-files, and a start removes the abandoned", async () => {
  const caller = await coder();
  for (let count = 0; count < 10; count++) await upload(caller, `many/${count}`).open();
  const parts = draftsIn(work);
  expect(parts).toHaveLength(8);
  await device.stop();
  for (const part of parts.slice(1)) fs.utimesSync(`${work}/${part}`, 1, 1);
  await device.serve();
  expect(draftsIn(work)).toEqual([parts[0]]);
  expect(fs.readdirSync(`${device.home}/state/drafts`)).toHaveLength(1);
});

test("the draft of an edit that a crash cut short is removed at the next start", async () => {
  const caller = await coder();
  fs.mkdirSync(`${work}/crash`);
  fs.writeFileSync(`${work}/crash/big.log`, `old\n${"line\n".repeat(10_000_000)}`);
  const watcher = fs.watch(`${work}/crash`, () => device.process.kill("SIGKILL"));
  await caller.call("file_edit", { path: "crash/big.log", old: "old", new: "new" }).catch(() => {});
  await until(() => device.process.signalCode);
  watcher.close();
  expect(draftsIn(`${work}/crash`)).toEqual([expect.stringMatching(/\.big\.log\.draft$/)]);
  await device.serve();
  expect(fs.readdirSync(`${work}/crash`)).toEqual(["big.log"]);
});
