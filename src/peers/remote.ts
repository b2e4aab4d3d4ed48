import { type Home, loadIdentity } from "../home/home.ts";
import { type Peer, readPeer } from "../home/pins.ts";
import { usage } from "../trust/errors.ts";
import type { Powers } from "../trust/grant.ts";
import type { Identity } from "../trust/keys.ts";
import { narrowed } from "./narrow.ts";
import { type SigningOptions, signingFetch } from "./signing-fetch.ts";

/** A peer that can be called. */
export interface Remote {
  name: string;
  /** The address of a route, such as `/mcp`. */
  url(route: string): URL;
  fetch: typeof fetch;
}

export function remoteOf(self: Identity, peer: Peer, options?: SigningOptions): Remote {
  const { name, url } = peer;
  if (!url) throw usage(`${name} has no address. Give it one with: postern peer add ${name} --key FILE --url URL`);
  return { name, url: (route) => new URL(route, url), fetch: signingFetch(self, peer, options) };
}

/** For the calling side, which needs neither the lock nor a service. `only` narrows what it may do there. */
export function remoteNamed(home: Home, name: string, only: Partial<Powers> = {}): Remote {
  const [self, peer] = [loadIdentity(home), readPeer(home, name)];
  return Object.keys(only).length > 0 ? remoteOf(...narrowed(self, peer, only)) : remoteOf(self, peer);
}
