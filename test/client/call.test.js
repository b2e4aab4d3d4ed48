import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { expect, test } from "vitest";
import { atEnd, Device, folder, until } from "../rig/index.js";

/** A laptop whose requests to its device are counted, and dropped while `link.silent`. */
async function setUp() {
  const device = await Device.serving();
  const laptop = await device.paired("laptop", "--tools", "file_read", "--read", folder());
  const link = { requests: 0, silent: false };
  const proxy = net.createServer((near) => {
    const far = net.connect(new URL(device.url).port, "127.0.0.1");
    near.on("data", (bytes) => {
      link.requests += String(bytes).split("POST /mcp ").length - 1;
      if (!link.silent) far.write(bytes);
    });
    far.pipe(near);
    for (const socket of [near, far]) socket.on("error", () => {}).on("close", () => [near.destroy(), far.destroy()]);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  atEnd(() => void proxy.close());
  await laptop.pin("gateway", device.jwk, "--url", `http://127.0.0.1:${proxy.address().port}`);
  const requestsOfCall = async () => {
    link.requests = 0;
    await laptop.ok("call", "gateway", "whoami");
    return link.requests;
  };
  return { device, laptop, link, requestsOfCall };
}

const epochFile = ({ home }) => `${home}/cache/${fs.readdirSync(`${home}/cache`).find((name) => /^epoch/.test(name))}`;

test("a call that follows another is one request, and a wrong epoch in the cache costs one more", async () => {
  const { device, laptop, requestsOfCall } = await setUp();
  expect([await requestsOfCall(), await requestsOfCall()]).toEqual([2, 1]);
  await device.stop();
  await device.serve();
  expect([await requestsOfCall(), await requestsOfCall()]).toEqual([2, 1]);
  for (const damage of ["", "a\r\nx-injected: 1", "\0\xff"]) {
    fs.writeFileSync(epochFile(laptop), damage);
    expect(await requestsOfCall()).toBe(2);
  }
  expect((await device.journal()).filter(({ kind }) => kind === "call")).toHaveLength(7);
});

test("a cache that cannot be written fails no call", async () => {
  const { laptop, requestsOfCall } = await setUp();
  fs.rmSync(`${laptop.home}/cache`, { recursive: true, force: true });
  fs.writeFileSync(`${laptop.home}/cache`, "");
  expect([await requestsOfCall(), await requestsOfCall()]).toEqual([2, 2]);
});

test("a device that falls silent ends the call, which says whether it can have run", async () => {
  const { laptop, link, requestsOfCall } = await setUp();
  async function silentCall(...waits) {
    Object.assign(link, { requests: 0, silent: true });
    const ended = laptop.run(["call", "gateway", "whoami"]);
    for (const [before, ms] of waits.entries()) {
      await until(() => link.requests > before);
      await laptop.clock.advance(ms);
    }
    return ended.finally(() => Object.assign(link, { silent: false }));
  }
  expect(await silentCall(20_000)).toMatchObject({ code: 3, stderr: expect.stringContaining("Nothing was run.") });
  await requestsOfCall();
  const unknown = { code: 3, stderr: expect.stringContaining("not known whether this call ran") };
  expect(await silentCall(30_000, 30_000)).toMatchObject(unknown);
});
