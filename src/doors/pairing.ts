// The routes that bypass admission, because they take a key that is not pinned yet. Each message carries its own
// signatures, and a stranger's costs one lookup: nothing is written, journaled or kept.
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import type * as z from "zod";
import { ownSuccessions } from "../home/successions.ts";
import { Failure } from "../lib/errors.ts";
import { answerSync } from "../operator/fleet/answer.ts";
import type { FleetDeps } from "../operator/fleet/apply.ts";
import { type FollowDeps, followPeer } from "../operator/pairing/key.ts";
import { welcome } from "../operator/pairing/welcome.ts";
import type { OperatorDeps } from "../operator/remote/operators.ts";
import { MAX_SYNC_BYTES, SYNC_ROUTE, syncRequestSchema } from "../protocol/fleet-sync.ts";
import { joinSchema, PAIRING_ROUTE } from "../protocol/invitation.ts";
import { parseJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { SUCCESSION_ROUTE, successionsSchema } from "../protocol/succession.ts";
import { problem } from "./http/problem.ts";

export type PairingDeps = FleetDeps & FollowDeps & OperatorDeps;

function post<T>(
  app: Hono,
  route: string,
  schema: z.ZodType<T>,
  act: (message: T) => Promise<object>,
  maxSize: number = LIMITS.pairingBytes,
): void {
  const onError = (): Response => problem(413, "body_too_large", `The body is over ${maxSize} bytes.`);
  app.post(route, bodyLimit({ maxSize, onError }), async (c) => {
    try {
      const parsed = schema.safeParse(parseJson(await c.req.text()));
      if (parsed.success) return c.json(await act(parsed.data));
      return problem(400, "message_invalid", "This device cannot read the message. Upgrade postern on both sides.");
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      return problem(error.code.startsWith("json_") ? 400 : 403, error.code, error.message);
    }
  });
}

export function pairingRoutes(deps: PairingDeps): Hono {
  let cached: { of: string; successions: object[] } | undefined;
  const app = new Hono().get(SUCCESSION_ROUTE, (c) => {
    const { jwk } = deps.identity;
    if (cached?.of !== jwk.kid) cached = { of: jwk.kid, successions: ownSuccessions(deps.home, jwk) };
    return c.json({ successions: cached.successions });
  });
  post(app, PAIRING_ROUTE, joinSchema, (join) => welcome(deps, join));
  post(app, SUCCESSION_ROUTE, successionsSchema, async ({ successions }) => ({
    kid: (await followPeer(deps, successions)).key.kid,
  }));
  post(app, SYNC_ROUTE, syncRequestSchema, (request) => answerSync(deps, request), MAX_SYNC_BYTES);
  return app;
}
