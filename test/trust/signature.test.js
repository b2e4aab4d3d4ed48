import fc from "fast-check";
import { expect, test } from "vitest";
import { seededIdentity } from "../../src/trust/keys.ts";
import { claimOf, signRequest, signResponse } from "../../src/trust/signature.ts";
import { damaged, holds, unlessRefused } from "../fuzz/fuzz.js";

const signer = seededIdentity(Buffer.from("a"), "test");
const headers = () => ({ "postern-audience": signer.jwk.kid, "postern-epoch": "epoch", "postern-label": "secret" });
const request = { method: "POST", url: new URL("http://localhost/mcp?a=1"), headers: headers() };
const [answer, stream] = [1, 2].map(() => ({ status: 200, request, headers: headers() }));
signRequest(signer, request, Buffer.from("{}"), "nonce");
signResponse(signer, answer, Buffer.from("{}"));
signResponse(signer, stream, undefined);

const of = (characters, minLength, maxLength) =>
  fc.string({ unit: fc.constantFrom(...characters), minLength, maxLength, size: "max" });
const or = (usual, ...odd) => fc.oneof({ weight: 4, arbitrary: usual }, ...odd);
const word = or(of("aZ0_-", 1, 4), of('a "\\;,\u00e9', 0, 3));
const param = (name, value) =>
  or(
    value.map((text) => `;${name}=${text}`),
    fc.constant(""),
  );

/** Parameters and signatures at the edges of what `sign` writes, on both sides. */
const params = fc
  .tuple(
    param("created", or(of("129", 1, 16), of("0-.1", 0, 4))),
    ...["nonce", "keyid"].map((name) =>
      param(
        name,
        word.map((text) => `"${text}"`),
      ),
    ),
    param("tag", or(fc.constant('"postern-1"'), fc.constantFrom('"postern-2"', "postern-1"))),
    or(fc.constant(""), fc.constantFrom(';keyid="b"', ';alg="rsa"', ", postern=()")),
  )
  .map((parts) => parts.join(""));
const signatures = fc
  .tuple(of("Az9+/", 85, 85), or(fc.constantFrom("A==", "w=="), of("ABw=-", 0, 4)))
  .map(([start, end]) => `postern=:${start}${end}:`);

test.each([
  ["request", request, false],
  ["whole answer", answer, false],
  ["stream", stream, true],
])("an odd signature of a %s is refused, or reads the same after a leading space", (_, head, streamed) => {
  const { "signature-input": input, signature } = head.headers;
  const claimWith = (changed) =>
    unlessRefused(() => claimOf({ ...head, headers: { ...head.headers, ...changed } }, streamed));
  const components = input.slice(0, input.indexOf(")") + 1);
  const changes = fc.oneof(
    fc.record({ "signature-input": params.map((text) => components + text), signature: signatures }),
    fc.record({ "signature-input": damaged(input) }),
    fc.record({ signature: damaged(signature) }),
    fc.record({ "postern-uncovered": word }),
  );
  let accepted = 0;
  const property = fc.property(changes, (changed) => {
    const claim = claimWith(changed);
    if (claim) accepted++;
    expect(claim).toEqual(claimWith({ ...changed, signature: ` ${changed.signature ?? signature}` }));
  });
  holds(property, 5);
  expect(accepted).toBeGreaterThan(50);
});
