// Who is calling? Verifies each message, and signs its answer.
import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import { ownKeys } from "../../home/successions.ts";
import type { Journal } from "../../journal/journal.ts";
import { Failure } from "../../lib/errors.ts";
import { paced } from "../../lib/pacing.ts";
import { BYTES_ROUTE, isBare } from "../../protocol/copy.ts";
import { parseScanned, scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { markingOf, traceOf } from "../../protocol/propagation.ts";
import type { Identity } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import {
  type Claim,
  claimOf,
  type Fields,
  type RequestHead,
  signResponse,
  verifyClaim,
  verifyClaimAsync,
  verifyDigest,
} from "../../trust/signature.ts";
import { HOW_TO_GET_IN } from "../a2a/card.ts";
import type { Connections } from "../http/connections.ts";
import { problem } from "../http/problem.ts";
import { bearerOf, holderOf, type TokenDeps } from "./bearer.ts";
import { readBody } from "./body.ts";
import type { Freshness } from "./freshness.ts";
import { RequestQuota, type Share } from "./request-quota.ts";
import { Signers } from "./signers.ts";

/** A request that was let in. */
export interface Admitted {
  caller: Caller;
  request: Request;
  headers: Fields;
  body: Uint8Array;
  /**
   * Fails with `json_invalid`, `json_too_deep` or `json_too_large`, which each door words in its own protocol. A number
   * that would be rounded is in the raw form of trust/json.ts, which the gate refuses in a tool's arguments.
   */
  json(): unknown;
}

/** A 200 whose body is at hand. Reading that back from a Response, to sign it, costs as much as a small call. */
export interface BufferedResponse {
  type: string;
  headers?: Fields;
  body: Uint8Array;
  /** Called once all of the body has gone out. */
  sent?: () => void;
}

export type Reply = Response | BufferedResponse;

/** A door turns a request into calls of the gate. */
export type Door = (admitted: Admitted) => Reply | Promise<Reply>;

export type Bindings = HttpBindings & { signed?: true };

type Content = ConstructorParameters<typeof Response>[0];
type Refusal = Parameters<typeof problem>;
type Exchange = Context<{ Bindings: Bindings }>;

/** Node has already gathered them, by lower-case name. */
export const headersOf = (c: Context): Fields => (c as Exchange).env.incoming.headers as Fields;

const fieldsOf = ({ type, headers }: BufferedResponse): Fields => ({ "content-type": type, ...headers });

/** A shorter body is parsed and checked in a few milliseconds, whatever it holds. */
const LARGE_BODY_BYTES = 64 * 1024;

export interface AdmissionDeps extends TokenDeps {
  home: Home;
  identity: Identity;
  pins: Pins;
  journal: Journal;
}

export class Admission {
  readonly #signers: Signers;
  readonly #shares = new RequestQuota();
  #underWay = 0;

  constructor(
    private readonly deps: AdmissionDeps,
    private readonly freshness: Freshness,
    private readonly connections: Connections,
  ) {
    this.#signers = new Signers(deps.pins, () => ownKeys(deps.home, deps.identity.jwk));
  }

  /** The route handler that puts a door behind admission. Only the door for copies takes a body with no digest. */
  guard(door: Door, { takesBare = false } = {}): (c: Context) => Promise<Response> {
    return async (c: Exchange) => {
      const head: RequestHead = { method: c.req.method, url: new URL(c.req.url), headers: headersOf(c) };
      const secret = bearerOf(head);
      if (secret) return this.#unsigned(door, holderOf(this.deps, head, secret), c);
      const bare = takesBare && isBare(head.headers);
      let signed: { caller: Caller; claim: Claim };
      try {
        signed = await this.#verify(head, bare);
      } catch (error) {
        // A body that is too large is refused for that first, and only reading shows the size of a chunked one.
        if (head.headers["transfer-encoding"]) await readBody(c.req.raw, c.env.incoming, undefined);
        return this.#unproven(error);
      }
      const { caller, claim } = signed;
      // Anyone may hold a copy of an old head. It must not use up its signer's share.
      const share = this.#refusal(head, caller, claim, true) ? undefined : this.#shares.take(caller.root);
      return this.#within(share, caller, c, async () => {
        const { bytes, digest } = await readBody(c.req.raw, c.env.incoming, share);
        try {
          if (!bare) verifyDigest(head.headers, bytes ?? digest);
        } catch (error) {
          return this.#unproven(error);
        }
        const refusal = this.#refusal(head, caller, claim, false);
        const response = refusal ? this.#refuse(caller, ...refusal) : await this.#enter(door, caller, c, bytes, share);
        c.env.signed = true;
        if ("sent" in response && response.sent) c.env.outgoing.once("finish", response.sent);
        return this.#sign(head, response, share);
      });
    };
  }

  /** The answer is not signed either: there is no request's signature for it to cover. */
  async #unsigned(door: Door, caller: ReturnType<typeof holderOf>, c: Exchange): Promise<Response> {
    if (Array.isArray(caller)) return this.#refuse(undefined, ...caller);
    const share = this.#shares.take(caller.root);
    return this.#within(share, caller, c, async () => {
      const { bytes } = await readBody(c.req.raw, c.env.incoming, share);
      const reply = await this.#enter(door, caller, c, bytes, share);
      return "status" in reply ? reply : new Response(reply.body as Content, { headers: fieldsOf(reply) });
    });
  }

  /** A share is held until the call has ended and its answer has gone out. A dropped connection need not end a call. */
  async #within(
    share: Share | undefined,
    { root }: Caller,
    c: Exchange,
    answer: () => Promise<Response>,
  ): Promise<Response> {
    if (!share) return answer();
    const { incoming, outgoing } = c.env;
    this.connections.vouch(incoming.socket, root);
    this.#underWay++;
    try {
      return await answer();
    } finally {
      this.#underWay--;
      if (outgoing.closed) share.release();
      else outgoing.once("close", share.release);
    }
  }

  async #enter(door: Door, caller: Caller, c: Exchange, body?: Uint8Array, share?: Share): Promise<Reply> {
    if (!body) return this.#tooMuch(caller);
    if (body.length > LARGE_BODY_BYTES && c.req.path !== BYTES_ROUTE) await paced(caller.root);
    let fits = true;
    const json = (): unknown => {
      const scanned = scanJson(body);
      // Parsed values can take many times the body's size, and stay in memory for as long as the call runs.
      const bytes = scanned.values * LIMITS.bytesPerValue;
      fits = share?.fits(bytes) === true;
      if (!fits) throw new Failure("too_many_at_once", "There is no room to parse the request.");
      share?.hold(bytes);
      return parseScanned(scanned);
    };
    const reply = await door({ caller, request: c.req.raw, headers: headersOf(c), body, json });
    return fits ? reply : this.#tooMuch(caller);
  }

  #tooMuch(caller: Caller): Response {
    const most = `${LIMITS.requestsPerKey} requests or ${LIMITS.bytesPerKey >> 20} MiB`;
    const detail = `Your key has ${most} under way, or other keys hold the room, so this request did not run. Send it again once some have ended.`;
    return this.#refuse(caller, 429, "too_many_at_once", detail, { "retry-after": "1" });
  }

  async #verify(head: RequestHead, bare: boolean): Promise<{ caller: Caller; claim: Claim }> {
    const claim = claimOf(head, bare);
    const { caller, key, x } = this.#signers.of(claim.keyid, head.headers["postern-grant"]);
    // With other requests under way, another core does this. Alone, handing it over would only add to the wait.
    if (this.#underWay > 0) await verifyClaimAsync(claim, key);
    else verifyClaim(claim, key);
    const proof = { base: claim.base, signature: claim.signature.toString("base64"), key: x };
    const [trace, marking] = [traceOf(head.headers["postern-trace"]), markingOf(head.headers["postern-label"])];
    return { caller: { ...caller, proof, trace, label: marking?.label }, claim };
  }

  #unproven(error: unknown): Response {
    if (!(error instanceof Failure)) throw error;
    const detail = error.code === "signature_invalid" ? error.message : `${error.message} ${HOW_TO_GET_IN}`;
    return this.#refuse(undefined, 401, error.code, detail);
  }

  /** Why a message whose signature holds is not let in. A dry run leaves its nonce unspent. */
  #refusal({ headers }: RequestHead, caller: Caller, { keyid, nonce }: Claim, dryRun: boolean): Refusal | undefined {
    const { kid } = this.deps.identity.jwk;
    if (headers["postern-audience"] !== kid)
      return [401, "audience_wrong", `The message is for another device. This one's key is ${kid}.`];
    switch (this.freshness.spend(caller.root, headers["postern-epoch"] ?? "", `${keyid} ${nonce}`, { dryRun })) {
      case "epoch_stale":
        return [401, "epoch_stale", "Sign again with the same nonce and this answer's Postern-Epoch."];
      case "replayed":
        return [401, "replayed", "This nonce was used before. Each message needs a new one."];
      case "full": {
        const wait = String(this.freshness.secondsLeft);
        return [
          429,
          "too_many_messages",
          `Your key has sent its share for now. Wait ${wait} s.`,
          { "retry-after": wait },
        ];
      }
    }
    if (this.deps.gate.scopeOf(caller)) return undefined;
    if (this.deps.gate.scopeOf({ ...caller, narrowed: [] }))
      return [403, "grant_missing", "Your sub-grant has expired. Whoever signed it can sign another."];
    const next = `The operator can sign one with: postern grant ${caller.name} --role reader --read DIR`;
    return [403, "grant_missing", `Your key is pinned, but its grant is missing, revoked or expired. ${next}`];
  }

  /** A refusal is counted, not recorded by itself: anyone can cause a flood of them. */
  #refuse(caller: Caller | undefined, ...refusal: Refusal): Response {
    this.deps.journal.refusals.count(refusal[1], caller?.name);
    return problem(...refusal);
  }

  async #sign(request: RequestHead, reply: Reply, share: Share | undefined): Promise<Response> {
    const [status, headers] =
      "status" in reply ? [reply.status, Object.fromEntries(reply.headers)] : [200, fieldsOf(reply)];
    const streamed = headers["content-type"]?.startsWith("text/event-stream");
    const body = "status" in reply ? (streamed ? undefined : new Uint8Array(await reply.arrayBuffer())) : reply.body;
    share?.hold(body?.length ?? 0);
    const head = { status, request, headers: { ...headers, "postern-epoch": this.freshness.epoch } };
    signResponse(this.deps.identity, head, "status" in reply || !isBare(headers) ? body : undefined);
    return new Response(body?.length === 0 ? null : ((body ?? reply.body) as Content), {
      status,
      headers: head.headers,
    });
  }
}
