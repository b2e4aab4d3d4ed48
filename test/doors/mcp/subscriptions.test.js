import { expect, test } from "vitest";
import { Device, folder, until } from "../../rig/index.js";

const device = await Device.serving();
const GRANT = ["--tools", "file_read", "--read", folder()];
const FILTER = { toolsListChanged: true };

async function listener() {
  const caller = await device.caller(...GRANT);
  const client = await caller.mcp();
  const heard = [];
  client.setNotificationHandler("notifications/tools/list_changed", (note) => void heard.push(note));
  return { name: caller.name, client, heard, stream: await client.listen(FILTER) };
}

test("a caller hears of its own changes only, and its stream ends with its grant", async () => {
  const [one, other] = [await listener(), await listener()];
  await device.ok("grant", one.name, "--add", "--tools", "file_list");
  await until(() => one.heard.length === 1);
  await device.ok("switch", "off", "file_list");
  await until(() => one.heard.length === 2);
  await device.ok("revoke", other.name);
  expect(await other.stream.closed).toBe("graceful");
  expect([one.heard.length, other.heard.length]).toEqual([2, 1]);
});

test("a key has 16 streams, and one that closes makes room", async () => {
  const { client, stream } = await listener();
  await Promise.all(Array.from({ length: 15 }, () => client.listen(FILTER)));
  await expect(client.listen(FILTER)).rejects.toThrow("Too many streams");
  await listener();
  await stream.close();
  await until(() => client.listen(FILTER).catch(() => false));
});

test("a stream does not hold up a stop", async () => {
  const { stream } = await listener();
  expect(await device.stop()).toBe(0);
  expect(await stream.closed).toBe("graceful");
});
