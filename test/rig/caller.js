import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { expect } from "vitest";
import { atEnd } from "./scratch.js";
import { keyPair, signingFetch } from "./signer.js";

/** A tool's result, with its `text` joined and its `verdict` at hand. */
export const handy = (result) => ({
  ...result,
  text: result.content.map((part) => part.text ?? "").join("\n"),
  verdict: result._meta?.["postern/verdict"],
});

/** A key that calls a device through the official MCP client. */
export class Caller {
  #client;

  constructor(device, name, key = keyPair(), headers = {}) {
    Object.assign(this, { device, name, key, jwk: key.jwk, fetch: signingFetch(key, device, headers) });
  }

  /** The connected client, on the current protocol. */
  async mcp() {
    this.#client ??= (async () => {
      const client = new Client(
        { name: "test", version: "1" },
        { versionNegotiation: { mode: { pin: "2026-07-28" } } },
      );
      await client.connect(new StreamableHTTPClientTransport(new URL("/mcp", this.device.url), { fetch: this.fetch }));
      atEnd(() => client.close());
      return client;
    })().catch((error) => {
      this.#client = undefined;
      throw error;
    });
    return this.#client;
  }

  /** `options` are the SDK's: `signal`, `onprogress`, `timeout`. */
  async call(name, args = {}, options = {}) {
    return handy(
      await (await this.mcp()).request({ method: "tools/call", params: { name, arguments: args } }, options),
    );
  }

  /** The text of a call that must succeed. */
  async ok(name, args, options) {
    const result = await this.call(name, args, options);
    expect(result.isError, result.text).toBeFalsy();
    return result.text;
  }

  async tools() {
    return (await (await this.mcp()).request({ method: "tools/list" })).tools.map(({ name }) => name).sort();
  }

  /** A signed POST of JSON, or of a string as it is. */
  post(route, body, headers = {}, signal = undefined) {
    return this.fetch(this.device.url + route, {
      method: "POST",
      headers: { "content-type": "application/json", ...headers },
      body: typeof body === "string" ? body : JSON.stringify(body),
      signal,
    });
  }
}

export function expectDenied(result, layer, code) {
  expect(result.verdict, result.text).toMatchObject({ decision: "deny", layer, ...(code && { code }) });
  expect(result.isError).toBe(true);
}

/** A call that had begun its work when a refusal ended it. */
export function expectStopped(result, layer, code) {
  expect(result.verdict, result.text).toMatchObject({ decision: "allow", layer, code });
  expect(result).toMatchObject({ isError: true, text: expect.stringMatching(/^It ran, and /) });
}
