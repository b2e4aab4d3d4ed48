import type { KeyObject } from "node:crypto";
import { type Pins, rootOf } from "../../home/pins.ts";
import { Failure } from "../../lib/errors.ts";
import { type PublicJwk, publicKeyOf } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import { type Chain, decodeChain, verifyChain } from "../../trust/subgrant.ts";

const MAX_CACHED_CHAINS = 256;

interface Signer {
  caller: Caller;
  key: KeyObject;
  /** The key's `x`, for the journal. */
  x: string;
}

interface Verified {
  chain: Chain;
  keys: PublicJwk[];
  key: KeyObject;
}

/** Finds the key that a signature names: a pinned one, or the last of a sub-grant chain that starts at one. */
export class Signers {
  /** Verifying a chain takes milliseconds, so that is cached. The pin and the grant are looked up each time. */
  readonly #verified = new Map<string, Verified>();

  constructor(
    private readonly pins: Pins,
    /** The device's key and those before it, since a sub-grant names the one that its signer knew. */
    private readonly deviceKeys: () => PublicJwk[],
  ) {}

  of(keyid: string, subgrant: string | undefined): Signer {
    if (subgrant === undefined) {
      const { name, root, jwk, key } = this.#pinned(keyid);
      const rotatedTo = keyid === root ? undefined : keyid;
      return { caller: { name, root, id: root, rotatedTo, narrowed: [] }, key, x: jwk.x };
    }
    const { chain, keys, key } = this.#verified.get(subgrant) ?? this.#verify(subgrant);
    const { name, root } = this.#pinned(chain.root);
    const holder = keys.at(-1);
    if (holder?.kid !== keyid)
      throw new Failure("key_unknown", "The sub-grant is for another key than the one that signed.");
    const id = [root, ...keys.map(({ kid }) => kid)].join(">");
    return {
      caller: { name, root, id, narrowed: chain.links.map(({ powers }) => powers) },
      key,
      x: holder.x,
    };
  }

  #pinned(kid: string): { name: string; root: string; jwk: PublicJwk; key: KeyObject } {
    const [peer, key] = [this.pins.withKid(kid), this.pins.publicKey(kid)];
    if (!peer || !key) throw new Failure("key_unknown", "Your key is not pinned on this device.");
    return { name: peer.name, root: rootOf(peer), jwk: peer.key, key };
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
