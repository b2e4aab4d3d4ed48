import fs from "node:fs";
import path from "node:path";
import { expect, test } from "vitest";
import { Device, folder, keyPair } from "../rig/index.js";

test("a long home with spaces has one service at a time, also after a crash, and a private control socket", {
  tags: "slow",
}, async () => {
  const device = await (await Device.create(undefined, path.join(folder(), "a long name ".repeat(13).trim()))).serve(
    {},
    { ownProcess: true },
  );
  expect(await device.run(["serve", "--port", "0"])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("already serving"),
  });
  await device.stop("SIGKILL");
  await device.serve();
  expect(await (await device.caller("--role", "reader")).ok("whoami")).toContain("file_read");
  const sockets = fs.readdirSync(`${device.home}/state/lock`);
  expect(sockets.map((name) => fs.statSync(`${device.home}/state/lock/${name}`).mode & 0o777)).toEqual([0o600]);
});

test("commands that race for a home with no service take turns", async () => {
  const device = await Device.create();
  await Promise.all(["a", "b", "c", "d", "e", "f"].map((name) => device.pin(name, keyPair().jwk)));
  expect((await device.journal()).filter(({ action }) => action === "peer add")).toHaveLength(6);
  await device.ok("journal", "verify");
});
