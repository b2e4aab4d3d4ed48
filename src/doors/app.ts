// The device's routes, as a function from Request to Response.
import os from "node:os";
import type { HttpBindings } from "@hono/node-server";
import { Hono } from "hono";
import { etag } from "hono/etag";
import type { Secrets } from "../home/secrets.ts";
import type { Journal } from "../journal/journal.ts";
import { codeOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { stackOf } from "../lib/stack.ts";
import { APIS } from "../models/apis.ts";
import { BYTES_ROUTE } from "../protocol/copy.ts";
import { CARRY_ROUTE, SYNC_ROUTE } from "../protocol/fleet-sync.ts";
import { OPERATOR_ROUTE } from "../protocol/operator.ts";
import { SUCCESSION_ROUTE } from "../protocol/succession.ts";
import { HOW_TO_GET_IN, type Skill, signedCard } from "./a2a/card.ts";
import type { A2aDeps } from "./a2a/handler.ts";
import { Admission, type Door } from "./admit/admit.ts";
import type { Refusal } from "./admit/authenticator.ts";
import type { Freshness } from "./admit/freshness.ts";
import {
  bearerChallenge,
  METADATA_ROUTE,
  type OAuthDeps,
  oauthAuthenticator,
  resourceMetadata,
} from "./admit/oauth.ts";
import { operatorSigners } from "./admit/operator.ts";
import { SignatureAuthenticator, type SignatureDeps } from "./admit/signature.ts";
import { tokenAuthenticator } from "./admit/token.ts";
import { bytesDoor } from "./bytes.ts";
import { carryDoor } from "./fleet.ts";
import type { Connections } from "./http/connections.ts";
import { checkPerimeter } from "./http/perimeter.ts";
import { HUB_OFFLINE, problem, TOO_LARGE } from "./http/problem.ts";
import type { Hub } from "./hub/hub.ts";
import type { McpDeps } from "./mcp/mcp.ts";
import { type OperatorDoorDeps, operatorDoor } from "./operator.ts";
import { type PairingDeps, pairingRoutes } from "./pairing.ts";
import { modelsDoor, type RelayDeps, relayDoor } from "./relay/relay.ts";

type DoorDeps = McpDeps & A2aDeps & RelayDeps & PairingDeps & OperatorDoorDeps;
export type AppDeps = SignatureDeps & OAuthDeps & DoorDeps & { journal: Journal; secrets: Secrets };

const SUSPENDED: Refusal = [
  503,
  "config_invalid",
  "This device's config is missing or broken, so it serves only its operator, who can see why with `--on DEVICE doctor`.",
];

/** Until its secrets are known, a device could not keep them out of a result. */
const LOCKED: Refusal = [
  503,
  "secrets_locked",
  "This device's secrets are locked, so it serves only its operator, who can see why with `--on DEVICE doctor`.",
];

const CARD_CACHING = { "cache-control": "max-age=300", vary: "Signature" };

/**
 * What a remote operator needs. It may have to follow a rotation of the device's key first, or bring
 * the fleet's log, which says who the operators are.
 */
const isForRepair = ({ method, url }: Request): boolean => {
  const { pathname } = new URL(url);
  if (method === "GET") return pathname === SUCCESSION_ROUTE;
  return pathname === SYNC_ROUTE || pathname.startsWith(`${OPERATOR_ROUTE}/`);
};

/** A door whose SDK is loaded by the first request, so that a device pays only for those that it uses. */
function onFirstUse(open: () => Promise<Door>): Door {
  let door: Promise<Door> | undefined;
  return async (admitted) => {
    door ??= open();
    return (await door)(admitted);
  };
}

export function createApp(
  deps: AppDeps,
  connections: Connections,
  freshness: Freshness,
  openHub: () => Promise<Hub>,
): (request: Request, env: HttpBindings) => Promise<Response> {
  const { config, identity } = deps;
  // Signatures come first, so that a signed request is judged by its signature alone, whatever else it carries.
  const admission = new Admission(
    [new SignatureAuthenticator(deps, freshness), tokenAuthenticator(deps), oauthAuthenticator(deps)],
    deps.journal,
    connections,
  );

  // Anyone may ask for the public A2A agent card, so it is signed only when it changes.
  let signed: { of: string; card: object } | undefined;
  const card = (skills?: Skill[]): object => {
    config.refresh();
    const { name = os.hostname(), publicUrl = deps.url ?? "" } = config.current;
    const sign = (): object => signedCard(identity, name, publicUrl.replace(/\/+$/, ""), skills);
    if (skills) return sign();
    const of = `${identity.jwk.kid} ${publicUrl} ${name}`;
    if (signed?.of !== of) signed = { of, card: sign() };
    return signed.card;
  };

  // Some clients put a slash after the address that the card gives.
  const app = new Hono({ strict: false });
  const refuse: typeof problem = (...refusal) => {
    deps.journal.refusals.count(refusal[1]);
    return problem(...refusal);
  };

  app.get("/", (c) =>
    c.text(`${HOW_TO_GET_IN.replace(/\. /g, ".\n")}\nThe agent card is at /.well-known/agent-card.json.\n`),
  );
  app.get("/healthz", (c) => c.text("ok\n"));
  // A signed request for the card gets a signed answer, for clients that accept no other.
  const cardDoor = admission.guard(() => Response.json(card()));
  for (const route of ["/.well-known/agent-card.json", "/.well-known/agent.json"]) {
    app.get(route, (c, next) => (c.req.header("signature") ? cardDoor(c) : next()));
    app.get(route, etag(), (c) => c.json(card(), 200, CARD_CACHING));
  }
  for (const path of ["", "/mcp"] as const) {
    app.get(METADATA_ROUTE + path, (c) => {
      const metadata = resourceMetadata(deps, path);
      return metadata ? c.json(metadata) : c.notFound();
    });
  }
  app.get("/.well-known/jwks.json", (c) => c.json({ keys: [identity.jwk] }));

  app.all("/mcp", admission.guard(onFirstUse(async () => (await import("./mcp/mcp.ts")).mcpDoor(deps))));
  app.post("/a2a", admission.guard(onFirstUse(async () => (await import("./a2a/a2a.ts")).a2aDoor(deps, card))));
  app.post(BYTES_ROUTE, admission.guard(bytesDoor(deps.gate), { takesBare: true }));
  for (const api of APIS) app.post(`/v1${api.route}`, admission.guard(relayDoor(deps, api)));
  app.get("/v1/models", admission.guard(modelsDoor(deps)));

  // No token is taken here, and an operator's key needs no grant.
  const operators = new SignatureAuthenticator(deps, freshness, operatorSigners(deps));
  app.post(
    `${OPERATOR_ROUTE}/:action`,
    new Admission([operators], deps.journal, connections).guard(operatorDoor(deps)),
  );

  app.route("/", pairingRoutes(deps));
  app.post(CARRY_ROUTE, admission.guard(carryDoor(deps)));
  app.post(
    "/hub/link",
    admission.guard(async (admitted) => (await openHub()).link(admitted)),
  );
  // A hub relays to devices that cannot listen. Once one has linked to it, it takes these upgrades before this does.
  app.get("/hub/to/:kid", () => problem(503, "hub_offline", HUB_OFFLINE));

  const notFound = (): Response =>
    problem(404, "not_found", "There is nothing here for that method. GET / says what there is.");
  for (const guarded of ["/a2a", "/v1/*"]) app.all(guarded, admission.guard(notFound));
  app.notFound(notFound);
  app.onError((error) => {
    if (codeOf(error) === "body_too_large") return refuse(413, "body_too_large", TOO_LARGE);
    if (codeOf(error) !== "ECONNRESET") log("error", `A request failed: ${stackOf(error)}`);
    return problem(500, "internal", "The device failed to answer. Its log has the cause.");
  });

  return async (request, env) => {
    // A signed request leaves this to the gate. For any other, the config decides whether it gets in.
    const isSigned = "signature" in env.incoming.headers;
    if (config.suspended || !isSigned) config.refresh();
    const closed = config.suspended ? SUSPENDED : deps.secrets.vault.locked && LOCKED;
    const suspended = closed && !isForRepair(request) ? closed : undefined;
    const refusal = checkPerimeter(env.incoming, config.current.publicUrl) ?? suspended;
    const response = refusal ? refuse(...refusal) : await app.fetch(request, env);
    if (response.status === 401) {
      const takesTokens = !isSigned && !isForRepair(request);
      response.headers.set(
        "www-authenticate",
        takesTokens ? bearerChallenge(deps, request) : 'Signature realm="postern"',
      );
    }
    // Clients need the epoch, a token against replay, to sign a request. A signed answer already has it.
    if (!response.headers.has("postern-epoch")) response.headers.set("postern-epoch", freshness.epoch);
    return response;
  };
}
