import type { KeyObject } from "node:crypto";
import * as z from "zod";
import { messageOf, usage } from "../trust/errors.ts";
import { type Grant, grantHolds, grantSchema, type Powers } from "../trust/grant.ts";
import { jwkOf, type PublicJwk, publicKeyOf } from "../trust/keys.ts";
import { namesIn, removeFile } from "./files.ts";
import { checkedName, type Home } from "./home.ts";
import { log } from "./log.ts";
import { readStored, writeStored } from "./stored.ts";

/** Another device's key, pinned under a name. */
export interface Peer {
  name: string;
  key: PublicJwk;
  url?: string;
  grant?: Grant;
  /** What admits this device there, if its own key is not pinned. */
  subgrant?: string;
}

const peerSchema = z.object({
  key: z.object({ x: z.string().length(43) }).transform(({ x }) => jwkOf(x)),
  url: z.string().optional(),
  subgrant: z.string().optional(),
  grant: grantSchema.optional(),
});

const fileOf = (home: Home, name: string): string => home.config("peers", `${checkedName("peer", name)}.json`);

export const peerNames = (home: Home): string[] =>
  namesIn(home.config("peers")).flatMap((file) => /^([^.].*)\.json$/.exec(file)?.[1] ?? []);

export function readPeer(home: Home, name: string): Peer {
  const stored = readStored(fileOf(home, name), peerSchema);
  if (stored) return { name, ...stored };
  const known = peerNames(home).slice(0, 20).join(", ") || "none";
  throw usage(`No peer is named "${name}" (pinned: ${known}). Pin it with: postern peer add ${name} --key FILE`);
}

/** A peer, and what is worked out from it on first use: checking a thousand grants would slow the start. */
interface Pin {
  peer: Peer;
  publicKey?: KeyObject;
  grantHolds?: boolean;
}

/** The pinned peers, as the holder of the home's lock sees and changes them. */
export class Pins {
  readonly #home: Home;
  readonly #device: PublicJwk;
  readonly #byKid = new Map<string, Pin>();

  constructor(home: Home, device: PublicJwk) {
    this.#home = home;
    this.#device = device;
    for (const name of peerNames(home)) {
      try {
        const peer = readPeer(home, name);
        this.#byKid.set(peer.key.kid, { peer });
      } catch (error) {
        log("warn", `The peer ${name} is not admitted. ${messageOf(error)}`);
      }
    }
  }

  all(): Peer[] {
    return [...this.#byKid.values()].map(({ peer }) => peer).sort((a, b) => a.name.localeCompare(b.name));
  }

  find(name: string): Peer | undefined {
    for (const { peer } of this.#byKid.values()) if (peer.name === name) return peer;
    return undefined;
  }

  /** Fails with the next step if there is no such peer. */
  named(name: string): Peer {
    return this.find(name) ?? readPeer(this.#home, name);
  }

  withKid(kid: string): Peer | undefined {
    return this.#byKid.get(kid)?.peer;
  }

  publicKey(kid: string): KeyObject | undefined {
    const pin = this.#byKid.get(kid);
    if (pin) pin.publicKey ??= publicKeyOf(pin.peer.key);
    return pin?.publicKey;
  }

  /** The powers in a key's grant, if this device signed it. It may have expired. */
  powers(kid: string): Powers | undefined {
    const pin = this.#byKid.get(kid);
    if (!pin?.peer.grant) return undefined;
    pin.grantHolds ??= grantHolds(this.#device, kid, pin.peer.grant);
    return pin.grantHolds ? pin.peer.grant.powers : undefined;
  }

  save(peer: Peer): void {
    const { name, ...stored } = peer;
    writeStored(fileOf(this.#home, name), stored);
    this.#forget(name);
    this.#byKid.set(peer.key.kid, { peer });
  }

  remove(name: string): void {
    removeFile(fileOf(this.#home, name));
    this.#forget(name);
  }

  #forget(name: string): void {
    this.#byKid.delete(this.find(name)?.key.kid ?? "");
  }
}
