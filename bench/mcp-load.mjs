import assert from "node:assert/strict";
import fs from "node:fs";
import { millisecondsOf } from "./measure.mjs";
import { folder } from "./servers.mjs";

export const [OLD, NEW] = ["2025-11-25", "2026-07-28"];
const INFO = { name: "bench", version: "1" };

/** A folder with a 1 KiB file, and what a right answer holds of it. */
export function smallFile(work = folder()) {
  fs.writeFileSync(
    `${work}/small.txt`,
    `${"A line of plain text, with sixty-three characters before it end\n".repeat(15)}${"the last line ".padEnd(63, ".")}\n`,
  );
  return { work, args: { path: `${work}/small.txt` }, expected: "the last line" };
}

/** Calls one tool over MCP, again and again. */
export class Load {
  #id = 0;

  constructor(server, revision, tool, args, expected) {
    Object.assign(this, { client: server.client(), revision, tool, args, expected });
    this.headers = { accept: "application/json, text/event-stream", "mcp-protocol-version": revision };
  }

  async open() {
    if (this.revision === NEW) return this;
    const params = { protocolVersion: OLD, capabilities: {}, clientInfo: INFO };
    const { headers } = await this.client.post(
      "/mcp",
      JSON.stringify({ jsonrpc: "2.0", id: 0, method: "initialize", params }),
      this.headers,
    );
    this.headers["mcp-session-id"] = headers["mcp-session-id"];
    await this.client.post(
      "/mcp",
      JSON.stringify({ jsonrpc: "2.0", method: "notifications/initialized" }),
      this.headers,
    );
    return this;
  }

  #request() {
    const modern = this.revision === NEW;
    const envelope = Object.entries({ protocolVersion: NEW, clientCapabilities: {}, clientInfo: INFO });
    const _meta = modern
      ? Object.fromEntries(envelope.map(([name, value]) => [`io.modelcontextprotocol/${name}`, value]))
      : undefined;
    const body = {
      jsonrpc: "2.0",
      id: ++this.#id,
      method: "tools/call",
      params: { name: this.tool, arguments: this.args, _meta },
    };
    return this.client.prepare("/mcp", JSON.stringify(body), {
      ...this.headers,
      ...(modern && { "mcp-method": "tools/call", "mcp-name": this.tool }),
    });
  }

  /** The milliseconds that these calls take. The client signs before that time, and checks every answer after it. */
  async time(count, atOnce = 1) {
    await this.client.refresh();
    const [requests, answers] = [Array.from({ length: count }, () => this.#request()), []];
    let next = 0;
    const lane = async () => {
      for (let index = next++; index < count; index = next++) answers[index] = await this.client.send(requests[index]);
    };
    const ms = await millisecondsOf(() => Promise.all(Array.from({ length: atOnce }, lane)));
    for (const [index, answer] of answers.entries()) {
      this.client.check(requests[index], answer);
      assert.ok(answer.text.includes(this.expected) && !answer.text.includes('"isError":true'), answer.text);
    }
    return ms;
  }

  async rate(count, atOnce) {
    return (1000 * count) / (await this.time(count, atOnce));
  }

  async warm(count) {
    for (let left = count; left > 0; left -= 5000) await this.time(Math.min(left, 5000), 16);
    return this;
  }
}

/** The milliseconds from starting a server to its first right answer. It is stopped again. */
export async function timeToAnswer(server, tool, { args, expected }) {
  const ms = await millisecondsOf(async () =>
    (await new Load(await server.start(), OLD, tool, args, expected).open()).time(1),
  );
  await server.stop();
  return ms;
}
