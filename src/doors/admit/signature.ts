// Admits a request, once, if it is signed (RFC 9421) for this device by a pinned key or a sub-grant of one.

import type { KeyObject } from "node:crypto";
import type { Gate } from "../../gate/gate.ts";
import type { FleetStore } from "../../home/fleet.ts";
import type { Home } from "../../home/home.ts";
import { type Pins, rootOf } from "../../home/pins.ts";
import { ownKeys } from "../../home/successions.ts";
import { Failure } from "../../lib/errors.ts";
import { POSTURE_HEADER, parseCarried } from "../../protocol/carried.ts";
import { VERSION_FIELD } from "../../protocol/compatibility.ts";
import { isBare } from "../../protocol/copy.ts";
import { adviceOn, onOf } from "../../protocol/operator.ts";
import { markingOf, traceOf } from "../../protocol/propagation.ts";
import { type Identity, type PublicJwk, publicKeyOf } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import {
  type Claim,
  claimOf,
  type RequestHead,
  signResponse,
  verifyClaim,
  verifyClaimAsync,
  verifyDigest,
} from "../../trust/signature.ts";
import { type Chain, decodeChain, verifyChain } from "../../trust/subgrant.ts";
import { HOW_TO_GET_IN } from "../a2a/card.ts";
import type { Attempt, Authenticated, Authenticator, Refusal } from "./authenticator.ts";
import { reportField, reporting, takeOn } from "./carried.ts";
import type { Freshness } from "./freshness.ts";

const MAX_CACHED_CHAINS = 256;

export interface SignatureDeps {
  home: Home;
  identity: Identity;
  pins: Pins;
  gate: Gate;
  fleet: FleetStore;
}

/** Whose signatures a route takes. */
export interface SignerSource {
  /** Fails with `key_unknown`. */
  of(keyid: string, subgrant: string | undefined): Signer;
  /** Replaces the check that the signer holds a grant. */
  refusal?(caller: Caller): Refusal | undefined;
}

export const pinnedSigners = (deps: SignatureDeps): SignerSource =>
  new Signers(deps.pins, () => ownKeys(deps.home, deps.identity.jwk));

export class SignatureAuthenticator implements Authenticator {
  readonly #signers: SignerSource;

  constructor(
    private readonly deps: SignatureDeps,
    private readonly freshness: Freshness,
    signers = pinnedSigners(deps),
  ) {
    this.#signers = signers;
  }

  recognizes({ headers }: RequestHead): boolean {
    return headers.signature !== undefined || headers["signature-input"] !== undefined;
  }

  async authenticate(attempt: Attempt): Promise<Authenticated | Refusal> {
    try {
      return await this.#verify(attempt);
    } catch (error) {
      // An oversized body is refused for its size first, as it is when its length is declared.
      await attempt.checkSize();
      return unauthorized(error);
    }
  }

  async #verify({ head, socket, takesBare, busy }: Attempt): Promise<Authenticated> {
    const bare = takesBare && isBare(head.headers);
    const claim = claimOf(head, bare);
    const signer = this.#signers.of(claim.keyid, head.headers["postern-grant"]);
    // The thread pool frees the event loop for other requests. With none running, it would only add latency.
    if (busy) await verifyClaimAsync(claim, signer.key);
    else verifyClaim(claim, signer.key);
    const { gate } = this.deps;
    const carried = POSTURE_HEADER in head.headers ? parseCarried(head.headers[POSTURE_HEADER] ?? "") : undefined;
    const caller: Caller = {
      ...signer.caller,
      proof: { base: claim.base, signature: claim.signature.toString("base64"), key: signer.x },
      on: onOf(head.headers["postern-on"]) || undefined,
      trace: traceOf(head.headers["postern-trace"]),
      label: markingOf(head.headers["postern-label"])?.label,
    };
    // The answer is signed by the key that was addressed, even if the device rotates it meanwhile.
    const identity = { ...this.deps.identity };
    return {
      caller,
      apply: carried && (() => takeOn(gate, caller, carried)),
      streamFilter: () => reporting(gate, caller),
      verifyBody(body) {
        try {
          if (!bare) verifyDigest(head.headers, body);
          return undefined;
        } catch (error) {
          return unauthorized(error);
        }
      },
      accept: ({ dryRun }) =>
        this.#checkAudience(head) ??
        this.#checkFleet(head) ??
        this.#checkNonce(this.freshness.epochOf(head.headers["postern-epoch"] ?? "", socket), caller, claim, dryRun) ??
        this.#checkGrant(caller),
      sign: (status, headers, body) => {
        const newer = this.deps.fleet.newerThan(head.headers["postern-fleet"]);
        const own = {
          ...reportField(gate, caller),
          ...(newer && { "postern-fleet": newer }),
          "postern-epoch": this.freshness.epoch,
        };
        const response = { status, request: head, headers: { ...headers, ...own } };
        signResponse(identity, response, body);
        return response.headers;
      },
    };
  }

  #checkAudience({ headers }: RequestHead): Refusal | undefined {
    const { kid } = this.deps.identity.jwk;
    if (headers["postern-audience"] === kid) return undefined;
    return [401, "audience_wrong", `The message is for another device. This one's key is ${kid}.`];
  }

  /** It comes before the nonce is spent, since the caller sends the entries and then the same message again. */
  #checkFleet({ headers }: RequestHead): Refusal | undefined {
    if (!this.deps.fleet.lacks(headers["postern-fleet"])) return undefined;
    const why = "This device lacks an entry of the fleet's log that you have, so nothing was run.";
    return [409, "fleet_behind", `${why} To bring both up to date: postern fleet status`];
  }

  #checkNonce(epoch: string, { root }: Caller, claim: Claim, dryRun: boolean): Refusal | undefined {
    switch (this.freshness.spend(root, epoch, `${claim.keyid} ${claim.nonce}`, { dryRun })) {
      case "fresh":
        return undefined;
      case "epoch_stale":
        return [401, "epoch_stale", "Sign again with the same nonce and this answer's Postern-Epoch.", VERSION_FIELD];
      case "replayed":
        return [401, "replayed", "This nonce was used before. Each message needs a new one."];
      case "full": {
        const wait = String(this.freshness.secondsLeft);
        const detail = `Your key has sent its share for now. Wait ${wait} s.`;
        return [429, "too_many_messages", detail, { "retry-after": wait }];
      }
    }
  }

  #checkGrant(caller: Caller): Refusal | undefined {
    if (this.#signers.refusal) return this.#signers.refusal(caller);
    if (this.deps.gate.scopeOf(caller)) return undefined;
    if (this.deps.gate.scopeOf({ ...caller, id: caller.root, narrowed: [] }))
      return [
        403,
        "grant_missing",
        "Your sub-grant has expired, or its key was removed. Whoever signed it can sign another.",
      ];
    const next = `The operator can sign one with: postern grant ${caller.name} --role reader --read DIR`;
    return [
      403,
      "grant_missing",
      `Your key is pinned, but its grant is missing, revoked or expired. ${adviceOn(next, caller.on)}`,
    ];
  }
}

