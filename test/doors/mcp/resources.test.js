import { pathToFileURL } from "node:url";
import { Client as OldClient } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { expect, test } from "vitest";
import { atEnd, BUNDLE, Device, folder } from "../../rig/index.js";

const BINARY = Buffer.from([0, 1, 2, 255]);
const work = folder({
  "a #1.txt": "é\r\n",
  "sub/data": BINARY,
  ".env": "TOKEN=1",
  big: "x".repeat(3e6),
  "hr/pay": "9",
});
const device = await Device.serving({ labels: [{ path: `${work}/hr`, level: "confidential" }] });
const GRANT = ["--role", "reader", "--read", work];
const uri = (name) => pathToFileURL(`${work}/${name}`).href;

async function bridged() {
  const { home } = await device.paired("laptop", ...GRANT);
  const client = new OldClient({ name: "editor", version: "1" });
  await client.connect(
    new StdioClientTransport({ command: process.execPath, args: [BUNDLE, "mcp", "gateway", "--home", home] }),
  );
  atEnd(() => client.close());
  return client;
}

test.each([
  ["the current client", async () => (await device.caller(...GRANT)).mcp()],
  ["the old client through the bridge", bridged],
])("%s lists and reads granted files, and no others", async (_, connect) => {
  const client = await connect();
  const read = (address) => client.readResource({ uri: address });
  expect((await client.listResources()).resources.map((one) => one.uri)).toEqual(
    ["a #1.txt", "big", "sub/data"].map(uri),
  );
  expect((await client.listResourceTemplates()).resourceTemplates).toHaveLength(1);
  const { contents, _meta } = await read(uri("a #1.txt"));
  expect(contents).toEqual([{ uri: uri("a #1.txt"), mimeType: "text/plain", text: "é\r\n" }]);
  expect(await device.journal()).toContainEqual(
    expect.objectContaining({ id: _meta["postern/verdict"].id, tool: "file_resource" }),
  );
  expect((await read(uri("sub/data"))).contents[0].blob).toBe(BINARY.toString("base64"));
  await expect(read(uri(".env"))).rejects.toThrow("Denied by scope");
  await expect(read(uri("../x"))).rejects.toThrow("Denied by scope");
  await expect(read(uri("big"))).rejects.toThrow("file_read takes it in parts");
  await expect(read("note:x")).rejects.toThrow("file://");
});

test("resources come only with the file tools", async () => {
  const client = await (await device.caller("--tools", "file_write", "--write", work)).mcp();
  expect((await client.listResources()).resources).toEqual([]);
  await expect(client.readResource({ uri: uri("a #1.txt") })).rejects.toThrow("no tool named file_read");
});

test("listing a labelled resource does not taint, and reading it does", async () => {
  const caller = await device.caller(...GRANT, "--clearance", "confidential");
  const client = await caller.mcp();
  expect((await client.listResources()).resources.find(({ name }) => name === "hr/pay").description).toContain(
    "taints",
  );
  expect(await caller.ok("whoami")).toContain("Posture: clean");
  await client.readResource({ uri: uri("hr/pay") });
  expect(await caller.ok("whoami")).toContain("tainted");
});
