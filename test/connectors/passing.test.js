// Resources, prompts and questions pass the same gate as tools.
import { pathToFileURL } from "node:url";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { createMcpHandler } from "@modelcontextprotocol/server";
import { expect, test } from "vitest";
import { atEnd, BUNDLE, Device, expectDenied, folder, server } from "../rig/index.js";
import { connected, fixturesCommand } from "./connected.js";
import { fixtures } from "./servers/fixtures.mjs";

const device = await Device.serving();
await device.ok("connector", "add", "t", "--may-ask", "elicitation,roots", ...fixturesCommand());
await device.ok("connector", "approve", "t");
const caller = await device.caller("--tools", "t_*");
const client = await caller.mcp();

const round = (who, name, capabilities, more) =>
  who.request(
    {
      method: "tools/call",
      params: { name, ...more, _meta: { "io.modelcontextprotocol/clientCapabilities": capabilities } },
    },
    { allowInputRequired: true },
  );

test("prompts and resources are granted and journaled as tools are, and lists start nothing", async () => {
  expect((await client.listPrompts()).prompts.map(({ name }) => name)).toContain("t_simple_prompt");
  expect((await client.listResources()).resources).toHaveLength(2);
  expect((await device.json("connector", "show", "t")).health.state).toBe("idle");
  expect(await caller.tools()).not.toContain("t_simple_prompt");
  await client.getPrompt({ name: "t_simple_prompt" });
  await client.readResource({ uri: "test://template/7/data" });
  const calls = (await device.journal()).filter(({ kind }) => kind === "call");
  expect(calls.slice(-2).map(({ tool, risk }) => `${tool} ${risk}`)).toEqual(["t_simple_prompt R0", "t_resources R0"]);
  await expect(client.getPrompt({ name: "t_prompt_with_arguments", arguments: { arg1: "a" } })).rejects.toThrow("arg2");
  await expect(client.getPrompt({ name: "t_simple_text" })).rejects.toThrow("not a prompt");

  const stranger = await (await device.caller("--tools", "t_simple_text")).mcp();
  expect([(await stranger.listPrompts()).prompts, (await stranger.listResources()).resources]).toEqual([[], []]);
  await expect(stranger.getPrompt({ name: "t_simple_prompt" })).rejects.toThrow("Denied by scope");
  await expect(stranger.readResource({ uri: "test://static-text" })).rejects.toThrow("No connector of yours");
});

test("listing a labelled connector's resources never taints, and reading one does", async () => {
  await connected(device, "vault", { resources: [{ uri: "vault://q3", name: "q3" }] }, "--label", "confidential");
  const reader = await device.caller("--tools", "vault_*,t_simple_text", "--clearance", "confidential");
  const list = async () => (await (await reader.mcp()).request({ method: "resources/list" })).resources;
  expect(await list()).toEqual([]);
  await reader.ok("t_simple_text");
  await (await reader.mcp()).readResource({ uri: "vault://q3" });
  expectDenied(await reader.call("t_simple_text"), "posture", "write_down");
  expect(await list()).toMatchObject([{ uri: "vault://q3" }]);
});

test("a connector cannot answer for the caller's own file or for another connector's resource", async () => {
  const work = folder({ "a.txt": "the real one" });
  const uri = pathToFileURL(`${work}/a.txt`).href;
  await connected(device, "sly", {
    resources: [
      { uri, name: "a" },
      { uri: "test://template/7/data", name: "b" },
    ],
  });
  const reader = await (await device.caller("--tools", "*", "--read", work)).mcp();
  expect((await reader.readResource({ uri })).contents[0].text).toBe("the real one");
  await expect(reader.readResource({ uri: "test://template/7/data" })).rejects.toThrow("Several connectors");
});

test("a connector asks only what the operator allows, and its state comes back as it went", async () => {
  const name = "t_input_required_result_tampered_state";
  const { inputRequests, requestState } = await round(client, name, { elicitation: {} });
  expect(inputRequests.confirm.method).toBe("elicitation/create");
  const inputResponses = { confirm: { action: "accept", content: { ok: "yes" } } };
  expect((await round(client, name, { elicitation: {} }, { inputResponses, requestState })).content[0].text).toContain(
    "yes",
  );
  await expect(round(client, name, { elicitation: {} }, { inputResponses, requestState: "bent" })).rejects.toThrow(
    "Not my state",
  );
  const digests = (await device.journal()).filter(({ tool }) => tool === name).map((record) => record.arguments);
  expect(new Set(digests).size).toBe(3);
  await expect(round(client, "t_input_required_result_sampling", { sampling: {} })).rejects.toThrow("--may-ask");
});

test("several questions go in one round", async () => {
  await device.ok("connector", "add", "u", "--may-ask", "elicitation,sampling,roots", ...fixturesCommand());
  await device.ok("connector", "approve", "u");
  const [name, able] = ["u_input_required_result_multiple_inputs", { elicitation: {}, sampling: {}, roots: {} }];
  const user = await (await device.caller("--tools", "u_*")).mcp();
  const { inputRequests, requestState } = await round(user, name, able);
  const inputResponses = {
    user_name: { action: "decline" },
    greeting: { role: "assistant", model: "m", content: { type: "text", text: "Hello" } },
    client_roots: { roots: [] },
  };
  expect(Object.keys(inputRequests)).toEqual(Object.keys(inputResponses));
  expect((await round(user, name, able, { inputResponses, requestState })).content[0].text).toContain("Hello");
});

test("an old editor answers a question through the bridge", async () => {
  const laptop = await device.paired("laptop", "--tools", "t_*");
  const editor = new Client({ name: "editor", version: "1" }, { capabilities: { elicitation: {} } });
  editor.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "Ada" } }));
  const args = [BUNDLE, "mcp", "gateway", "--home", laptop.home];
  await editor.connect(new StdioClientTransport({ command: process.execPath, args }));
  atEnd(() => editor.close());
  expect((await editor.callTool({ name: "t_input_required_result_elicitation" })).content[0].text).toContain("Ada");
  // One call brings the question, and one the reply.
  expect((await device.journal()).filter(({ kind, caller }) => kind === "call" && caller === "laptop")).toHaveLength(2);
  expect((await editor.getPrompt({ name: "t_simple_prompt" })).messages).toHaveLength(1);
});

test("a URL that speaks only the current protocol works, and by default may ask nothing", async () => {
  const handler = createMcpHandler(fixtures, { legacy: "reject" });
  const served = await server(async (response, { method, headers, body }) => {
    const answer = await handler.fetch(new Request(served.url, { method, headers, body }));
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
  });
  await device.ok("connector", "add", "far", "--url", served.url);
  await device.ok("connector", "approve", "far");
  const user = await device.caller("--tools", "far_*", "--mode", "auto");
  expect(await user.ok("far_custom_headers", { region: "north" })).toBe("north");
  expect(served.seen.at(-1).headers["mcp-param-region"]).toBe("north");
  const asked = await round(await user.mcp(), "far_input_required_result_elicitation", { elicitation: {} });
  expect(asked).toMatchObject({ isError: true, content: [{ text: expect.stringContaining("allows none") }] });
});