function unauthorized(error: unknown): Refusal {
  if (!(error instanceof Failure)) throw error;
  return [401, error.code, error.code === "signature_invalid" ? error.message : `${error.message} ${HOW_TO_GET_IN}`];
}

interface Signer {
  caller: Caller;
  key: KeyObject;
  /** The public key itself (its JWK's `x`), for the journal. */
  x: string;
}

interface Verified {
  chain: Chain;
  keys: PublicJwk[];
  key: KeyObject;
}

/** Finds the key that a signature names: a pinned one, or the last of a sub-grant chain that starts at one. */
class Signers {
  /** Verifying a chain takes milliseconds, so that is cached. The pin and the grant are looked up each time. */
  readonly #verified = new Map<string, Verified>();

  constructor(
    private readonly pins: Pins,
    /** The device's key and those before it, since a sub-grant names the one that its signer knew. */
    private readonly deviceKeys: () => PublicJwk[],
  ) {}

  of(keyid: string, subgrant: string | undefined): Signer {
    if (subgrant === undefined) {
      const { name, alias, root, jwk, key } = this.#pinned(keyid);
      const rotatedTo = keyid === root ? undefined : keyid;
      return { caller: { name, alias, root, id: root, rotatedTo, narrowed: [] }, key, x: jwk.x };
    }
    const { chain, keys, key } = this.#verified.get(subgrant) ?? this.#verify(subgrant);
    const { name, alias, root } = this.#pinned(chain.root);
    const holder = keys.at(-1);
    if (holder?.kid !== keyid)
      throw new Failure("key_unknown", "The sub-grant is for another key than the one that signed.");
    const id = [root, ...keys.map(({ kid }) => kid)].join(">");
    // The name under which this device has pinned a key counts before the one that a signer gave it.
    const names = keys.map(({ kid }, index) => this.pins.withKid(kid)?.name ?? chain.links[index]?.name);
    const narrowed = chain.links.map(({ powers }) => powers);
    return { caller: { name, alias, root, id, holder: names.findLast(Boolean), narrowed }, key, x: holder.x };
  }

  #pinned(kid: string): { name: string; alias?: string; root: string; jwk: PublicJwk; key: KeyObject } {
    const [peer, key] = [this.pins.withKid(kid), this.pins.publicKey(kid)];
    if (!peer || !key) throw new Failure("key_unknown", "Your key is not pinned on this device.");
    return { name: peer.name, alias: peer.fleet?.name, root: rootOf(peer), jwk: peer.key, key };
  }

  #verify(subgrant: string): Verified {
    const chain = decodeChain(subgrant);
    const keys = verifyChain(chain, this.#pinned(chain.root).jwk, this.deviceKeys());
    const verified = { chain, keys, key: publicKeyOf(keys.at(-1) as PublicJwk) };
    if (this.#verified.size >= MAX_CACHED_CHAINS) this.#verified.delete(this.#verified.keys().next().value ?? "");
    this.#verified.set(subgrant, verified);
    return verified;
  }
}
