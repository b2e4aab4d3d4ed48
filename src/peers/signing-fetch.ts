import type { Agent, IncomingMessage } from "node:http";
import type { Peer } from "../home/pins.ts";
import { codeOf, Failure, messageOf } from "../trust/errors.ts";
import { type Identity, publicKeyOf, randomToken } from "../trust/keys.ts";
import { LIMITS } from "../trust/limits.ts";
import { claimOf, type Fields, signRequest, verifyClaim, verifyDigest } from "../trust/signature.ts";
import { clip, oneLine } from "../trust/text.ts";
import { exchange, fieldsOf, type Outgoing, outgoingOf, responseOf } from "./http.ts";

const MOST_ANSWER_BYTES = 4 * LIMITS.bodyBytes;

export interface SigningOptions {
  /** Further `Postern-*` headers for every request. */
  headers?: Fields;
  agent?: Agent;
}

/** A `fetch` that signs each request to one peer, and believes only answers that the pinned key has signed. */
export function signingFetch(self: Identity, peer: Peer, options: SigningOptions = {}): typeof fetch {
  const key = publicKeyOf(peer.key);
  let epoch = "none";

  async function attempt(message: Outgoing, nonce: string): Promise<{ response: Response; problem?: Problem }> {
    const headers = {
      ...message.headers,
      ...options.headers,
      ...(peer.subgrant && { "postern-grant": peer.subgrant }),
      "postern-audience": peer.key.kid,
      "postern-epoch": epoch,
    };
    const request = { ...message, headers, agent: options.agent };
    signRequest(self, request, request.body, nonce);
    const unreachable = (error: unknown): never => {
      if (request.signal?.aborted || error instanceof Failure) throw error;
      const why = `${peer.name} cannot be reached at ${request.url.origin} (${messageOf(error) || codeOf(error)}).`;
      throw new Failure("peer_unreachable", `${why} Check that postern is serving there.`, 3);
    };
    const incoming = await exchange(request).catch(unreachable);
    const head = { status: incoming.statusCode ?? 0, headers: fieldsOf(incoming), request };
    // Content-Type is not signed, so an answer counts as a stream only if it was signed without a digest.
    const streamed = head.headers["content-type"]?.startsWith("text/event-stream") && !head.headers["content-digest"];
    const body = streamed ? undefined : await whole(incoming).catch(unreachable);
    const problem = body && head.status >= 400 ? problemIn(head.headers, body) : undefined;
    try {
      verifyClaim(claimOf(head, !body), key);
      if (body) verifyDigest(head.headers, body);
    } catch (error) {
      incoming.destroy();
      throw notAuthenticated(peer, problem, error);
    }
    epoch = head.headers["postern-epoch"] ?? epoch;
    return { response: responseOf(incoming, body), problem };
  }

  return async (input, init) => {
    const message = await outgoingOf(input, init);
    const [nonce, sent] = [randomToken(), performance.now()];
    let { response, problem } = await attempt(message, nonce);
    // The same nonce, so that the message cannot run twice even if the first copy was in fact accepted.
    if (problem?.code === "epoch_stale" && performance.now() - sent < LIMITS.resignMs) {
      ({ response, problem } = await attempt(message, nonce));
    }
    if (!problem) return response;
    throw new Failure(problem.code, `${peer.name} refused: ${problem.detail}`, response.status === 401 ? 3 : 1);
  };
}

async function whole(incoming: IncomingMessage): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of incoming) {
    size += chunk.length;
    if (size > MOST_ANSWER_BYTES)
      throw new Failure("answer_too_large", `The answer is over ${MOST_ANSWER_BYTES} bytes.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

interface Problem {
  code: string;
  detail: string;
}

function problemIn(headers: Fields, body: Buffer): Problem | undefined {
  if (!headers["content-type"]?.startsWith("application/problem+json")) return undefined;
  try {
    const { code, detail } = JSON.parse(body.toString());
    return { code: String(code), detail: oneLine(clip(String(detail), 1000)) };
  } catch {
    return undefined;
  }
}

function notAuthenticated(peer: Peer, problem: Problem | undefined, error: unknown): Failure {
  if (problem?.code === "audience_wrong") {
    const message = `The device at ${peer.url} does not have the key that is pinned for ${peer.name}. Someone may be posing as it. If its key was really replaced, run \`postern peer remove ${peer.name}\` and pair again.`;
    return new Failure("key_changed", message, 3);
  }
  // A refusal that comes before the signature check cannot be signed. It is shown, and nothing rests on it.
  if (problem)
    return new Failure(
      problem.code,
      `${peer.name} refused: ${problem.detail}`,
      problem.code === "body_too_large" ? 1 : 3,
    );
  const message = `The answer is not signed by the key that is pinned for ${peer.name}, so it is not believed. ${messageOf(error)}`;
  return new Failure("answer_unsigned", message, 3);
}
