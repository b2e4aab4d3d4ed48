// What is checked of every request before anything else.
import type { MiddlewareHandler } from "hono";
import { bodyLimit } from "hono/body-limit";
import { isLoopback } from "../trust/hosts.ts";
import { LIMITS } from "../trust/limits.ts";
import { TOO_LARGE } from "./body.ts";
import { problem } from "./problem.ts";

const hostnameOf = (url: string): string | undefined => (URL.canParse(url) ? new URL(url).hostname : undefined);

/** A web page can make a browser call loopback, by another name or from its own origin. Both are refused. */
export function ownHostOnly(publicUrl: () => string | undefined, refuse = problem): MiddlewareHandler {
  const isOwn = (url: string): boolean => {
    const name = hostnameOf(url);
    return name !== undefined && (isLoopback(name) || name === hostnameOf(publicUrl() ?? ""));
  };
  let lastOwn: string | undefined;
  return async (c, next) => {
    const [host = "", origin] = [c.req.header("host"), c.req.header("origin")];
    const advice = 'Use a loopback address, or have the operator set "publicUrl".';
    const tls = c.env?.incoming?.socket.encrypted;
    if (!tls && host !== lastOwn) {
      if (!isOwn(`http://${host}`))
        return refuse(403, "host_foreign", `The Host header does not name this device. ${advice}`);
      if (!publicUrl()) lastOwn = host;
    }
    if (origin !== undefined && !isOwn(origin))
      return refuse(403, "origin_foreign", `That Origin may not call this device. ${advice}`);
    return next();
  };
}

export const tooLarge = (refuse = problem): Response => refuse(413, "body_too_large", TOO_LARGE);

const limitChunked = bodyLimit({ maxSize: LIMITS.bodyBytes, onError: () => tooLarge() });

/** Judges without touching the body, which keeps the server's fast path. Whatever reads a chunked one counts it. */
export const smallLengthOnly =
  (refuse = problem): MiddlewareHandler =>
  async (c, next) =>
    Number(c.req.header("content-length")) > LIMITS.bodyBytes ? tooLarge(refuse) : next();

/** Holds a chunked body in memory, so it is only for a client that is already known. */
export const smallBodyOnly: MiddlewareHandler = (c, next) =>
  (c.req.header("transfer-encoding") ? limitChunked : smallLengthOnly())(c, next);
