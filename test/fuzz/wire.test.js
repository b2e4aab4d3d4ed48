// What another device or a stranger sends.
import fc from "fast-check";
import { expect, test } from "vitest";
import {
  decodeInvitation,
  encodeInvitation,
  invitationKey,
  isValidJoin,
  joinSchema,
  signJoin,
} from "../../src/protocol/invitation.ts";
import { parseJson } from "../../src/protocol/json.ts";
import { labelField, markingOf, traceField, traceOf } from "../../src/protocol/propagation.ts";
import { keysAfter, signSuccession, successionsSchema } from "../../src/protocol/succession.ts";
import { checkedJwk, seededIdentity } from "../../src/trust/keys.ts";
import { LEVELS } from "../../src/trust/labels/labels.ts";
import { claimOf, signRequest, verifyClaim, verifyDigest } from "../../src/trust/signature.ts";
import { decodeChain, encodeChain, extendChain, verifyChain } from "../../src/trust/subgrant.ts";
import { damaged, holds, reshaped, unlessRefused } from "./fuzz.js";

const [device, pinned, holder, last] = ["a", "b", "c", "d"].map((name) => seededIdentity(Buffer.from(name), "fuzz"));
const SECRET = "s".repeat(22);

test("a damaged header is refused, or leaves what was signed as it was", () => {
  const headers = { "postern-audience": device.jwk.kid, "postern-epoch": "epoch", "postern-label": "secret" };
  const [head, body] = [{ method: "POST", url: new URL("http://localhost/mcp?a=1"), headers }, Buffer.from("{}")];
  signRequest(pinned, head, body, "nonce");
  const accepted = (change) =>
    unlessRefused(() => {
      const changed = { ...head, headers: { ...headers, ...change } };
      const claim = claimOf(changed);
      verifyClaim(claim, pinned.privateKey);
      verifyDigest(changed.headers, body);
      return claim;
    });
  const claim = accepted({});
  expect(claim.nonce).toBe("nonce");
  for (const [name, value] of Object.entries(headers)) {
    holds(fc.property(damaged(value), (text) => void expect(accepted({ [name]: text }) ?? claim).toEqual(claim)));
  }
  const { "content-digest": digest } = headers;
  const isFor = (text) => unlessRefused(() => verifyDigest({ "content-digest": text }, Buffer.from("other")) ?? true);
  holds(fc.property(damaged(digest, `sha-512=:AA==:, ${digest}`), (text) => !isFor(text)));
});

test("a label or a trace arrives as it was sent, and a damaged one is refused or well-formed", () => {
  const label = fc.record({
    level: fc.constantFrom(...LEVELS),
    compartments: fc.array(fc.string({ unit: "binary", minLength: 1 })),
  });
  const arrived = (marking) => markingOf(labelField(marking)["postern-label"]);
  holds(
    fc.property(
      label,
      fc.boolean(),
      (label, untrusted) => void expect(arrived({ label, untrusted })).toEqual({ label, untrusted }),
    ),
  );
  holds(
    fc.property(damaged('confidential;compartments="hr caf%C3%A9";untrusted', "public"), (text) => {
      const marking = unlessRefused(() => markingOf(text));
      if (marking) expect(arrived(marking)).toEqual(marking);
    }),
  );
  holds(
    fc.property(damaged('"5f3a9c01be72";hops=1'), (text) => {
      const trace = unlessRefused(() => traceOf(text));
      if (trace) expect(traceOf(traceField(trace)["postern-trace"])).toEqual(trace);
    }),
  );
});

test("no change to a sub-grant chain gives other powers or another key", () => {
  const first = extendChain(pinned, device.jwk.kid, undefined, holder.jwk, { tools: ["file_*"], read: ["/srv/app"] });
  const chain = extendChain(holder, device.jwk.kid, first, last.jwk, { mode: "plan", hosts: ["a.test"], expires: 5 });
  const accepted = (text) =>
    unlessRefused(() => {
      const found = decodeChain(text);
      return [verifyChain(found, pinned.jwk, [device.jwk]), found.root, found.links.map(({ powers }) => powers)];
    });
  const good = accepted(encodeChain(chain));
  expect(good[0]).toEqual([holder.jwk, last.jwk]);
  const texts = fc.oneof(damaged(encodeChain(chain)), reshaped(chain).map(encodeChain));
  holds(fc.property(texts, (text) => void expect(accepted(text) ?? good).toEqual(good)));
});

test("a damaged invitation is refused or read as it was made", () => {
  const invitation = { name: "Café", key: device.jwk.x, secret: SECRET, url: "https://127.0.0.1:7717", tls: "pinned" };
  const read = (text) => unlessRefused(() => decodeInvitation(text));
  expect(read(encodeInvitation(invitation))).toEqual(invitation);
  holds(
    fc.property(
      damaged(encodeInvitation(invitation)),
      (text) => void expect(read(text) ?? invitation).toEqual(invitation),
    ),
  );
  holds(fc.property(reshaped(invitation), (value) => (read(encodeInvitation(value))?.key.length ?? 43) === 43));
});

test("no change to a join, a succession or a key is accepted", () => {
  const changed = (sample) => fc.oneof(reshaped(sample).map(JSON.stringify), damaged(JSON.stringify(sample)));
  const parsed = (schema, text) => schema.safeParse(unlessRefused(() => parseJson(text))).data;
  const [join, { jwk }] = [signJoin(pinned, SECRET), invitationKey(SECRET)];
  expect(isValidJoin(jwk, join)).toBe(true);
  holds(
    fc.property(changed(join), (text) => {
      const found = parsed(joinSchema, text);
      // Base64 has more than one spelling of a signature.
      if (found && isValidJoin(jwk, found)) expect({ ...found, invited: "" }).toEqual({ ...join, invited: "" });
    }),
  );
  holds(
    fc.property(changed({ successions: [signSuccession(pinned, holder)] }), (text) =>
      keysAfter(pinned.jwk, parsed(successionsSchema, text)?.successions ?? []).every(({ x }) => x === holder.jwk.x),
    ),
  );
  holds(fc.property(changed(jwk), (text) => (unlessRefused(() => checkedJwk(parseJson(text))) ?? jwk).x === jwk.x));
});
