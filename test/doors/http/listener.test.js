// @module-tag slow
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { expect, test } from "vitest";
import {
  atEnd,
  Device,
  folder,
  fresh,
  invitationOf,
  joined,
  peerFile,
  relayTo,
  server,
  until,
} from "../../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n" });
const READER = ["--role", "reader", "--read", work];
const READ = ["call", "gateway", "file_read", '{"path":"notes.txt"}'];
const PINNED = { listen: { tls: "pinned" } };

function certificate(...flags) {
  const dir = folder();
  const files = { cert: `${dir}/cert.pem`, key: `${dir}/key.pem` };
  const request = ["req", "-x509", "-nodes", "-subj", "/CN=test", "-keyout", files.key, "-out", files.cert];
  execFileSync("openssl", [...request, ...flags], { stdio: "ignore" });
  return files;
}
const ownCertificate = (name) => certificate("-newkey", "rsa:2048", "-addext", `subjectAltName=${name}`);

test("invite --listen turns TLS on in the running service, keeps comments, and locks out nobody local", async () => {
  const device = await (await Device.create('// mine\n{ "name": "gateway", /* too */ }')).serve();
  const earlier = await device.paired("earlier", ...READER);
  const laptop = await joined(device, "laptop", "--listen", "127.0.0.1", ...READER);
  const { port } = new URL(device.url);
  expect(peerFile(laptop, "gateway")).toMatchObject({ url: `https://127.0.0.1:${port}`, tls: "pinned" });
  expect(fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8")).toMatch(/\/\/ mine.*"pinned".*too/s);
  for (const caller of [laptop, earlier]) expect(await caller.ok(...READ)).toContain("a plain note");

  const socket = tls.connect({ port, host: "127.0.0.1", rejectUnauthorized: false });
  await once(socket, "secureConnect");
  expect(socket.getPeerX509Certificate().publicKey.export({ format: "jwk" }).x).toBe(device.jwk.x);
  expect(socket.getProtocol()).toBe("TLSv1.3");
  socket.destroy();

  const made = fs.statSync(`${device.home}/certs/device.crt`);
  await device.stop();
  expect((await device.serve()).url).toMatch(/^https:/);
  expect(fs.statSync(`${device.home}/certs/device.crt`)).toMatchObject({ ino: made.ino, mode: 0o100600 });
  expect(await laptop.ok(...READ)).toContain("a plain note");
});

test("a saved change to listen is taken up, and one that cannot work is not", async () => {
  const device = await Device.serving({});
  device.configure({ listen: { tls: { cert: "absent.pem", key: "absent.pem" } } });
  await until(() => device.log.includes("is not taken up"));
  expect((await fetch(`${device.url}/healthz`)).status).toBe(200);
  device.configure(PINNED);
  await until(() => device.log.includes(`Now listening on ${device.url.replace("http", "https")}`));
});

test("a server with another key is refused before any request, and its card's jku is never fetched", async () => {
  const laptop = await (await Device.serving(PINNED)).paired("laptop", ...READER);
  const elsewhere = await server((response) => response.end("{}"));
  const header = Buffer.from(JSON.stringify({ alg: "EdDSA", jku: `${elsewhere.url}/jwks.json` })).toString("base64url");
  const card = JSON.stringify({ name: "gateway", signatures: [{ protected: header, signature: "AAAA" }] });
  const { cert, key } = certificate("-newkey", "ed25519");
  const seen = [];
  const impostor = https.createServer(
    { cert: fs.readFileSync(cert), key: fs.readFileSync(key) },
    (request, response) => {
      seen.push([request.method, request.url, Object.keys(request.headers).sort()]);
      response.end(card);
    },
  );
  await once(impostor.listen(0, "127.0.0.1"), "listening");
  atEnd(() => impostor.close());
  expect(await laptop.ok(...READ)).toContain("a plain note");

  peerFile(laptop, "gateway", { url: `https://127.0.0.1:${impostor.address().port}` });
  const refused = { code: 3, stderr: expect.stringMatching(/does not have the key.*peer remove gateway/) };
  expect(await laptop.run(READ)).toMatchObject(refused);
  expect(seen).toEqual([["GET", "/succession", ["connection", "host"]]]);

  peerFile(laptop, "gateway", { url: (await server((response) => response.end(card))).url });
  for (const args of [READ, ["send", "gateway", "--tool", "whoami"]]) expect((await laptop.run(args)).code).toBe(3);
  expect(elsewhere.seen).toEqual([]);
});

test("the operator's own certificate needs an authority and the right name, and is no match for a pinned one", async () => {
  const files = ownCertificate("IP:127.0.0.1");
  const device = await Device.serving({ name: "gateway", listen: { tls: files } });
  const [laptop, invitation] = [fresh(), await invitationOf(device, "laptop", ...READER)];
  const untrusted = { code: 3, stderr: expect.stringContaining("NODE_EXTRA_CA_CERTS") };
  expect(await laptop.run(["join", invitation])).toMatchObject(untrusted);
  laptop.env.NODE_EXTRA_CA_CERTS = files.cert;
  await laptop.ok("join", invitation);
  expect(await laptop.ok(...READ)).toContain("a plain note");

  peerFile(laptop, "gateway", { tls: "pinned" });
  expect((await laptop.run(READ)).stderr).toContain("does not have the key");
  await laptop.pin("gateway", device.jwk, "--url", device.url);

  const misnamed = ownCertificate("DNS:other.example");
  device.configure({ listen: { tls: misnamed } });
  laptop.env.NODE_EXTRA_CA_CERTS = misnamed.cert;
  await until(() => device.log.includes("Now listening"));
  expect((await laptop.run(READ)).stderr).toContain("a name that the certificate lists");
});

test("a silent address does not hold up a good one, and one connection serves a whole command", async () => {
  const device = await Device.serving(PINNED);
  const laptop = await device.paired("laptop", ...READER);
  const [good, silent] = [await relayTo(device), await silentPort()];
  peerFile(laptop, "gateway", { url: silent.url, otherUrls: [`https://127.0.0.1:${good.port}`] });
  expect(await laptop.ok(...READ)).toContain("a plain note");
  expect(good.sockets).toHaveLength(1);
  peerFile(laptop, "gateway", { otherUrls: [] });
  const [connected, waiting] = [once(silent.listener, "connection"), laptop.run(READ)];
  await connected;
  await laptop.clock.advance(5000);
  expect(await waiting).toMatchObject({ code: 3, stderr: expect.stringContaining("no answer in time") });
});

async function silentPort() {
  const listener = net.createServer((socket) => socket.on("error", () => {}).resume());
  await once(listener.listen(0, "127.0.0.1"), "listening");
  atEnd(() => listener.close());
  return { listener, url: `https://127.0.0.1:${listener.address().port}` };
}

// OpenSSL reads the time itself when it checks a certificate, so the rig's clock would not do here.
test.each(["device", "laptop"])("pairing and calls work when the %s's clock says 1972", async (side) => {
  const LD_PRELOAD = execFileSync("faketime", ["-m", "now", "printenv", "LD_PRELOAD"], { encoding: "utf8" }).trim();
  const both = { device: fresh(), laptop: fresh() };
  Object.assign(both[side].env, { LD_PRELOAD, FAKETIME: "@1972-01-01 00:00:00", FAKETIME_DONT_FAKE_MONOTONIC: "1" });
  const { device, laptop } = both;
  await device.serve();
  await laptop.ok(
    "join",
    await invitationOf(device, "laptop", "--listen", "127.0.0.1", ...READER),
    "--name",
    "gateway",
  );
  expect(await laptop.ok(...READ)).toContain("a plain note");
  expect((await both[side].journal())[0].time).toMatch(/^1972/);
});
