import fs from "node:fs";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { expect, test } from "vitest";
import { added, api, documentFile } from "../connectors/rest/api.js";
import { atEnd, BUNDLE, Device, folder, until } from "../rig/index.js";

const logs = folder({ app: "started\n", hr: "", other: "" });
const streams = Object.fromEntries(["app", "hr", "other"].map((name) => [name, { file: `${logs}/${name}` }]));
streams.hr.level = "confidential";
const device = await Device.serving({ streams });
await device.caller("--role", "reader", "--streams", "*");
const GRANT = ["--role", "reader", "--streams", "app,hr"];

function updatesTo(client) {
  const heard = new Set();
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => void heard.add(params.uri));
  return heard;
}

/** Writes to all the logs, `app` last, until an update has come. */
const writeUntil = (heard) =>
  until(() => {
    for (const name of ["hr", "other", "app"]) fs.appendFileSync(`${logs}/${name}`, "more\n");
    return heard.delete("stream://app");
  });

test("a caller lists, reads and hears of only the streams that it may read", async () => {
  const client = await (await device.caller(...GRANT)).mcp();
  expect((await client.listResources()).resources.map(({ uri }) => uri)).toEqual(["stream://app"]);
  expect((await client.readResource({ uri: "stream://app" })).contents[0].text).toContain("started");
  await expect(client.readResource({ uri: "stream://hr" })).rejects.toThrow("labelled confidential");
  await expect(client.readResource({ uri: "stream://other" })).rejects.toThrow("not one of your streams");
  const heard = updatesTo(client);
  await client.listen({ resourceSubscriptions: ["stream://hr", "stream://other", "stream://app"] });
  await writeUntil(heard);
  await writeUntil(heard);
  expect([...heard].filter((uri) => uri !== "stream://app")).toEqual([]);
  await expect(client.listen({ resourceSubscriptions: Array(257).fill("stream://app") })).rejects.toThrow(
    "at most 256",
  );
});

test.each(["legacy", "modern"])(
  "a %s editor hears of updates through the bridge, also after a restart",
  async (era) => {
    const laptop = await device.paired(era, ...GRANT);
    const versionNegotiation = { mode: era === "modern" ? { pin: "2026-07-28" } : "legacy" };
    const client = new Client({ name: "editor", version: "1" }, { versionNegotiation });
    const args = [BUNDLE, "--home", laptop.home, "mcp", "gateway"];
    await client.connect(new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }));
    atEnd(() => client.close());
    const heard = updatesTo(client);
    if (era === "modern") await client.listen({ resourceSubscriptions: ["stream://app"] });
    else await client.subscribeResource({ uri: "stream://app" });
    await writeUntil(heard);
    await device.stop();
    await device.serve();
    heard.clear();
    await writeUntil(heard);
    expect((await client.readResource({ uri: "stream://app" })).contents[0].text).toContain("more");
  },
);

test("a connector that was already named stream keeps its tools, and no new one takes that name", async () => {
  const [old, { url, seen }] = [await Device.create(), await api()];
  const document = documentFile({ paths: { "/read": { get: { operationId: "read" } } } });
  const flags = ["--openapi", document, "--url", url, "--operations", "read"];
  expect((await old.run(["connector", "add", "stream", ...flags])).stderr).toContain("reserved");
  await added(old, "early", ...flags);
  const file = (name) => `${old.home}/config/connectors/${name}.json`;
  fs.writeFileSync(file("stream"), fs.readFileSync(file("early"), "utf8").replaceAll("early", "stream"));
  fs.rmSync(file("early"));
  await old.serve();
  await (await old.caller("--tools", "stream_*")).ok("stream_read");
  expect(seen.at(-1).url).toBe("/read");
});
