// llama-server compiles a request's tools into a grammar, and refuses the whole request if one does not compile.
import { expect, test } from "vitest";
import { withRulesInWords } from "../../src/gate/plain-schema.ts";
import { ROLES } from "../../src/trust/grant.ts";
import { atEnd, Device, folder } from "../rig/index.js";
import { llamaServer } from "./server.js";

const llama = await llamaServer(folder());
atEnd(llama.stop);
const device = await Device.serving({ models: { local: { url: llama.url } } });
const ALL = ["--write", folder(), "--hosts", "example.com", "--models", "local", "--peers", "*", "--units", "app"];

async function offer(listed) {
  const tools = listed.map(({ name, inputSchema }) => ({
    type: "function",
    function: { name, description: "", parameters: inputSchema },
  }));
  const body = JSON.stringify({ messages: [{ role: "user", content: "Hello." }], tools, max_tokens: 1 });
  const response = await fetch(`${llama.url}/chat/completions`, { method: "POST", body });
  return (await response.json()).error?.message;
}

test.each([...Object.keys(ROLES).map((role) => ["--role", role]), ["--tools", "*"]])(
  "the list of %s %s is accepted",
  async (...flags) => {
    const client = await (await device.caller(...flags, ...ALL)).mcp();
    expect(await offer((await client.request({ method: "tools/list" })).tools)).toBeUndefined();
  },
);

test("a connector's schema that is refused as it stands is accepted as it is advertised", async () => {
  const rules = [{ pattern: "^\\p{L}+$" }, { pattern: "^(?!-).*$" }, { pattern: "^a" }, { maxLength: 100_000 }];
  const properties = Object.fromEntries(rules.map((rule, index) => [`p${index}`, { type: "string", ...rule }]));
  const full = { type: "object", properties };
  expect(await offer([{ name: "odd", inputSchema: full }])).toMatch(/grammar|schema|pattern/i);
  expect(await offer([{ name: "odd", inputSchema: withRulesInWords(full) }])).toBeUndefined();
});
