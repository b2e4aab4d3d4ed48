// Reads a request's body. It is kept only within the sender's quota, so an unauthenticated one costs no memory.
import crypto from "node:crypto";
import type { IncomingMessage } from "node:http";
import { gather } from "../../lib/buffer-pool.ts";
import { Failure } from "../../lib/errors.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { TOO_LARGE } from "../http/problem.ts";
import type { Reservation } from "./request-quota.ts";

const SMALL_BYTES = 64 * 1024;
/** The memory that each chunk takes beyond its bytes. */
const CHUNK_OVERHEAD_BYTES = 256;

/** Without room for the bytes there is only their digest, so that the refusal can be signed. */
type Body = { bytes: Uint8Array; digest?: undefined } | { bytes?: undefined; digest: string };

/** Fails with `body_too_large`. */
export async function readBody(
  request: Request,
  incoming: IncomingMessage,
  reservation: Reservation | undefined,
): Promise<Body> {
  const { headers } = incoming;
  const declared = Number(headers["content-length"] ?? 0);
  const chunked = "transfer-encoding" in headers;
  if (!chunked && reservation?.fits(declared)) {
    reservation.add(declared);
    // `arrayBuffer` is the quickest for a small body, but would copy a large one twice.
    return {
      bytes: declared > SMALL_BYTES ? await gather(incoming, declared) : new Uint8Array(await request.arrayBuffer()),
    };
  }
  const hash = crypto.createHash("sha256");
  let chunks: Uint8Array[] | undefined = reservation && chunked ? [] : undefined;
  let size = 0;
  for await (const chunk of request.body?.values({ preventCancel: true }) ?? []) {
    size += chunk.length;
    if (size > LIMITS.bodyBytes) throw new Failure("body_too_large", TOO_LARGE);
    hash.update(chunk);
    if (!reservation?.fits(chunk.length + CHUNK_OVERHEAD_BYTES)) chunks = undefined;
    if (chunks?.push(chunk)) reservation?.add(chunk.length + CHUNK_OVERHEAD_BYTES);
  }
  return chunks ? { bytes: Buffer.concat(chunks) } : { digest: `sha-256=:${hash.digest("base64")}:` };
}
