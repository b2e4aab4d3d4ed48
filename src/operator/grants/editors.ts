import type { ConfigFile } from "../../home/config/config.ts";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { PublicJwk } from "../../trust/keys.ts";
import { type PeerDeps, actions as peers } from "../pairing/peers.ts";
import { type GrantDeps, actions as grants } from "./grants.ts";
import { permissionsOf } from "./permissions.ts";

interface EditorDeps extends GrantDeps, PeerDeps {
  /** Where the service listens. Absent if none is running. */
  url?: string;
}

interface EditorGrant {
  url: string;
  serving: boolean;
  powers: Permissions;
  warnings: string[];
}

/** Where a program on this machine finds the service, now or once it is started. */
export function localAddress({ config, url }: { config: ConfigFile; url?: string }): string {
  const { listen, publicUrl } = config.current;
  // A certificate that the operator supplies is valid only for the name in publicUrl.
  if (typeof listen.tls === "object" && publicUrl) return publicUrl;
  if (url && !url.startsWith("https:")) return url;
  const host = ["0.0.0.0", "::"].includes(listen.host) ? "127.0.0.1" : listen.host;
  const port = url ? new URL(url).port || 443 : listen.port;
  return `${listen.tls ? "https" : "http"}://${host.includes(":") ? `[${host}]` : host}:${port}`;
}

export const actions = {
  /** Pins and grants the key of an editor on this device. With no flags, a grant that it has stays. */
  async editorAdmit(
    deps: EditorDeps,
    { name, key, flags }: { name: string; key: PublicJwk; flags: GrantFlags },
  ): Promise<EditorGrant> {
    // Bad flags fail before anything is pinned.
    permissionsOf(deps, flags);
    await peers.peerAdd(deps, { name, key });
    const add = Object.keys(flags).length === 0 && deps.pins.find(name)?.grant !== undefined;
    const granted = await grants.grant(deps, { name, flags, add });
    return { url: localAddress(deps), serving: deps.url !== undefined, ...granted };
  },
};
