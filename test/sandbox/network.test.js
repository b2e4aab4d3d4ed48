import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, page, server, until } from "../rig/index.js";
import { coderOn, waitFor } from "./commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving({});
});

const OWN_SERVER = `node -e 'const s = http.createServer((_, r) => r.end("OWN ")).listen(0, "127.0.0.1", () =>
  console.log(s.address().port))' >/tmp/port & until [ -s /tmp/port ]; do sleep 0.02; done`;

test("a granted port of the device answers beside a server that a command started", async () => {
  const site = await page("DEVICE ");
  const { sh, out } = await coderOn(device, {}, "--hosts", site.host);
  await out(OWN_SERVER);
  const { text, verdict } = await sh(`curl -sS ${site.url} localhost:${site.port} 127.0.0.1:$(cat /tmp/port)`);
  expect(text).toMatch(/^Exit code 0.*\nDEVICE DEVICE OWN $/);
  const records = (await device.journal()).filter(({ id, kind }) => id === verdict.id && kind === "effect");
  expect(records[0].effect).toMatchObject({ kind: "connect", via: "command", port: site.port });
});

test("a program that knows of no proxy reaches it too, and gets its answer after it has stopped sending", async () => {
  const site = await server((response, { body }) => response.end(`got ${body.length}`));
  const script = `import socket
s = socket.create_connection(("127.0.0.1", ${site.port}))
s.sendall(b"POST / HTTP/1.0\\r\\nContent-Length: 900000\\r\\n\\r\\n" + b"x" * 900000)
s.shutdown(socket.SHUT_WR)
print(s.makefile().read())`;
  const { out } = await coderOn(device, { "post.py": script }, "--hosts", site.host);
  expect(await out("python3 post.py")).toMatch(/got 900000$/);
});

test("any other port of the device is out of reach, and a refusal shows in its own command's result", async () => {
  const site = await page("DEVICE");
  const { sh, job, result, work } = await coderOn(device, {});
  expect((await sh(`curl -s ${site.url}`)).text).toMatch(new RegExp(`^Exit code 7.*--add --hosts ${site.host}$`, "s"));
  const id = await job(`${waitFor("go")}; curl -sf --noproxy '' ${site.url}; touch done`);
  expect((await sh(`touch go; ${waitFor("done")}`)).text).not.toMatch(/Denied/);
  expect((await result(id)).text).toContain(`--add --hosts ${site.host}`);
  expect([site.seen, fs.existsSync(`${work}/done`)]).toEqual([[], true]);
});

test("what a command left in the background still connects in its name", async () => {
  const site = await page("DEVICE");
  const { out, work } = await coderOn(device, {}, "--hosts", site.host);
  await out(`(${waitFor("go")}; curl -s --noproxy '' ${site.url}) &`);
  fs.writeFileSync(`${work}/go`, "");
  await until(() => site.seen.length === 1);
});
