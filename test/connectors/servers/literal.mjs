// An MCP server that writes its answers as bytes, so that they can hold what JSON.stringify never would.
import { createInterface } from "node:readline";

const text = (said) => `{"content":[{"type":"text","text":${JSON.stringify(said)}}]}`;
const SCHEMA = `{"type":"object","properties":{"id":{"type":"integer","maximum":9223372036854775807,"default":1234567890123456789},"x":{"maximum":1e999}}}`;

const RESULTS = {
  echo: (line) => text(line),
  id: () => '{"content":[],"structuredContent":{"id":1234567890123456789}}',
  floats: () => '{"content":[],"structuredContent":{"x":[0.1,0.30000000000000004,1e-7]}}',
  latin: () => Buffer.from(text("café"), "latin1"),
  wide: () => `{"content":[],"structuredContent":{"rows":[${Array(600_000).fill("{}")}]}}`,
  deep: () => `{"content":[],"structuredContent":${"[".repeat(100_000)}${"]".repeat(100_000)}}`,
  characters: () => text("表😀".repeat(50_000)),
};

export function answer(line) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return undefined;
  const tools = Object.keys(RESULTS).map((name) => `{"name":"${name}","inputSchema":${SCHEMA}}`);
  const result = {
    initialize: () =>
      '{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"literal","version":"1"}}',
    "tools/list": () => `{"tools":[${tools}]}`,
    "tools/call": () => RESULTS[params.name](line),
  }[method]?.();
  const member = result ? ['"result":', result] : ['"error":{"code":-32601,"message":"Method not found"}'];
  return Buffer.concat(
    [`{"jsonrpc":"2.0","id":${JSON.stringify(id)},`, ...member, "}\n"].map((part) => Buffer.from(part)),
  );
}

if (process.argv[1]?.endsWith("literal.mjs"))
  for await (const line of createInterface(process.stdin)) process.stdout.write(answer(line) ?? "");
