// The caller's side of the signature profile, on an RFC 9421 library that the product does not use.
import crypto from "node:crypto";
import { createSigner, createVerifier, httpbis } from "http-message-signatures";

export const COVERED = ["@method", "@path", "@query", "content-digest", "postern-audience", "postern-epoch"];

export const digestOf = (body) => `sha-256=:${crypto.hash("sha256", body, "base64")}:`;

export function keyPair(privateKey = crypto.generateKeyPairSync("ed25519").privateKey) {
  const { crv, kty, x } = privateKey.export({ format: "jwk" });
  return { privateKey, jwk: { kty, crv, x, kid: crypto.hash("sha256", JSON.stringify({ crv, kty, x }), "base64url") } };
}

/** `{method, url, headers, body}` with a signature. Options beyond `audience` and `epoch` bend it for a test. */
export async function signed(
  key,
  message,
  { audience, epoch, cover, nonce = crypto.randomUUID(), created, tag = "postern-1" },
) {
  const { method = "POST", url, body = "" } = message;
  const headers = {
    ...message.headers,
    "content-digest": digestOf(body),
    "postern-audience": audience,
    "postern-epoch": epoch,
  };
  const result = await httpbis.signMessage(
    {
      key: createSigner(key.privateKey, "ed25519", key.jwk.kid),
      name: "postern",
      fields: cover ?? [
        ...new Set([...COVERED, ...Object.keys(headers).filter((name) => name.startsWith("postern-"))]),
      ],
      params: ["created", "nonce", "keyid", "tag"],
      paramValues: { nonce, tag, created },
    },
    { method, url: String(url), headers },
  );
  return {
    ...result,
    headers: Object.fromEntries(new Headers(result.headers)),
    body: body.length > 0 ? body : undefined,
  };
}

/** Whether `jwk` signed this request, or this response to `request`, no later than `now`. */
export function verified(jwk, message, request, now = Date.now()) {
  const verify = createVerifier(crypto.createPublicKey({ key: jwk, format: "jwk" }), "ed25519");
  const plain = { ...message, status: message.status, headers: Object.fromEntries(new Headers(message.headers)) };
  if (!request) delete plain.status;
  return httpbis.verifyMessage(
    { keyLookup: async () => ({ verify }), requiredFields: request ? ["@status"] : COVERED, notAfter: new Date(now) },
    plain,
    request,
  );
}

/** A `fetch` that signs as `key` to `device`, and throws on an answer that is unsigned, unless it is a 401. */
export const signingFetch =
  (key, device, extraHeaders = {}) =>
  async (input, init) => {
    const given = new Request(input, init);
    const headers = { ...Object.fromEntries(given.headers), ...extraHeaders };
    const message = { method: given.method, url: given.url, headers, body: Buffer.from(await given.arrayBuffer()) };
    const nonce = crypto.randomUUID();
    for (let again = false; ; again = true) {
      const request = await signed(key, message, { audience: device.jwk.kid, epoch: device.epoch ?? "none", nonce });
      const response = await fetch(request.url, { ...request, signal: init?.signal });
      device.epoch = response.headers.get("postern-epoch") ?? device.epoch;
      if (response.status !== 401) {
        if (!(await verified(device.jwk, response, request, device.clock?.now())))
          throw new Error(`An unsigned ${response.status}: ${await response.text()}`);
        return response;
      }
      if (again || (await response.clone().json()).code !== "epoch_stale") return response;
    }
  };
