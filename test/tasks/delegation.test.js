import { expect, test } from "vitest";
import { Device, expectDenied, expectStopped, folder, until } from "../rig/index.js";

const work = folder({ "notes.txt": "a note over there", "customers/q3.csv": "a customer row" });
const near = await Device.serving({ models: { loop: { peer: "far" } } });
const far = await Device.serving({
  labels: [{ path: `${work}/customers`, level: "confidential" }],
  models: { loop: { peer: "near" } },
});
const TRUSTED = ["--tools", "file_read,shell_exec,peer_send,model_query", "--mode", "auto", "--models", "loop"];
await Promise.all([near.pin("far", far.jwk, "--url", far.url), far.pin("near", near.jwk, "--url", near.url)]);
await far.ok("grant", "near", ...TRUSTED, "--peers", "near", "--read", work, "--clearance", "confidential");
await near.ok("grant", "far", ...TRUSTED, "--peers", "far");
const sender = (...flags) => near.caller(...TRUSTED, "--peers", "far", ...flags);
const read = (caller, path) => caller.call("peer_send", { peer: "far", tool: "file_read", arguments: { path } });

test("work goes only to a granted peer, is R2, and has one id in both journals", async () => {
  const { text, verdict } = await read(await sender(), "notes.txt");
  expect([text, verdict.risk]).toEqual([expect.stringContaining("a note over there"), "R2"]);
  expect((await far.journal()).find(({ tool }) => tool === "file_read").trace).toEqual({ id: verdict.id, hops: 1 });
  expectDenied(await read(await near.caller(...TRUSTED), "notes.txt"), "scope", "peer_not_granted");
  expect((await read(await sender("--mode", "accept-edits"), "notes.txt")).verdict.decision).toBe("ask");
  expect(await read(await sender(), "/etc/hostname")).toMatchObject({
    isError: true,
    text: expect.stringMatching(/rejected.*Denied by scope/s),
  });
});

test("a loop of devices stops at the hop limit, for tasks and for models", async () => {
  const caller = await sender();
  const onward = (left) => ({
    peer: left % 2 ? "far" : "near",
    ...(left > 1 ? { tool: "peer_send", arguments: onward(left - 1) } : { tool: "whoami" }),
  });
  expect((await caller.call("peer_send", onward(3))).text).toContain("You are near");
  expect(await caller.call("peer_send", onward(7))).toMatchObject({
    isError: true,
    text: expect.stringContaining("hop limit"),
  });
  expect(await caller.call("model_query", { prompt: "Hello." })).toMatchObject({
    isError: true,
    text: expect.stringContaining("hop limit"),
  });
});

test("long work outlives a wait that is dropped, and a cancel reaches the peer", async () => {
  const caller = await sender();
  const long = { peer: "far", tool: "shell_exec", arguments: { command: "sleep 600" } };
  const again = JSON.parse(/\{.*\}/.exec(await caller.ok("peer_send", { ...long, wait_s: 2 }))[0]);
  const leaving = new AbortController();
  await caller.call("peer_send", again, { signal: leaving.signal, onprogress: () => leaving.abort() }).catch(() => {});
  expect(await caller.ok("peer_send", { ...again, wait_s: 1 })).toContain("working");
  expect(await caller.ok("peer_send", { ...again, cancel: true })).toContain("canceled");

  const commands = async () => (await far.json("work")).pieces.filter(({ kind, open }) => kind === "job" && open);
  const cancelling = new AbortController();
  const sent = caller.call("peer_send", long, { signal: cancelling.signal }).catch(() => {});
  await until(async () => (await commands()).length === 1);
  cancelling.abort();
  await sent;
  await until(async () => (await commands()).length === 0);
});

test("what a peer marks confidential taints a cleared caller, and is kept from another", async () => {
  const refused = await read(await sender(), "customers/q3.csv");
  expectStopped(refused, "scope", "not_cleared");
  expect(refused.text).not.toContain("a customer row");
  const cleared = await sender("--clearance", "confidential");
  expect((await read(cleared, "customers/q3.csv")).text).toContain("a customer row");
  expectDenied(await read(cleared, "notes.txt"), "posture", "network_closed");
});
