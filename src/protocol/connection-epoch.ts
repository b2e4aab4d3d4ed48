// An epoch that both ends derive from their TLS connection (RFC 8446, section 7.5), so that a first request need not
// ask for one. It is worthless on any other connection, and so a message that names it cannot be replayed.
import type { Duplex } from "node:stream";
import type { TLSSocket } from "node:tls";
import { attempt } from "../lib/errors.ts";
import { PROTOCOL } from "./version.ts";

export const CONNECTION_EPOCH_PREFIX = "tls.";

/**
 * Undefined without TLS 1.3. It depends on the protocol, so that a device with another one refuses it as stale, and
 * with that says which it has.
 */
export function connectionEpoch(socket: Duplex): string | undefined {
  const secured = socket as TLSSocket;
  if (!secured.encrypted || secured.getProtocol() !== "TLSv1.3") return undefined;
  const bytes = attempt(() =>
    secured.exportKeyingMaterial(16, "EXPERIMENTAL-postern-epoch", Buffer.from(`${PROTOCOL}`)),
  );
  return bytes && CONNECTION_EPOCH_PREFIX + bytes.toString("base64url");
}
