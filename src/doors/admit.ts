// Who is calling? Verifies each message, and signs its answer.
import type { Context } from "hono";
import { ownKeys } from "../home/successions.ts";
import type { Parts } from "../operator/parts.ts";
import { Failure } from "../trust/errors.ts";
import { parseJson } from "../trust/json.ts";
import type { Caller } from "../trust/scope.ts";
import { type Claim, claimOf, type RequestHead, signResponse, verifyClaim, verifyDigest } from "../trust/signature.ts";
import { markingOf, traceOf } from "../trust/travel.ts";
import { bearerOf, holderOf } from "./bearer.ts";
import { HOW_TO_GET_IN } from "./card.ts";
import type { Freshness } from "./freshness.ts";
import { problem } from "./problem.ts";
import { Signers } from "./signers.ts";

/** A request that was let in. */
export interface Admitted {
  caller: Caller;
  request: Request;
  /** Fails with `json_invalid` or `json_too_deep`, which each door words in its own protocol. */
  json(): unknown;
}

/** A door turns a request into calls of the gate. */
export type Door = (admitted: Admitted) => Response | Promise<Response>;

const utf8 = new TextDecoder();

export class Admission {
  readonly #signers: Signers;

  constructor(
    private readonly parts: Parts,
    private readonly freshness: Freshness,
  ) {
    this.#signers = new Signers(parts.pins, () => ownKeys(parts.home, parts.identity.jwk));
  }

  /** The route handler that puts a door behind admission. */
  guard(door: Door): (c: Context) => Promise<Response> {
    return async (c) => {
      const head: RequestHead = { method: c.req.method, url: new URL(c.req.url), headers: c.req.header() };
      const secret = bearerOf(head);
      if (secret) return this.#unsigned(door, holderOf(this.parts, head, secret), c.req.raw);
      let signed: { caller: Caller; claim: Claim; body: Uint8Array };
      try {
        signed = await this.#verify(head, c.req.raw);
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        const detail = error.code === "signature_invalid" ? error.message : `${error.message} ${HOW_TO_GET_IN}`;
        return this.#refuse(undefined, 401, error.code, detail);
      }
      const { caller, claim, body } = signed;
      const json = (): unknown => parseJson(utf8.decode(body));
      return this.#sign(head, this.#refusal(head, caller, claim) ?? (await door({ caller, request: c.req.raw, json })));
    };
  }

  /** The answer is not signed either: there is no request's signature for it to cover. */
  async #unsigned(door: Door, caller: ReturnType<typeof holderOf>, request: Request): Promise<Response> {
    if (Array.isArray(caller)) return this.#refuse(undefined, ...caller);
    const body = await request.arrayBuffer();
    return door({ caller, request, json: () => parseJson(utf8.decode(body)) });
  }

  /** The body is read only once the head is known to come from a pinned key. */
  async #verify(head: RequestHead, request: Request): Promise<{ caller: Caller; claim: Claim; body: Uint8Array }> {
    const claim = claimOf(head);
    const { caller, key, x } = this.#signers.of(claim.keyid, head.headers["postern-grant"]);
    verifyClaim(claim, key);
    const body = new Uint8Array(await request.arrayBuffer());
    verifyDigest(head.headers, body);
    const proof = { base: claim.base, signature: claim.signature.toString("base64"), key: x };
    const [trace, marking] = [traceOf(head.headers["postern-trace"]), markingOf(head.headers["postern-label"])];
    return { caller: { ...caller, proof, trace, label: marking?.label }, claim, body };
  }

  #refusal({ headers }: RequestHead, caller: Caller, { keyid, nonce }: Claim): Response | undefined {
    const { kid } = this.parts.identity.jwk;
    if (headers["postern-audience"] !== kid) {
      return this.#refuse(
        caller,
        401,
        "audience_wrong",
        `The message is for another device. This one's key is ${kid}.`,
      );
    }
    switch (this.freshness.spend(caller.root, headers["postern-epoch"] ?? "", `${keyid} ${nonce}`)) {
      case "epoch_stale":
        return this.#refuse(
          caller,
          401,
          "epoch_stale",
          "Sign again with the same nonce and this answer's Postern-Epoch.",
        );
      case "replayed":
        return this.#refuse(caller, 401, "replayed", "This nonce was used before. Each message needs a new one.");
      case "full": {
        const wait = String(this.freshness.secondsLeft);
        return this.#refuse(caller, 429, "too_many_messages", `Your key has sent its share for now. Wait ${wait} s.`, {
          "retry-after": wait,
        });
      }
    }
    if (this.parts.gate.scopeOf(caller)) return undefined;
    if (this.parts.gate.scopeOf({ ...caller, narrowed: [] })) {
      return this.#refuse(
        caller,
        403,
        "grant_missing",
        "Your sub-grant has expired. Whoever signed it can sign another.",
      );
    }
    const next = `The operator can sign one with: postern grant ${caller.name} --role reader --read DIR`;
    return this.#refuse(
      caller,
      403,
      "grant_missing",
      `Your key is pinned, but its grant is missing, revoked or expired. ${next}`,
    );
  }

  /** A refusal is counted, not recorded by itself: anyone can cause a flood of them. */
  #refuse(caller: Caller | undefined, ...refusal: Parameters<typeof problem>): Response {
    this.parts.journal.refusals.count(refusal[1], caller?.name);
    return problem(...refusal);
  }

  async #sign(request: RequestHead, response: Response): Promise<Response> {
    const { status } = response;
    const headers: Record<string, string> = {
      ...Object.fromEntries(response.headers),
      "postern-epoch": this.freshness.epoch,
    };
    const streamed = headers["content-type"]?.startsWith("text/event-stream");
    const body = streamed ? undefined : new Uint8Array(await response.arrayBuffer());
    signResponse(this.parts.identity, { status, headers, request }, body);
    return new Response(body ? (body.length > 0 ? body : null) : response.body, { status, headers });
  }
}
