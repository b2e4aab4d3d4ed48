// @module-tag slow
// What the hubs of a cluster share, on one NATS server. failover.test.js has three, and kills things.
import { execFileSync } from "node:child_process";
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { nkeys } from "@nats-io/transport-node";
import { expect, test } from "vitest";
import { decodeHubs, encodeHubs, linkProof } from "../../../src/protocol/cluster.ts";
import { Device, folder, fresh, invitationOf, peerFile, until } from "../../rig/index.js";
import {
  callAt,
  configOf,
  deviceAt,
  identityAt,
  movedTo,
  READ,
  startHubs,
  startNats,
  statusOf,
  upgrade,
} from "./rig.js";

const nats = await startNats({ count: 1 });
const [a, b] = await startHubs(nats, ["a", "b"]);
const NOTE = { code: 0, stdout: expect.stringContaining("a plain note") };
const refused = (cause) => ({ code: 3, stderr: expect.stringContaining(cause) });
const reaches = (hub, laptop) => until(async () => (await callAt(hub, laptop)).code === 0);

test("a caller at one hub reaches a device at another, which checks its ticket", async () => {
  const { device, laptop, work } = await deviceAt(a, "far");
  await reaches(b, laptop);
  const big = `${folder({ big: crypto.randomBytes(3 << 20) })}/big`;
  fs.rmSync(`${laptop.home}/cache`, { recursive: true });
  await laptop.ok("cp", big, "gateway:big");
  expect(fs.readFileSync(`${work}/big`).equals(fs.readFileSync(big))).toBe(true);

  const [route, { ticket }] = [`/hub/to/${device.jwk.kid}`, peerFile(laptop, "gateway")];
  await upgrade(b, route, ticket);
  await expect(upgrade(b, route, ticket, { "postern-forwarded": "1" })).rejects.toThrow("503");
  expect(await callAt(b, laptop, { ticket: "a guess" })).toMatchObject(refused("does not know your ticket"));

  await device.ok("key", "rotate");
  peerFile(laptop, "gateway", { ticket });
  await reaches(b, laptop);
  await device.stop();
  expect(await callAt(b, laptop)).toMatchObject(refused("the device is offline"));
});

test("another hub links only the holder of a key that is granted, and only while it is", async () => {
  const { device } = await deviceAt(a, "guest");
  await device.stop();
  const route = `/hub/link/${device.jwk.kid}`;
  const link = () => upgrade(b, route, linkProof(identityAt(device), b.jwk));
  const ended = async (change) => {
    const closed = once(await until(() => link().catch(() => {})), "close");
    await change();
    await closed;
    await expect(link()).rejects.toThrow("403");
  };
  await ended(() => b.ok("switch", "off", "all"));
  await b.ok("switch", "on", "all");
  await ended(() => b.configure({ ...configOf("b", nats), policy: { deny: ["hub_link"] } }));
  b.configure(configOf("b", nats));
  await until(() => link().catch(() => {}));

  const stranger = await Device.create();
  for (const [path, proof] of [
    [route, linkProof(identityAt(device), a.jwk)],
    [route, linkProof(identityAt(stranger), b.jwk)],
    [route, ""],
    [`/hub/link/${stranger.jwk.kid}`, linkProof(identityAt(stranger), b.jwk)],
  ]) {
    await expect(upgrade(b, path, proof)).rejects.toThrow("403");
  }
  await device.pin("b", b.jwk, "--url", b.url);
  expect(await device.run(["call", "b", "whoami"])).toMatchObject(refused("not pinned"));
  await ended(() => a.ok("revoke", "guest"));
  expect(await b.journal()).toContainEqual(
    expect.objectContaining({ event: "cluster link", detail: { name: "guest", key: device.jwk.x } }),
  );
});

test("hubs write again what NATS has lost, and forget what only it had", async () => {
  const { device, laptop } = await deviceAt(a, "kept");
  const ghost = { name: "ghost", key: device.jwk.x, url: "https://127.0.0.1:1" };
  const names = async () => (await statusOf(b)).hubs.map(({ name }) => name).join();
  await nats.withBucket((kv) => kv.put("hub.ghost", JSON.stringify(ghost)));
  await nats.withBucket((kv) => kv.put("hub.junk", "{"));
  await until(async () => (await names()) === "a,b,ghost");
  await nats.withBucket((kv) => kv.destroy());
  await until(async () => (await names()) === "a,b");
  const key = `link.${a.jwk.kid}.${device.jwk.kid}`;
  const isStored = async () => (await nats.withBucket((kv) => kv.get(key)).catch(() => {}))?.operation === "PUT";
  await until(isStored);
  await nats.withBucket((kv) => kv.delete(key));
  await until(isStored);
  await reaches(b, laptop);
});

