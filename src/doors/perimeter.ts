// What is checked of every request before anything else.
import type { MiddlewareHandler } from "hono";
import { bodyLimit } from "hono/body-limit";
import { isLoopback } from "../trust/hosts.ts";
import { LIMITS } from "../trust/limits.ts";
import { problem } from "./problem.ts";

const hostnameOf = (url: string): string | undefined => (URL.canParse(url) ? new URL(url).hostname : undefined);

/** A web page can make a browser call loopback, by another name or from its own origin. Both are refused. */
export function ownHostOnly(publicUrl: () => string | undefined): MiddlewareHandler {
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
        return problem(403, "host_foreign", `The Host header does not name this device. ${advice}`);
      if (!publicUrl()) lastOwn = host;
    }
    if (origin !== undefined && !isOwn(origin))
      return problem(403, "origin_foreign", `That Origin may not call this device. ${advice}`);
    return next();
  };
}

const tooLarge = (): Response =>
  problem(413, "body_too_large", `The body is over ${LIMITS.bodyBytes >> 20} MiB. Send less at a time.`);

const limitChunked = bodyLimit({ maxSize: LIMITS.bodyBytes, onError: tooLarge });

/** A declared length is judged without touching the body, which keeps the server's fast path. */
export const smallBodyOnly: MiddlewareHandler = async (c, next) => {
  if (c.req.header("transfer-encoding")) return limitChunked(c, next);
  return Number(c.req.header("content-length")) > LIMITS.bodyBytes ? tooLarge() : next();
};
