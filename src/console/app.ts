// The console's routes. The page's files are public, and every other route needs a session.
import files from "page:./page";
import type { HttpBindings } from "@hono/node-server";
import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { getMimeType } from "hono/utils/mime";
import { sameOriginOnly } from "../doors/http/loopback.ts";
import { problem, TOO_LARGE } from "../doors/http/problem.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { LIMITS } from "../protocol/limits.ts";
import { ALLOWED } from "./allowed.ts";
import { type ActionDeps, changes } from "./changes.ts";
import { ExpiringSecrets } from "./expiring-secrets.ts";

const SESSION_MS = 12 * 3_600_000;

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};

/** It holds a chunked body in memory, so it must come after the check of the session. */
const limitBody = bodyLimit({ maxSize: LIMITS.bodyBytes, onError: () => problem(413, "body_too_large", TOO_LARGE) });

/** Not a cookie: a browser would send that to every other port of the host too. */
const CHALLENGE = { "www-authenticate": 'Bearer realm="postern console"' };

const secretOf = (c: Context): string => c.req.header("authorization")?.replace(/^Bearer /, "") ?? "";
const responseOf = (c: Context): HttpBindings["outgoing"] => c.env.outgoing;

/** `onUse` is called whenever a session is used. */
export function consoleApp(deps: ActionDeps, links: ExpiringSecrets, onUse: () => void): Hono {
  const again = `Get a new link with: postern ${deps.remote ? `--on ${deps.remote.target} ` : ""}console`;
  const sessions = new ExpiringSecrets();
  const inSession = (c: Context): boolean => {
    const valid = sessions.has(secretOf(c));
    if (valid) onUse();
    return valid;
  };

  const app = new Hono();
  app.use((c, next) => {
    for (const [name, value] of Object.entries(HEADERS)) responseOf(c).setHeader(name, value);
    return next();
  }, sameOriginOnly);

  for (const [name, content] of Object.entries(files)) {
    const headers = { "content-type": getMimeType(name) ?? "application/octet-stream" };
    app.get(name === "index.html" ? "/" : `/${name}`, (c) => c.body(content, 200, headers));
  }

  app.post("/session", (c) => {
    if (!links.spend(secretOf(c)))
      return problem(401, "link_spent", `This link was used or has expired. ${again}`, CHALLENGE);
    onUse();
    void deps.record("console sign in", {});
    return c.json(sessions.issue(SESSION_MS));
  });

  app.use(async (c, next) =>
    inSession(c) ? next() : problem(401, "session_missing", `You are not signed in. ${again}`, CHALLENGE),
  );

  app.get("/target", (c) => c.json({ target: deps.remote?.target, isFleet: !!deps.remote?.fleet }));

  app.get("/changes", (c) => {
    const lines = changes(deps, () => !responseOf(c).destroyed && inSession(c));
    return new Response(ReadableStream.from(lines), { headers: { "content-type": "application/octet-stream" } });
  });

  // Closing cuts every connection, so it follows the answer. The page takes silence for a failure.
  app.post("/do/consoleClose", (c) => {
    const channel = { emit() {}, signal: c.req.raw.signal };
    responseOf(c).once("close", () =>
      deps.perform("consoleClose", {}, channel).catch((error) => log("error", messageOf(error))),
    );
    return c.json(true);
  });

  for (const action of ALLOWED) {
    app.post(`/do/${action}`, limitBody, async (c) => {
      const channel = { emit() {}, signal: c.req.raw.signal };
      return c.json(((await deps.perform(action, await c.req.json(), channel, c.req.query("on"))) ?? null) as null);
    });
  }

  for (const [name, action] of Object.entries(deps.remote?.fleet ?? {}))
    app.post(`/do/${name}`, limitBody, async (c) => c.json((await action(await c.req.json())) ?? null));

  app.notFound(() => problem(404, "not_found", "The console does not do that."));
  // A 502 says that a remote device was not reached, so the action's outcome is unknown.
  app.onError((error) =>
    problem(error instanceof Failure && error.exit === 3 ? 502 : 400, codeOf(error) ?? "failed", messageOf(error)),
  );
  return app;
}
