// A light HTTP client for load. Signing and checking are separate steps, so that they can stay out of the timing.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import http from "node:http";

export function newKey() {
  const { privateKey } = crypto.generateKeyPairSync("ed25519");
  const { crv, kty, x } = privateKey.export({ format: "jwk" });
  return { privateKey, jwk: { crv, kty, x, kid: crypto.hash("sha256", JSON.stringify({ crv, kty, x }), "base64url") } };
}

const digestOf = (body) => `sha-256=:${crypto.hash("sha256", body, "base64")}:`;

const baseOf = (values, params) =>
  Buffer.from([...Object.entries(values), ['"@signature-params"', params]].map((line) => line.join(": ")).join("\n"));

/** A client that does not sign. */
export class PlainClient {
  agent = new http.Agent({ keepAlive: true });

  constructor(url) {
    const { hostname, port } = new URL(url);
    Object.assign(this, { url, hostname, port });
  }

  async refresh() {}

  prepare(path, body, headers = {}) {
    return { path, body, headers: { "content-type": "application/json", ...headers } };
  }

  /** Resolves with the whole answer. `onData` sees the text so far. */
  send({ path, body, headers }, onData) {
    const { hostname, port, agent } = this;
    return new Promise((resolve, reject) => {
      const method = body === undefined ? "GET" : "POST";
      const request = http.request({ hostname, port, agent, path, method, headers }, (response) => {
        let text = "";
        response.setEncoding("utf8").on("error", reject);
        response.on("data", (piece) => {
          text += piece;
          onData?.(text);
        });
        response.on("end", () => resolve({ status: response.statusCode, headers: response.headers, text }));
      });
      request.on("error", reject).end(body);
    });
  }

  check(_request, { status, text }) {
    assert.ok(status < 300, `${status}: ${text}`);
  }

  /** One checked exchange. */
  async post(path, body, headers) {
    await this.refresh();
    const request = this.prepare(path, body, headers);
    const answer = await this.send(request);
    this.check(request, answer);
    return answer;
  }
}

export class SignedClient extends PlainClient {
  constructor(url, key, deviceJwk) {
    super(url);
    Object.assign(this, {
      key,
      audience: deviceJwk.kid,
      deviceKey: crypto.createPublicKey({ key: deviceJwk, format: "jwk" }),
    });
  }

  /** Learns the epoch. What is prepared after this stays fresh for a minute. */
  async refresh() {
    this.epoch = (await this.send({ path: "/healthz" })).headers["postern-epoch"];
  }

  prepare(path, body, headers) {
    const request = super.prepare(path, body, headers);
    const own = { "content-digest": digestOf(body), "postern-audience": this.audience, "postern-epoch": this.epoch };
    const covered = Object.entries({ "@method": "POST", "@path": path, "@query": "?", ...own });
    const values = Object.fromEntries(covered.map(([name, value]) => [`"${name}"`, value]));
    const nonce = crypto.randomBytes(16).toString("base64url");
    const params = `(${Object.keys(values).join(" ")});created=${Math.floor(Date.now() / 1000)};nonce="${nonce}";keyid="${this.key.jwk.kid}";tag="postern-1"`;
    const signature = crypto.sign(null, baseOf(values, params), this.key.privateKey).toString("base64");
    Object.assign(request.headers, own, {
      "signature-input": `postern=${params}`,
      signature: `postern=:${signature}:`,
    });
    return request;
  }

  check(request, answer) {
    super.check(request, answer);
    const { status, headers, text } = answer;
    const params = headers["signature-input"].slice("postern=".length);
    const covered = (item) =>
      item === '"@status"' ? status : (item.endsWith(";req") ? request.headers : headers)[item.split('"')[1]];
    const values = Object.fromEntries(
      /\((.*?)\)/
        .exec(params)[1]
        .split(" ")
        .map((item) => [item, covered(item)]),
    );
    assert.ok(
      crypto.verify(
        null,
        baseOf(values, params),
        this.deviceKey,
        Buffer.from(headers.signature.split(":")[1], "base64"),
      ),
    );
    if (!headers["content-type"]?.includes("event-stream")) assert.equal(headers["content-digest"], digestOf(text));
  }
}
