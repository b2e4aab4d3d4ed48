import crypto from "node:crypto";
import fs from "node:fs";
import { SignedClient } from "../signed-client.mjs";

export function keyIn(file) {
  const privateKey = crypto.createPrivateKey(fs.readFileSync(file));
  const { crv, kty, x } = privateKey.export({ format: "jwk" });
  return { privateKey, jwk: { crv, kty, x, kid: crypto.hash("sha256", JSON.stringify({ crv, kty, x }), "base64url") } };
}

let ids = 0;
const rpc = (method, params) => JSON.stringify({ jsonrpc: "2.0", id: ++ids, method, params });
export const toolCall = (name, args = {}) => rpc("tools/call", { name, arguments: args });

/** A pinned key that follows its device through restarts. */
export class Caller {
  #client;

  constructor(device, name, key) {
    Object.assign(this, { device, name, key });
  }

  get client() {
    const { url, jwk } = this.device;
    if (this.#client?.url !== url) this.#client = new SignedClient(url, this.key, jwk);
    return this.#client;
  }

  async post(route, body, headers, onData) {
    const { client } = this;
    client.epoch ??= "none";
    for (let again = false; ; again = true) {
      const request = client.prepare(route, body, headers);
      const answer = await client.send(request, onData);
      client.epoch = answer.headers["postern-epoch"];
      if (answer.status === 200) client.check(request, answer);
      if (again || answer.status !== 401 || !answer.text.includes("epoch_stale")) return answer;
    }
  }

  /** `ok` if the tool ran and succeeded. `code` is that of a denial or a refusal. */
  async call(tool, args) {
    const { text } = await this.post("/mcp", toolCall(tool, args));
    const { result, code } = JSON.parse(text);
    if (!result) return { ok: false, code, text };
    const verdict = result._meta["postern/verdict"];
    return { ...verdict, ok: !result.isError, text: result.content.map((part) => part.text).join("\n") };
  }

  /** As `call`, but it throws unless the tool succeeded. */
  async ok(tool, args) {
    const result = await this.call(tool, args);
    if (!result.ok) throw new Error(`${tool}: ${result.text}`);
    return result;
  }

  async a2a(method, params) {
    return JSON.parse((await this.post("/a2a", rpc(method, params), { "a2a-version": "1.0" })).text);
  }

  /** The task, or the error. */
  async send(tool, args, returnImmediately = false) {
    const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ data: { tool, arguments: args } }] };
    const answer = await this.a2a("SendMessage", { message, configuration: { returnImmediately } });
    return answer.result?.task ?? answer;
  }

  async chat(model, onData) {
    const query = { model, stream: true, messages: [{ role: "user", content: "Count." }] };
    return this.post("/v1/chat/completions", JSON.stringify(query), {}, onData);
  }
}
