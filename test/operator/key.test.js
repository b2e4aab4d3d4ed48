import fs from "node:fs";
import { describe, expect, test } from "vitest";
import { signSuccession } from "../../src/protocol/succession.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import {
  Caller,
  copyOf,
  Device,
  folder,
  fresh,
  invitationOf,
  joined,
  keyPair,
  peerFile,
  subgrantHolder,
  until,
} from "../rig/index.js";

// Each test starts several devices, and restarts some.

const work = folder({ "notes.txt": "a plain note\n", "customers/q3.csv": "names\n" });
const labels = [{ path: `${work}/customers/**`, level: "confidential" }];
const CODER = ["--role", "coder", "--write", work, "--clearance", "confidential"];
const READ = ["call", "gateway", "file_read", '{"path":"notes.txt"}'];
const WRITE = ["call", "gateway", "file_write", '{"path":"out.txt","content":"x"}'];
const idOf = async (device) => JSON.parse(await device.ok("id"));

describe.each([
  ["on loopback", {}],
  ["with pinned TLS", { tls: "pinned" }],
])("%s", (_, listen) => {
  test("callers follow the device's new key, their grants hold, and the old key is no longer believed", async () => {
    const device = await Device.serving({ listen });
    const laptop = await joined(device, "laptop", ...CODER);
    const [old, invitation] = [copyOf(device), await invitationOf(device, "later", ...CODER)];
    await device.ok("key", "rotate");
    const { kid } = await device.json("key", "rotate");
    expect(await laptop.ok(...READ)).toContain("a plain note");
    expect(peerFile(laptop, "gateway").key.kid).toBe(kid);
    expect((await fresh().json("join", invitation)).fingerprint).toBe(kid);

    await device.stop();
    await device.serve();
    expect(await laptop.ok(...READ)).toContain("a plain note");
    await device.stop();
    await device.ok("journal", "verify");
    await Object.assign(old, { url: device.url }).serve();
    expect(await laptop.run(READ)).toMatchObject({ code: 3, stderr: expect.stringContaining("does not have the key") });
  });

  test("both ends may rotate while they cannot reach each other", async () => {
    const device = await Device.serving({ listen });
    const laptop = await joined(device, "laptop", ...CODER);
    await device.stop();
    expect(await laptop.ok("key", "rotate")).toContain("gateway still takes the old key");
    await device.ok("key", "rotate");
    await device.serve();
    expect(await laptop.ok(...READ)).toContain("a plain note");
    expect(peerFile(device, "laptop").key).toEqual(await idOf(laptop));
    await device.ok("journal", "verify");
  });
});

test("a caller's grant and posture move to its new key, and the old key is shut out for good", async () => {
  const device = await Device.serving({ labels });
  const laptop = await joined(device, "laptop", ...CODER);
  await laptop.ok("call", "gateway", "file_read", '{"path":"customers/q3.csv"}');
  const old = copyOf(laptop);
  expect(await laptop.ok("key", "rotate")).toContain("gateway has pinned the new key");
  const expectTainted = async () => expect((await laptop.run(WRITE)).stdout).toContain("Denied by posture");
  await expectTainted();

  expect(await old.run(READ)).toMatchObject({ code: 3, stderr: expect.stringContaining("not pinned") });
  const again = await device.run(["peer", "add", "again", "--key", "-"], { input: await old.ok("id") });
  expect(again.stderr).toContain("rotated that key away");
  expect(await old.ok("key", "rotate")).toContain("has not signed for your new one");
  expect((await old.run(READ)).code).toBe(3);

  await device.ok("grant", "laptop", ...CODER);
  await expectTainted();
  await device.ok("peer", "remove", "laptop");
  await laptop.ok("join", await invitationOf(device, "laptop", ...CODER));
  await expectTainted();
  await device.ok("posture", "reset", "laptop");
  await laptop.ok(...WRITE);
});

test("sub-grants and tokens outlast the device's rotation, and the card shows the new key", async () => {
  const device = await Device.serving();
  const holder = await subgrantHolder(await device.caller(...CODER), "--tools", "file_read");
  const [token] = /postern_\S+/.exec(await device.ok("token", "create", "script", ...CODER));
  const card = async () => (await (await fetch(`${device.url}/.well-known/agent-card.json`)).json()).signatures[0];
  await card();
  await device.ok("key", "rotate");
  device.jwk = await idOf(device);
  expect(Buffer.from((await card()).protected, "base64url").toString()).toContain(device.jwk.kid);
  await device.stop();
  await device.serve();
  expect(await holder.ok("file_read", { path: "notes.txt" })).toContain("a plain note");
  expect((await fetch(`${device.url}/v1/models`, { headers: { authorization: `Bearer ${token}` } })).status).toBe(200);
});

test("the holder of a sub-grant can rotate too", async () => {
  const device = await Device.serving();
  const [laptop, tester] = [await joined(device, "laptop", ...CODER), await Device.create()];
  const { stdout } = await laptop.run(["subgrant", "gateway", "--key", "-"], { input: JSON.stringify(tester.jwk) });
  await tester.pin("gateway", JSON.parse(stdout));
  expect((await tester.run(["key", "rotate"])).stderr).toContain("also with the old one");
  expect(await tester.ok(...READ)).toContain("a plain note");
});

test("a serving caller pins the new key in its service", async () => {
  const device = await Device.serving();
  const laptop = await (await joined(device, "laptop", ...CODER)).serve();
  const { kid } = await device.json("key", "rotate");
  await laptop.ok(...READ);
  await until(async () => (await laptop.json("peer", "list"))[0].kid === kid);
});

test("a succession needs both keys' signatures, cannot land on a pinned key, and is rationed", async () => {
  const device = await Device.serving();
  const [first, second] = [await device.caller(...CODER), await device.caller(...CODER)];
  const tell = async (succession) =>
    (await fetch(`${device.url}/succession`, { method: "POST", body: JSON.stringify({ successions: [succession] }) }))
      .status;
  const posing = (jwk) => ({ ...keyPair(), jwk });
  expect(await tell(signSuccession(posing(first.jwk), keyPair()))).toBe(403);
  expect(await tell(signSuccession(first.key, posing(keyPair().jwk)))).toBe(403);
  await tell(signSuccession(first.key, second.key));
  expect((await device.json("peer", "list")).map(({ kid }) => kid).sort()).toEqual(
    [first.jwk.kid, second.jwk.kid].sort(),
  );

  let key = first.key;
  for (let n = 1; n < 10; n++) {
    const next = keyPair();
    expect(await tell(signSuccession(key, next))).toBe(200);
    key = next;
  }
  expect(await tell(signSuccession(key, keyPair()))).toBe(403);
  expect(await new Caller(device, first.name, key).ok("whoami")).toContain(first.name);
});

test.each(["before", "after"])("a crash just %s the key file is replaced loses nothing", async (when) => {
  const device = await Device.serving();
  const laptop = await joined(device, "laptop", ...CODER);
  await device.stop();
  const [file, pem] = [`${device.home}/certs/device.key`, newKeyPem()];
  const successions = [signSuccession(identityOf(fs.readFileSync(file, "utf8")), identityOf(pem))];
  fs.writeFileSync(`${device.home}/certs/successions.json`, JSON.stringify({ version: 1, successions }));
  if (when === "after") fs.writeFileSync(file, pem);
  await device.serve();
  expect((await (await fetch(`${device.url}/succession`)).json()).successions).toHaveLength(Number(when === "after"));
  expect(await laptop.ok(...READ)).toContain("a plain note");
  await device.stop();
  await device.ok("journal", "verify");
});
