import fs from "node:fs";
import { expect, test } from "vitest";
import { decodeInvitation, signJoin } from "../../src/protocol/invitation.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import { Device, folder, linkTo, peerFile } from "../rig/index.js";
import { atTerminal } from "../rig/terminal.js";

const PASSPHRASE = "crème brûlée 42";
const SLOW = { timeout: 180_000 };
const work = folder();
const [pi, jetson, laptop] = await Promise.all([Device.serving(), Device.spawned(), Device.create()]);

const invite = async (device, name = "laptop") =>
  (await device.json("invite", name, "--approver", "--role", "coder", "--write", work, "--mode", "ask")).invitation;
const write = (peer, path) => laptop.run(["call", peer, "file_write", JSON.stringify({ path, content: "x" })]);
const held = async (peer, path) => /postern approve (\w+)/.exec((await write(peer, path)).stdout)[1];

async function unlocking(...args) {
  const terminal = atTerminal(laptop, ...args);
  await terminal.answer("Passphrase of the approver key:", PASSPHRASE.normalize("NFD"));
  return terminal;
}

async function choosing(invitation, name) {
  const terminal = atTerminal(laptop, "join", invitation, "--name", name);
  await terminal.answer("Choose a passphrase:", "short");
  await terminal.answer("Choose a passphrase:", PASSPHRASE);
  await terminal.answer("Type it again:", PASSPHRASE);
  expect(await terminal.ended, terminal.screen).toBe(0);
  expect(terminal.screen).not.toContain("brûlée");
}

test("one pairing enrols a second key, which lies encrypted and only approves", SLOW, async () => {
  const invitation = await invite(pi);
  const piped = await laptop.run(["join", invitation], { input: `${PASSPHRASE}\n${PASSPHRASE}\n` });
  expect([piped.code, piped.stderr]).toEqual([2, expect.stringContaining("at a terminal")]);
  await choosing(invitation, "pi");
  expect(await (await unlocking("join", await invite(jetson), "--name", "jetson")).ended).toBe(0);
  const [one, other] = await Promise.all([pi, jetson].map(async (device) => (await device.json("peer", "list"))[1]));
  expect(one).toMatchObject({ name: "laptop-approver", kid: other.kid, grant: { tools: ["approval_*"], write: [] } });
  expect(fs.readFileSync(`${laptop.home}/certs/approver.json`, "utf8")).toContain("BEGIN ENCRYPTED PRIVATE KEY");
});

test("doctor says how to mend an approver key that its peer has outgrown", SLOW, async () => {
  await pi.ok("grant", "laptop", "--edit", "--clearance", "confidential");
  const remedy = async () => /Run: postern (grant laptop-approver .*)/.exec((await pi.run(["doctor"])).stdout)?.[1];
  await pi.ok(...(await remedy()).split(" "));
  expect(await remedy()).toBeUndefined();
});

test("approving needs the passphrase, at a terminal", SLOW, async () => {
  const id = await held("pi", "one");
  expect((await laptop.run(["call", "pi", "approval_answer", JSON.stringify({ id, allow: true })])).code).toBe(1);
  expect((await laptop.run(["approve", id, "--peer", "pi"], { input: `${PASSPHRASE}\n` })).code).toBe(2);
  const guessing = atTerminal(laptop, "approve", id, "--peer", "pi");
  for (const guess of ["a", "b", "c"]) await guessing.answer("Passphrase of", guess);
  expect(await guessing.ended).toBe(1);
  expect(await pi.json("approvals")).toHaveLength(1);
  // The id alone is enough, as the held call's message has it.
  expect(await (await unlocking("approve", id)).ended).toBe(0);
  expect((await write("pi", "one")).code).toBe(0);
});

test("one watch covers every device, through new keys on both sides and a device that goes away", SLOW, async () => {
  const watch = await unlocking("approvals", "--watch");
  await watch.shows("Watching jetson, pi");
  await Promise.all([pi.ok("key", "rotate"), jetson.stop("SIGKILL")]);
  expect(await laptop.ok("key", "rotate")).toContain("approver key");
  await watch.shows("jetson is not watched");
  await jetson.serve();
  for (const peer of ["pi", "jetson"]) {
    const writing = write(peer, `on-${peer}`);
    await watch.shows(`On ${peer}:`);
    await watch.answer("leave it:", "yes");
    await watch.shows("Approved");
    // A call that came before the watch did has not waited.
    if ((await writing).code !== 0) await write(peer, `on-${peer}`);
    expect(fs.existsSync(`${work}/on-${peer}`)).toBe(true);
  }
});

test("a lost passphrase is mended by pairing again, and removing the peer removes its approver key", SLOW, async () => {
  fs.rmSync(`${laptop.home}/certs/approver.json`);
  expect((await laptop.run(["approvals", "--watch"])).stderr).toContain("invite NAME --approver");
  await choosing((await pi.json("invite", "laptop", "--approver")).invitation, "pi");
  expect(await (await unlocking("approvals", "--peer", "pi")).ended).toBe(0);
  const stranded = await unlocking("approvals", "--peer", "jetson");
  await stranded.shows("jetson does not know this approver key");
  await pi.ok("peer", "remove", "laptop");
  expect(await pi.json("peer", "list")).toEqual([]);
});

test("a join enrols no key but a second one that it holds, and only if the invitation says so", SLOW, async () => {
  const [joiner, second, stranger] = [1, 2, 3].map(() => identityOf(newKeyPem()));
  const status = async (invitation, approver) => {
    const body = JSON.stringify(signJoin(joiner, decodeInvitation(invitation).secret, approver));
    return (await fetch(`${pi.url}/pair`, { method: "POST", body })).status;
  };
  const invitation = await invite(pi, "desk");
  for (const approver of [undefined, joiner, { ...second, jwk: stranger.jwk }])
    expect(await status(invitation, approver)).toBe(403);
  expect(await status((await pi.json("invite", "desk", "--role", "reader")).invitation, second)).toBe(200);
  expect((await pi.json("peer", "list")).map(({ name }) => name)).toEqual(["desk"]);
  await pi.pin("desk-approver", stranger.jwk);
  expect((await pi.run(["invite", "desk", "--approver"])).stderr).toContain("peer remove desk-approver");
});

test("the approver key answers for a device that is reached only through a hub", SLOW, async () => {
  const [hub, hidden] = await Promise.all([Device.serving({ listen: { tls: "pinned" } }), Device.serving()]);
  await linkTo(hub, hidden, "hidden");
  fs.rmSync(`${laptop.home}/certs/approver.json`, { force: true });
  await choosing(await invite(hidden), "hidden");
  expect(peerFile(laptop, "hidden").url).toBeUndefined();
  expect(await (await unlocking("approve", await held("hidden", "far"))).ended).toBe(0);
  expect((await write("hidden", "far")).code).toBe(0);

  await hidden.ok("key", "rotate");
  const watch = await unlocking("approvals", "--watch", "--peer", "hidden");
  const writing = write("hidden", "further");
  await watch.answer("leave it:", "yes");
  await watch.shows("Approved");
  if ((await writing).code !== 0) await write("hidden", "further");
  expect(fs.existsSync(`${work}/further`)).toBe(true);
});