test("a device and its callers learn of a hub that joins later, and a dead hub can be removed", async () => {
  const own = await startNats({ count: 1 });
  const first = await Device.serving({ name: "first", listen: { tls: "pinned" } });
  const { device, laptop } = await deviceAt(first, "gateway");
  expect((await first.run(["cluster", "status"])).stderr).toContain("in no cluster");
  first.configure(configOf("first", own));
  const [second] = await startHubs(own, ["second"]);
  await until(async () => (await statusOf(second)).hubs[0].invited === 1);
  const knows = ({ home }) =>
    fs.existsSync(`${home}/cache`) && fs.readFileSync(`${home}/cache/route-${first.jwk.kid}.json`).includes(second.url);
  await until(async () => (await laptop.ok(...READ)) && knows(laptop) && knows(device));
  const invitation = await invitationOf(device, "desk", "--tools", "whoami");
  expect((await second.run(["cluster", "remove", "first"])).stderr).toContain("is running");
  expect((await second.run(["cluster", "remove", "frist"])).stderr).toContain("Did you mean first?");

  await first.stop();
  expect(await movedTo(device)).toBe("second");
  expect(await laptop.run(READ)).toMatchObject(NOTE);
  await fresh().ok("join", invitation);
  await device.stop();
  await device.serve();
  expect(await movedTo(device)).toBe("second");
  expect(await second.run(["cluster", "status"])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/first +unreachable/),
  });
  expect((await second.run(["doctor"])).stdout).toContain("postern cluster remove first");

  expect((await second.run(["cluster", "remove", "first"])).stderr).toContain("had invited 1 device");
  await until(async () => (await laptop.run(READ)).code === 3);
  await second.ok("cluster", "status");
});

test("a hub whose config drops the cluster leaves it", async () => {
  const [c] = await startHubs(nats, ["c"]);
  await until(async () => (await statusOf(a)).hubs.length === 3);
  c.configure({ listen: { tls: "pinned" } });
  await c.ok("status");
  await until(async () => (await statusOf(a)).hubs.length === 2);
});

test("a hub logs in to NATS with a stored secret, and says why it cannot", async () => {
  const user = nkeys.createUser();
  const users = `[{ user: hub, password: "pass:word" }, { nkey: ${user.getPublicKey()} }]`;
  const guarded = await startNats({ count: 1, config: `authorization { users: ${users} }` });
  const byToken = await startNats({ count: 1, config: 'authorization { token: "a-long-token" }' });
  const hub = await Device.serving(configOf("h", guarded, { secret: "nats" }));
  expect((await hub.run(["cluster", "status"])).stderr).toContain("postern secret set nats");
  const set = (input) => hub.run(["secret", "set", "nats"], { input });
  await set("hub:not-the-password");
  await until(async () => /authorization/i.test((await statusOf(hub)).fault));
  expect(hub.log).not.toContain("not-the-password");
  for (const [server, secret] of [
    [guarded, "hub:pass:word"],
    [guarded, Buffer.from(user.getSeed()).toString()],
    [byToken, "a-long-token\n"],
  ]) {
    hub.configure(configOf("h", server, { secret: "nats" }));
    await set(secret);
    await until(async () => !(await statusOf(hub)).fault);
  }
});

test("tls:// never falls back to plain text, and an address holds no password", async () => {
  const asTls = ({ urls }) => ({ urls: urls.map((url) => url.replace("nats://127.0.0.1", "tls://localhost")) });
  const hub = await Device.serving(configOf("h", asTls(nats)));
  await until(async () => /tls/i.test((await statusOf(hub)).fault));
  await hub.stop();

  const dir = folder();
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"];
  const files = ["-keyout", `${dir}/key`, "-out", `${dir}/cert`];
  execFileSync("openssl", ["req", "-x509", "-newkey", "ed25519", "-nodes", ...subject, ...files], { stdio: "ignore" });
  const secure = await startNats({ count: 1, config: `tls { cert_file: "${dir}/cert", key_file: "${dir}/key" }` });
  hub.configure(configOf("h", asTls(secure)));
  await hub.serve();
  await until(async () => /certificate/i.test((await statusOf(hub)).fault));
  await hub.stop();
  await hub.serve({ NODE_EXTRA_CA_CERTS: `${dir}/cert` });
  await until(async () => !(await statusOf(hub)).fault);
  await hub.stop();

  hub.configure(configOf("h", { urls: ["tls://127.0.0.1:4222"] }));
  expect((await hub.run(["serve", "--port", "0"])).stderr).toContain("host name");

  hub.configure(configOf("h", { urls: ["nats://me:password@127.0.0.1:4222"] }));
  expect(await hub.run(["serve", "--port", "0"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('"secret"'),
  });
});

test("a hub with TLS cannot point its devices at a plain address", () => {
  const hub = (url, otherUrls) => ({ name: "h", key: a.jwk.x, url, otherUrls });
  const hubs = [hub("https://b"), hub("http://127.0.0.1:80"), hub("https://c", ["http://127.0.0.1:80"])];
  expect(decodeHubs(encodeHubs(hubs), hub("https://a"))).toEqual([hubs[0]]);
  expect(decodeHubs(encodeHubs(hubs), hub("http://127.0.0.1:7717"))).toHaveLength(3);
  for (const text of ["", "nonsense", encodeHubs([hub("file:///etc")]), encodeHubs(Array(17).fill(hubs[0]))]) {
    expect(decodeHubs(text, hub("https://a"))).toEqual([]);
  }
});
