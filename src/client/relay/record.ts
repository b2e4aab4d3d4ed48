// What `connect --relay` stores for one editor's local relay.
import * as z from "zod";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import type { Home } from "../../home/home.ts";
import { readStored } from "../../home/stored.ts";

const recordSchema = z.object({
  /** On loopback. */
  port: z.int().min(1).max(65535),
  /** What the editor shows to the local relay. It is worth nothing anywhere else. */
  token: z.string().min(16),
  /** In PEM, for an editor that can be told to trust `ca`. Its queries then reach no other program on the port. */
  tls: z.object({ ca: z.string(), cert: z.string(), key: z.string() }).optional(),
  /** The home whose key signs, the peer, and how the grant is narrowed: all as for the editor's MCP entry. */
  home: z.string(),
  peer: z.string(),
  flags: z.custom<GrantFlags>((flags) => typeof flags === "object"),
  entry: z.string(),
  /** The editor's settings that were written, with what each held before. */
  settings: z.array(z.object({ path: z.array(z.string()), value: z.unknown(), was: z.unknown().optional() })),
});

export type RelayRecord = z.infer<typeof recordSchema>;

export type Endpoint = Pick<RelayRecord, "port" | "token" | "tls">;

export const relayUrl = ({ port, tls }: Endpoint): string => `${tls ? "https" : "http"}://127.0.0.1:${port}`;

export const recordFile = (home: Home, name: string): string => `${home.dir}/relays/${name}.json`;

export const readRecord = (file: string): RelayRecord | undefined => readStored(file, recordSchema);
