import type { GrantFlags } from "../../home/config/grant-flags.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { PublicJwk } from "../../trust/keys.ts";
import { actions as peers } from "../pairing/peers.ts";
import type { Parts } from "../parts.ts";
import { actions as grants } from "./grants.ts";
import { permissionsOf } from "./permissions.ts";

interface Admission {
  url: string;
  serving: boolean;
  powers: Permissions;
  warnings: string[];
}

/** Where a program on this machine finds the service, now or once it is started. */
export function localAddress({ config, url }: Parts): string {
  const { listen, publicUrl } = config.current;
  // The operator's own certificate holds only for its name.
  if (typeof listen.tls === "object" && publicUrl) return publicUrl;
  if (url && !url.startsWith("https:")) return url;
  const host = ["0.0.0.0", "::"].includes(listen.host) ? "127.0.0.1" : listen.host;
  const port = url ? new URL(url).port || 443 : listen.port;
  return `${listen.tls ? "https" : "http"}://${host.includes(":") ? `[${host}]` : host}:${port}`;
}

export const actions = {
  /** Pins and grants the key of an editor on this device. With no flags, a grant that it has stays. */
  async editorAdmit(
    parts: Parts,
    { name, key, flags }: { name: string; key: PublicJwk; flags: GrantFlags },
  ): Promise<Admission> {
    // Bad flags fail before anything is pinned.
    permissionsOf(parts, flags);
    await peers.peerAdd(parts, { name, key });
    // Connecting again with no flags keeps the grant, if there is one.
    const add = Object.keys(flags).length === 0 && parts.pins.find(name)?.grant !== undefined;
    const granted = await grants.grant(parts, { name, flags, add });
    return { url: localAddress(parts), serving: parts.url !== undefined, ...granted };
  },
};
