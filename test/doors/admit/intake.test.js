// What a request may cost, and that its numbers and characters arrive as they were sent or not at all.
import fs from "node:fs";
import readline from "node:readline";
import { describe, expect, test } from "vitest";
import { Device, expectDenied, folder, server, until } from "../../rig/index.js";

const BIG = "1234567890123456789";
const work = folder({ "notes.txt": "a note\n" });
const held = [];
const model = await server((response) => held.push(response));
const device = await Device.serving({ models: { m: { url: model.url } } });
const GRANT = ["--role", "coder", "--write", work, "--models", "m"];
const [caller, other, laptop] = [
  await device.caller(...GRANT),
  await device.caller(...GRANT),
  await device.paired("laptop", ...GRANT),
];

const HEADERS = { accept: "application/json, text/event-stream", "a2a-version": "1.0" };
const post = async (route, body) => {
  const headers = { ...HEADERS, "content-type": "application/json" };
  return (await caller.fetch(device.url + route, { method: "POST", headers, body })).text();
};
const list = (item, count) => `[${Array(count).fill(item)}]`;
const mcp = (name, args, id = 1) =>
  `{"jsonrpc":"2.0","id":${id},"method":"tools/call","params":{"name":"${name}","arguments":${args}}}`;
const a2a = (name, args) =>
  `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{"message":{"messageId":"${crypto.randomUUID()}","role":"ROLE_USER","parts":[{"data":{"tool":"${name}","arguments":${args}}}]}}}`;

describe.each(["/mcp", "/a2a", "/v1/chat/completions", "/bytes"])("%s", (route) => {
  test("refuses 6 MB of brackets, and four 8 MB lists of objects at once", { tags: "slow" }, async () => {
    expect(await post(route, "[".repeat(6_000_000))).toContain("nested past 64 levels");
    const body = list("{}", 2_700_000);
    for (const answer of await Promise.all([1, 2, 3, 4].map(() => post(route, body))))
      expect(answer).toContain("over 200000 values");
  });

  test("refuses JSON that is not UTF-8", async () => {
    expect(await post(route, Buffer.from('{"name":"café"}', "latin1"))).toContain("not valid UTF-8");
  });
});

test("parsed values count in a key's share while their call runs", { tags: "slow" }, async () => {
  const body = `{"messages":[{}],"padding":${list("{}", 190_000)}}`;
  const running = [1, 2].map(() => post("/v1/chat/completions", body));
  await until(() => held.length === 2);
  const third = await caller.post("/v1/chat/completions", body);
  expect([third.status, (await third.json()).code]).toEqual([429, "too_many_at_once"]);
  await other.ok("whoami");
  for (const response of held) response.end('{"choices":[]}');
  await Promise.all(running);
});

test("a long list of messages and a long URI are refused by their length", async () => {
  expect(await post("/v1/chat/completions", `{"messages":${list("1", 10_001)}}`)).toMatch(/messages: Too big[^;]*$/);
  const read = { jsonrpc: "2.0", id: 1, method: "resources/read", params: { uri: `file:///${"a/".repeat(40_000)}` } };
  expect(await post("/mcp", JSON.stringify(read))).toContain("A URI has at most");
});

test.each(["<<A ", "<<A \\\n", "$(", '"$(', "<(", "$(#\n"])(
  "90 KB of %s is refused, and nothing is run",
  async (piece) => {
    const result = await caller.call("shell_exec", { command: piece.repeat(90_000 / piece.length) });
    expectDenied(result, "scope", "arguments_invalid");
    expect(result.text).toContain("too complex to check");
  },
);

test("a here-document of 90 KB still runs", async () => {
  const command = `wc -l <<'END'\n${"std::cout << $(a) << b;\n".repeat(3700)}END`;
  expect(await caller.ok("shell_exec", { command })).toContain("3700");
});

/** Its quoted brackets hide the nesting from the count that comes before parsing. */
const SLOW_TO_PARSE = "$(')' ".repeat(600);

test("a line that is slow to parse is still scored, and runs", { tags: "slow" }, async () => {
  expect(await caller.ok("shell_exec", { command: `echo ran; exit\n${SLOW_TO_PARSE}` })).toContain("ran");
  const risky = await caller.call("shell_exec", { command: `rm -r gone\n${SLOW_TO_PARSE}` });
  expect(risky.verdict).toMatchObject({ decision: "ask", risk: "R2" });
});

test("another caller is served in the middle of one key's slow lines", { tags: "slow" }, async () => {
  await other.ok("whoami");
  let answered = 0;
  const flood = Array.from({ length: 8 }, () =>
    caller.call("shell_exec", { command: SLOW_TO_PARSE }).then(() => answered++),
  );
  await Promise.race(flood);
  await other.ok("whoami");
  expect(answered).toBeLessThan(6);
  await Promise.all(flood);
});

describe.each([
  ["/mcp", mcp],
  ["/a2a", a2a],
])("a call through %s", (route, message) => {
  test("is refused if a number would be rounded, also inside tool_call", async () => {
    const args = `{"command":"touch ran","timeout_s":${BIG}}`;
    for (const body of [message("shell_exec", args), message("tool_call", `{"tool":"shell_exec","arguments":${args}}`)])
      expect(await post(route, body)).toContain(`${BIG} cannot be passed on without rounding`);
    expect(fs.existsSync(`${work}/ran`)).toBe(false);
  });

  test("is refused if it has half of a character", async () => {
    expect(await post(route, message("shell_exec", '{"command":"echo \\ud83d > half"}'))).toContain("lone surrogate");
    expect(fs.existsSync(`${work}/half`)).toBe(false);
    await post(route, message("file_write", '{"path":"whole","content":"\\ud83d\\ude00"}'));
    expect(fs.readFileSync(`${work}/whole`, "utf8")).toBe("😀");
  });
});

test("call and send refuse a number that would be rounded", async () => {
  for (const start of [
    ["call", "gateway"],
    ["send", "gateway", "--tool"],
  ]) {
    const { code, stderr } = await laptop.run([...start, "shell_exec", `{"command":"true","timeout_s":${BIG}}`]);
    expect([code, stderr]).toEqual([2, expect.stringContaining("without rounding")]);
  }
});

test("the bridge refuses the same, each under its request's id, and goes on", async () => {
  const bridge = laptop.spawn(["mcp", "gateway"]);
  const answers = new Map();
  readline.createInterface(bridge.stdout).on("line", (line) => answers.set(JSON.parse(line).id, line));
  const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "editor", version: "1" } };
  const lines = [
    JSON.stringify({ jsonrpc: "2.0", id: 0, method: "initialize", params }),
    mcp("shell_exec", `{"command":"true","timeout_s":${BIG}}`, 1),
    mcp("file_read", list("{}", 300_000), 2),
    mcp("file_write", '{"path":"latin","content":"café"}', 3),
    mcp("file_read", '{"path":"notes.txt"}', 4),
  ];
  bridge.stdin.write(`${lines.join("\n")}\n`, "latin1");
  await until(() => [1, 2, 3, 4].every((id) => answers.has(id)));
  for (const [index, said] of [
    "without rounding",
    "not sent. The JSON has over",
    "not valid UTF-8",
    "a note",
  ].entries())
    expect(answers.get(index + 1)).toContain(said);
});
