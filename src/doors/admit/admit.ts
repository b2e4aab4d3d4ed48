// Admission: establishes who is calling, bounds what the request may hold, and has the answer signed.
import type { Socket } from "node:net";
import type { HttpBindings } from "@hono/node-server";
import type { Context } from "hono";
import type { Journal } from "../../journal/journal.ts";
import { Failure } from "../../lib/errors.ts";
import { paced } from "../../lib/pacing.ts";
import { BYTES_ROUTE, isBare } from "../../protocol/copy.ts";
import { parseScanned, scanJson } from "../../protocol/json.ts";
import { LIMITS } from "../../protocol/limits.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Fields } from "../../trust/signature.ts";
import type { Connections } from "../http/connections.ts";
import { problem } from "../http/problem.ts";
import type { Authenticated, Authenticator, Refusal } from "./authenticator.ts";
import { readBody } from "./body.ts";
import { RequestQuota, type Reservation } from "./request-quota.ts";

export interface Admitted {
  caller: Caller;
  request: Request;
  socket: Socket;
  headers: Fields;
  body: Uint8Array;
  /**
   * Fails with `json_invalid`, `json_too_deep` or `json_too_large`, which each door reports in its own protocol.
   * A number that would be rounded stays in the raw form of protocol/json.ts, which the gate refuses in arguments.
   */
  json(): unknown;
}

/** A 200 whose body is already in memory. Reading it back from a Response, to sign it, would copy it. */
interface BufferedResponse {
  headers: Fields;
  body: Uint8Array;
  /** Called once all of the body has been written. */
  onSent?: () => void;
}

export type Reply = Response | BufferedResponse;

/** A door turns an admitted request into calls of the gate. */
export type Door = (admitted: Admitted) => Reply | Promise<Reply>;

type HttpContext = Context<{ Bindings: HttpBindings }>;

/** A shorter body is parsed and checked in a few milliseconds, whatever it holds. */
const LARGE_BODY_BYTES = 64 * 1024;

const OVER_QUOTA: Refusal = [
  429,
  "too_many_at_once",
  `Your key has ${LIMITS.requestsPerKey} requests or ${LIMITS.bytesPerKey >> 20} MiB under way, or other keys hold ` +
    "the room, so this request did not run. Send it again once some have ended.",
  { "retry-after": "1" },
];

export class Admission {
  readonly #quota = new RequestQuota();
  #running = 0;

  constructor(
    /** The first that recognizes a request decides alone. If none does, the first of the list words the refusal. */
    private readonly authenticators: [Authenticator, ...Authenticator[]],
    private readonly journal: Journal,
    private readonly connections: Connections,
  ) {}

  /** Puts a door behind admission. `takesBare` admits "bare" chunks of a file copy, whose bodies have no digest. */
  guard(door: Door, { takesBare = false } = {}): (c: Context) => Promise<Response> {
    return async (c: HttpContext) => {
      const sender = await this.#authenticate(c, takesBare);
      if (Array.isArray(sender)) return this.#refuse(sender);
      // Anyone may replay the head of an old request. That must not use up its sender's quota.
      const reservation = sender.accept?.({ dryRun: true }) ? undefined : this.#quota.reserve(sender.caller.root);
      if (!reservation) return this.#answer(c, door, sender, undefined);

      const { incoming, outgoing } = c.env;
      this.connections.assign(incoming.socket, sender.caller.root);
      this.#running++;
      try {
        return await this.#answer(c, door, sender, reservation);
      } finally {
        this.#running--;
        // Held until both the call and the response have ended, since a dropped connection need not end a call.
        if (outgoing.closed) reservation.release();
        else outgoing.once("close", reservation.release);
      }
    };
  }

  #authenticate({ req, env: { incoming } }: HttpContext, takesBare: boolean): Promise<Authenticated | Refusal> {
    const head = { method: req.method, url: new URL(req.url), headers: incoming.headers as Fields };
    const checkSize = async (): Promise<void> => {
      if (head.headers["transfer-encoding"]) await readBody(req.raw, incoming, undefined);
    };
    const authenticator = this.authenticators.find((one) => one.recognizes(head)) ?? this.authenticators[0];
    return authenticator.authenticate({ head, socket: incoming.socket, takesBare, busy: this.#running > 0, checkSize });
  }

  /** Without a reservation the body is only hashed, so that the refusal can still be signed. */
  async #answer(c: HttpContext, door: Door, sender: Authenticated, reservation?: Reservation): Promise<Response> {
    const { caller } = sender;
    const { bytes, digest } = await readBody(c.req.raw, c.env.incoming, reservation);
    const forged = sender.verifyBody?.(bytes ?? digest);
    if (forged) return this.#refuse(forged);
    const refusal = sender.accept?.({ dryRun: false }) ?? (sender.apply && (await sender.apply()));
    const reply = refusal ?? (bytes && reservation ? await enter(c, door, caller, bytes, reservation) : OVER_QUOTA);
    return respond(c, Array.isArray(reply) ? this.#refuse(reply, caller) : reply, sender, reservation);
  }

  /** Refusals are counted, not journaled one by one, because anyone can cause a flood of them. */
  #refuse(refusal: Refusal, caller?: Caller): Response {
    this.journal.refusals.count(refusal[1], caller?.name);
    return problem(...refusal);
  }
}

/** Hands an admitted request to its door. */
async function enter(
  { req, env }: HttpContext,
  door: Door,
  caller: Caller,
  body: Uint8Array,
  reservation: Reservation,
): Promise<Reply | Refusal> {
  if (body.length > LARGE_BODY_BYTES && req.path !== BYTES_ROUTE) await paced(caller.root);
  let fits = true;
  const json = (): unknown => {
    const scanned = scanJson(body);
    // Parsed values can take many times the body's size, and stay in memory for as long as the call runs.
    const bytes = scanned.values * LIMITS.bytesPerValue;
    fits = reservation.fits(bytes);
    if (!fits) throw new Failure("too_many_at_once", "There is no room to parse the request.");
    reservation.add(bytes);
    return parseScanned(scanned);
  };
  const { socket, headers } = env.incoming;
  const reply = await door({ caller, request: req.raw, socket, headers: headers as Fields, body, json });
  return fits ? reply : OVER_QUOTA;
}

/** Signs the reply, unless the sender used a token. For a stream or a chunk of a file copy, only the head is signed. */
async function respond(
  c: HttpContext,
  reply: Reply,
  { sign, streamFilter }: Authenticated,
  reservation?: Reservation,
): Promise<Response> {
  if (!("status" in reply)) {
    const { headers, body, onSent } = reply;
    if (onSent) c.env.outgoing.once("finish", onSent);
    if (!sign) return new Response(body, { headers });
    reservation?.add(body.length);
    return new Response(body, { headers: sign(200, headers, isBare(headers) ? undefined : body) });
  }
  if (!sign) return reply;
  const [status, headers] = [reply.status, Object.fromEntries(reply.headers)];
  if (headers["content-type"]?.startsWith("text/event-stream")) {
    const stream = streamFilter ? reply.body?.pipeThrough(streamFilter()) : reply.body;
    return new Response(stream, { status, headers: sign(status, headers, undefined) });
  }
  const body = new Uint8Array(await reply.arrayBuffer());
  reservation?.add(body.length);
  return new Response(body.length > 0 ? body : null, { status, headers: sign(status, headers, body) });
}
