import os from "node:os";
import { ownKeys } from "../home/successions.ts";
import type { Announcer } from "../peers/announce.ts";
import { isLoopback } from "../trust/hosts.ts";
import type { Device } from "./assemble.ts";

/** Returns a function that keeps the device's mDNS announcement in step with where it listens, if anywhere. */
export function announcing({ home, identity, config }: Device) {
  let announcer: Announcer | undefined;
  return async (bound: { address: string; port: number } | undefined): Promise<void> => {
    const { announce, name = os.hostname() } = config.current;
    if (!bound || !announce || isLoopback(bound.address)) return announcer?.update(undefined);
    announcer ??= new (await import("../peers/announce.ts")).Announcer();
    const former = ownKeys(home, identity.jwk).slice(1);
    await announcer.update({ name, kids: [identity.jwk.kid, ...former.map(({ kid }) => kid)], ...bound });
  };
}
