import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { Duplex } from "node:stream";
import { cachedEpoch, cacheEpoch } from "../home/epoch-cache.ts";
import type { Home } from "../home/home.ts";
import type { Peer } from "../home/pins.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { exchange } from "../lib/http.ts";
import { OWN_SPEAKS, refuseIncompatible, type Speaks, speaksOf } from "../protocol/compatibility.ts";
import { connectionEpoch } from "../protocol/connection-epoch.ts";
import { isBare } from "../protocol/copy.ts";
import { LIMITS } from "../protocol/limits.ts";
import { onField } from "../protocol/operator.ts";
import { addressesOf } from "../protocol/route.ts";
import { type Identity, publicKeyOf } from "../trust/keys.ts";
import { claimOf, type Fields, signRequest, verifyClaim, verifyDigest } from "../trust/signature.ts";
import { fieldsOf, type Outgoing, type Problem, problemIn, readBody, refusal } from "./http.ts";
import { agentFor, keyChanged } from "./reach.ts";

/** Called when one end lacks the other's key or its fleet's log. Returns both ends' current keys, if a retry may help. */
export type Recover = (
  code: "key_changed" | "key_unknown" | "fleet_behind",
  self: Identity,
  peer: Peer,
) => Promise<Ends | undefined>;
export type Ends = [Identity, Peer];

const NO_EPOCH = "none";

/** A stream has no `body`. */
export type Answer = { incoming: IncomingMessage; body?: Buffer };
export type Send = (message: Outgoing) => Promise<Answer>;

/** Signs each request to one peer, and accepts only responses that the pinned key has signed. */
export function signingSend(self: Identity, peer: Peer, recover: Recover, home?: Home): Send {
  let [key, agent] = [publicKeyOf(peer.key), agentFor({ ...peer, home })];
  let epoch = (home && cachedEpoch(home, peer.key.kid)) ?? NO_EPOCH;
  /** Learnt with the first epoch. Until then, a request can run only at a device with this postern's protocol. */
  let speaks: Speaks | undefined = epoch === NO_EPOCH ? undefined : OWN_SPEAKS;
  /** Where the connection gives an epoch, none is worth saving. */
  let caches = epoch !== NO_EPOCH;

  function learnFrom(headers: Fields, problem: Problem | undefined): void {
    const [before, isStale] = [epoch, problem?.code === "epoch_stale"];
    // Another refusal may come before the epoch is checked, from a version that is not known yet.
    if (problem && !isStale) return;
    speaks = isStale ? speaksOf(headers) : (speaks ?? OWN_SPEAKS);
    caches ||= isStale;
    epoch = headers["postern-epoch"] ?? epoch;
    if (home && caches && epoch !== before && speaks.protocol === OWN_SPEAKS.protocol)
      cacheEpoch(home, peer.key.kid, epoch);
  }

  function checkVersion({ needs }: Outgoing): void {
    try {
      if (speaks) refuseIncompatible(peer.name, speaks, needs);
    } catch (error) {
      // The next request asks again, and so finds an upgrade.
      [speaks, epoch] = [undefined, NO_EPOCH];
      throw error;
    }
  }

  async function attempt(message: Outgoing, nonce: string): Promise<Answer & { problem?: Problem }> {
    if (!message.anyVersion) checkVersion(message);
    const headers = {
      ...message.headers,
      ...(peer.subgrant && { "postern-grant": peer.subgrant }),
      ...((peer.operated || peer.fleet?.tags) && onField(peer.name)),
      "postern-audience": peer.key.kid,
      "postern-epoch": epoch,
    };
    const request = { ...message, headers };
    const { url, method, signal } = request;
    const sign = (socket?: Duplex): Fields => {
      headers["postern-epoch"] = (socket && connectionEpoch(socket)) ?? headers["postern-epoch"];
      signRequest(self, request, message.bare ? undefined : request.body, nonce);
      if (headers["postern-epoch"] !== NO_EPOCH) message.onSend?.();
      return headers;
    };
    const signing = epoch === NO_EPOCH ? { headersFor: sign } : { headers: sign() };
    const unreachable = (error: unknown): never => {
      if (signal?.aborted || error instanceof Failure) throw error;
      const why = `${peer.name} did not answer (${messageOf(error) || codeOf(error)}).`;
      throw new Failure("peer_unreachable", `${why} Check that postern is serving there.`, 3);
    };
    const incoming = await exchange(url, { method, signal, agent, ...signing }, request.body).catch(unreachable);
    const head = { status: incoming.statusCode ?? 0, headers: fieldsOf(incoming), request };
    // Content-Type is not signed, so an answer counts as a stream only if it was signed without a digest.
    const streamed = head.headers["content-type"]?.startsWith("text/event-stream") && !head.headers["content-digest"];
    const body = streamed ? undefined : await readBody(incoming).catch(unreachable);
    const problem = body && head.status >= 400 ? problemIn(incoming, body) : undefined;
    try {
      const digested = body && !(message.bare && isBare(head.headers));
      verifyClaim(claimOf(head, !digested), key);
      if (digested) verifyDigest(head.headers, body);
    } catch (error) {
      incoming.destroy();
      throw notAuthenticated(peer, problem, error);
    }
    learnFrom(head.headers, problem);
    try {
      message.onAnswer?.(head.headers, problem?.code);
    } catch (error) {
      incoming.destroy();
      throw error;
    }
    return { incoming, body, problem };
  }

  return async (message) => {
    const [nonce, sent] = [randomUUID(), performance.now()];
    // Always the same nonce, so that the message cannot run twice even if an earlier copy was in fact accepted.
    const untried = new Set(["epoch_stale", "key_changed", "key_unknown", "fleet_behind"]);
    for (;;) {
      const used = peer;
      try {
        const { incoming, body, problem } = await attempt(message, nonce);
        if (!problem) return { incoming, body };
        throw refusal(peer.name, problem, incoming.statusCode === 401 ? 3 : 1);
      } catch (error) {
        const code = codeOf(error) ?? "";
        if (!untried.delete(code)) throw error;
        if (code === "key_changed" || code === "key_unknown" || code === "fleet_behind") {
          const now = await recover(code, self, used);
          if (!now) throw error;
          [self, peer] = now;
          [key, agent] = [publicKeyOf(peer.key), agentFor({ ...peer, home })];
        }
        if (performance.now() - sent > LIMITS.resignMs) throw error;
      }
    }
  };
}

function notAuthenticated(peer: Peer, problem: Problem | undefined, error: unknown): Failure {
  if (problem?.code === "audience_wrong") return keyChanged(peer.name, `at ${addressesOf(peer)[0]}`);
  // A refusal that comes before the signature check cannot be signed. It is only shown to the user.
  if (problem && problem.code !== "epoch_stale")
    return refusal(peer.name, problem, problem.code === "body_too_large" ? 1 : 3);
  const message = `The answer is not signed by the key that is pinned for ${peer.name}, so it is not believed. ${messageOf(error)}`;
  return new Failure("answer_unsigned", message, 3);
}
