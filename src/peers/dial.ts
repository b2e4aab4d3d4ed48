// One connection to one address. Nothing is sent on it until the other end has shown the right key.
import { once } from "node:events";
import net from "node:net";
import type { Duplex } from "node:stream";
import tls from "node:tls";
import { Failure } from "../lib/errors.ts";
import { portOf, unbracketed } from "../lib/http.ts";

const KEEP_ALIVE_MS = 15_000;

/**
 * A machine's OpenSSL config may prefer P-384, which makes a handshake four times as costly and is wasted beside a
 * pinned Ed25519 key. From 3.5 on, OpenSSL prefers a post-quantum hybrid, so there the choice is left to it.
 */
const PINNED_GROUPS = /^([12]\.|3\.[0-4]\.)/.test(process.versions.openssl) ? "X25519:P-256:P-384:P-521" : undefined;
/** A pinned key needs no authority, and loading Node's own takes 25 ms. */
const PINNED = { ecdhCurve: PINNED_GROUPS, ca: [] };

/** Making one takes longer than a handshake. */
const contexts: { pinned?: tls.SecureContext; named?: tls.SecureContext } = {};

/** Which certificate to accept. Without `key` any will do, which is only for fetching signed documents. */
interface Trust {
  /** The `x` of the pinned key. */
  key?: string;
  /** A certificate for this name from a trusted authority is accepted too. */
  host?: string;
}

export async function dial(url: URL, key: string | undefined, pinned: boolean, signal: AbortSignal): Promise<Duplex> {
  const host = unbracketed(url.hostname);
  const socket = net.connect({
    host,
    port: portOf(url),
    // A name may resolve to an address that nothing listens on, as `localhost` does to ::1.
    autoSelectFamily: true,
    autoSelectFamilyAttemptTimeout: 1000,
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: KEEP_ALIVE_MS,
  });
  await ready(socket, "connect", signal);
  return url.protocol === "https:" ? secure(socket, { key, host: pinned ? undefined : host }, signal) : socket;
}

/** Starts TLS on a connection. A pinned certificate's dates and names are not checked. */
export async function secure(socket: Duplex, { key, host }: Trust, signal: AbortSignal): Promise<tls.TLSSocket> {
  const servername = host && !net.isIP(host) ? host : undefined;
  const kind = host ? "named" : "pinned";
  contexts[kind] ??= tls.createSecureContext(host ? {} : PINNED);
  const secured = tls.connect({ socket, host, servername, secureContext: contexts[kind], rejectUnauthorized: false });
  await ready(secured, "secureConnect", signal);
  const shown = secured.getPeerX509Certificate()?.publicKey;
  const x = shown?.asymmetricKeyType === "ed25519" ? shown.export({ format: "jwk" }).x : undefined;
  if (key === undefined || x === key || (host && secured.authorized)) return secured;
  const why = String(secured.authorizationError);
  secured.destroy();
  if (!host || (x && why === "DEPTH_ZERO_SELF_SIGNED_CERT"))
    throw new Failure("key_changed", "it shows another key", 3);
  const advice = /EXPIRED|NOT_YET_VALID/.test(why)
    ? "check its dates and this machine's clock"
    : /ALTNAME/.test(why)
      ? "use a name that the certificate lists"
      : "for a private authority, set NODE_EXTRA_CA_CERTS";
  throw new Failure("certificate_untrusted", `its certificate is not trusted (${why}): ${advice}`, 3);
}

async function ready(socket: Duplex, event: string, signal: AbortSignal): Promise<void> {
  // An error between now and the socket's first use must not end the process. That use fails instead.
  socket.on("error", () => {});
  try {
    await once(socket, event, { signal });
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
