// Reads a request's body. It is kept only within a key's share, so a stranger's costs no memory.
import crypto from "node:crypto";
import { Failure } from "../trust/errors.ts";
import { LIMITS } from "../trust/limits.ts";
import { contentDigest, type Fields } from "../trust/signature.ts";
import type { Share } from "./shares.ts";

/** What it costs to keep a piece, however short. */
const PIECE_BYTES = 256;

export const TOO_LARGE = `The body is over ${LIMITS.bodyBytes >> 20} MiB. Send less at a time.`;

export interface Body {
  /** Absent if there was no room for it. */
  bytes?: Uint8Array;
  /** As Content-Digest has it. */
  digest: string;
}

/** Fails with `body_too_large`. */
export async function readBody(request: Request, headers: Fields, share: Share | undefined): Promise<Body> {
  const declared = Number(headers["content-length"] ?? 0);
  const chunked = "transfer-encoding" in headers;
  // The server's fast path.
  if (!chunked && share?.fits(declared)) {
    share.hold(declared);
    const bytes = new Uint8Array(await request.arrayBuffer());
    return { bytes, digest: contentDigest(bytes) };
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
  return { bytes: pieces && Buffer.concat(pieces), digest: `sha-256=:${hash.digest("base64")}:` };
}
