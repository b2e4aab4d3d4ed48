import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";
import { expect, test, vi } from "vitest";
import { Device, folder } from "../../rig/index.js";

const work = folder();
const device = await Device.serving({ name: "Café", models: { inhouse: { url: "http://127.0.0.1:9/v1" } } });
const caller = await device.caller("--role", "coder", "--write", work);
const get = async (route) => (await fetch(device.url + route)).text();

test("the card verifies in the official SDK under the published key, and not once it is changed", async () => {
  const { keys } = JSON.parse(await get("/.well-known/jwks.json"));
  expect(keys).toEqual([device.jwk]);
  const verify = verifyAgentCardSignature(async (kid) => keys.find((key) => key.kid === kid));
  const card = await new DefaultAgentCardResolver().resolve(device.url);
  expect(card.name).toBe("Café");
  await verify(card);
  vi.spyOn(console, "debug").mockImplementation(() => {});
  await expect(verify({ ...card, name: "Cafe" })).rejects.toThrow("No valid signatures");
});

test("a stranger learns where MCP is and how to be let in, and nothing private", async () => {
  const card = await get("/.well-known/agent-card.json");
  expect(JSON.parse(card).capabilities.extensions).toMatchObject([
    { uri: "urn:postern:1", params: { mcp: `${device.url}/mcp`, tag: "postern-1" } },
  ]);
  for (const text of [card, await get("/")]) {
    expect(text).toContain("postern id");
    for (const secret of [work, device.home, caller.name, "inhouse"]) expect(text).not.toContain(secret);
  }
});

test("the card advertises publicUrl", async () => {
  device.configure({ publicUrl: "https://gateway.example.com/" });
  expect(JSON.parse(await get("/.well-known/agent-card.json")).supportedInterfaces[0].url).toBe(
    "https://gateway.example.com/a2a",
  );
});

test.each(["agent-card.json", "agent.json"])("%s may be cached, and its ETag follows its content", async (name) => {
  const url = `${device.url}/.well-known/${name}`;
  const { headers } = await fetch(url);
  expect(headers.get("cache-control")).toBe("max-age=300");
  const again = () => fetch(url, { headers: { "if-none-match": headers.get("etag") } });
  expect((await again()).status).toBe(304);
  device.configure({ name });
  expect((await again()).status).toBe(200);
  expect((await caller.fetch(url)).headers.has("signature")).toBe(true);
});
