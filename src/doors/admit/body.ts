// Reads a request's body. It is kept only within a key's share, so a stranger's costs no memory.
import crypto from "node:crypto";
import type { IncomingMessage } from "node:http";
import { gather } from "../../lib/buffer-pool.ts";
import { Failure } from "../../lib/errors.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { Share } from "./request-quota.ts";

const SMALL_BYTES = 64 * 1024;
/** What it costs to keep a piece, however short. */
const PIECE_BYTES = 256;

export const TOO_LARGE = `The body is over ${LIMITS.bodyBytes >> 20} MiB. Send less at a time.`;

/** Without room for the bytes there is only their digest, so that the refusal can be signed. */
type Body = { bytes: Uint8Array; digest?: undefined } | { bytes?: undefined; digest: string };

/** Fails with `body_too_large`. */
export async function readBody(request: Request, incoming: IncomingMessage, share: Share | undefined): Promise<Body> {
  const { headers } = incoming;
  const declared = Number(headers["content-length"] ?? 0);
  const chunked = "transfer-encoding" in headers;
  if (!chunked && share?.fits(declared)) {
    share.hold(declared);
    // The server's own reading is the quickest for a small body, and copies a large one twice.
    return {
      bytes: declared > SMALL_BYTES ? await gather(incoming, declared) : new Uint8Array(await request.arrayBuffer()),
    };
  }
  const hash = crypto.createHash("sha256");
  let pieces: Uint8Array[] | undefined = share && chunked ? [] : undefined;
  let size = 0;
  for await (const piece of request.body?.values({ preventCancel: true }) ?? []) {
    size += piece.length;
    if (size > LIMITS.bodyBytes) throw new Failure("body_too_large", TOO_LARGE);
    hash.update(piece);
    if (!share?.fits(piece.length + PIECE_BYTES)) pieces = undefined;
    if (pieces?.push(piece)) share?.hold(piece.length + PIECE_BYTES);
  }
  return pieces ? { bytes: Buffer.concat(pieces) } : { digest: `sha-256=:${hash.digest("base64")}:` };
}
