// Chunks that go without a digest of their own.
import fs from "node:fs";
import { expect, test } from "vitest";
import { COVERED, signed } from "../../rig/signer.js";
import { copyRig, draftsIn, expectBytes, MB, noise, sha256 } from "./rig.js";

const plain = await copyRig({ files: { target: "old" } });
const { device, work } = plain;
const caller = await device.caller("--role", "coder", "--write", work);
await caller.ok("whoami");

const encoded = (tool, args) => Buffer.from(JSON.stringify({ tool, arguments: args })).toString("base64url");
async function sendBare(route, chunk, body, changed = {}) {
  const headers = { "postern-chunk": chunk, "content-type": "application/json" };
  const cover = [...COVERED.filter((name) => name !== "content-digest"), "postern-chunk"];
  const options = { audience: device.jwk.kid, epoch: device.epoch, cover };
  const request = await signed(caller.key, { url: device.url + route, headers, body }, options);
  return fetch(request.url, { ...request, headers: { ...request.headers, ...changed } });
}
const bareCallsOf = async (device) =>
  (await device.journal()).filter(({ proof }) => proof?.base.includes('"postern-chunk"'));

test("only a chunk goes bare, only at its own door, and its call is signed", async () => {
  const wanted = { path: "target", size: 3, sha256: sha256("new") };
  const chunk = encoded("file_put_part", wanted);
  expect((await sendBare("/bytes", chunk, "")).status).toBe(200);
  expect((await sendBare("/mcp", chunk, '{"jsonrpc":"2.0","id":1,"method":"ping"}')).status).toBe(401);
  expect((await sendBare("/bytes", encoded("file_put", wanted), "new")).status).toBe(400);
  expect((await sendBare("/bytes", encoded("file_put_part", { ...wanted, data: "bmV3" }), "")).status).toBe(400);
  const other = { "postern-chunk": encoded("file_put_part", { ...wanted, cancel: true }) };
  expect((await sendBare("/bytes", chunk, "", other)).status).toBe(401);
});

test("a chunk that was changed on the way never lands", async () => {
  const bytes = noise(2000);
  const wanted = { path: "target", size: bytes.length, sha256: sha256(bytes) };
  const put = async (body) => {
    await caller.ok("file_put", wanted);
    return (await sendBare("/bytes", encoded("file_put_part", { ...wanted, offset: 0 }), body)).text();
  };
  expect(await put(noise(2000))).toContain("SHA-256");
  expect([fs.readFileSync(`${work}/target`, "utf8"), draftsIn(work)]).toEqual(["old", []]);
  expect(await put(bytes)).toContain('"done"');
  expectBytes(`${work}/target`, bytes);
});

test("without TLS, every chunk of cp has its digest", async () => {
  const before = await bareCallsOf(device);
  fs.writeFileSync(`${plain.here}/big`, noise(MB));
  await plain.copies("big", "gateway:");
  await plain.copies("gateway:big", "back");
  expect(await bareCallsOf(device)).toEqual(before);
});

test("over TLS, copies that run at once keep their bytes apart, and one that is cut goes on", async () => {
  const { device, cable, work, here, copies, midway } = await copyRig({
    config: () => ({ listen: { tls: "pinned" } }),
  });
  const files = Object.entries({ a: noise(30 * MB), b: noise(30 * MB), c: noise(30 * MB) });
  await Promise.all(
    files.map(async ([name, bytes]) => {
      fs.writeFileSync(`${here}/${name}`, bytes);
      await copies(name, "gateway:");
      await copies(`gateway:${name}`, `${name}.back`);
      for (const copy of [`${work}/${name}`, `${here}/${name}.back`]) expectBytes(copy, bytes);
    }),
  );
  for (const args of [
    ["a", "gateway:cut"],
    ["gateway:cut", "cut"],
  ]) {
    expect(await midway(args, cable.cut)).toMatchObject({ code: 0, stderr: expect.stringContaining("is lost") });
  }
  expectBytes(`${here}/cut`, files[0][1]);
  expect(new Set((await bareCallsOf(device)).map(({ tool }) => tool))).toEqual(
    new Set(["file_put_part", "file_get_part"]),
  );
  await device.ok("journal", "verify");
});

test("over TLS, a folder of small files that takes several calls arrives, with a digest on each", async () => {
  const { device, work, here, copies } = await copyRig({ config: () => ({ listen: { tls: "pinned" } }) });
  const files = Array.from({ length: 40 }, () => noise(60_000));
  for (const [name, bytes] of files.entries()) fs.writeFileSync(`${here}/${name}`, bytes);
  await copies(".", "gateway:");
  for (const [name, bytes] of files.entries()) expectBytes(`${work}/${name}`, bytes);
  expect(await bareCallsOf(device)).toEqual([]);
});
