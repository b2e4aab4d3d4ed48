// What is checked of every request before anything else.
import type { IncomingMessage } from "node:http";
import type { MiddlewareHandler } from "hono";
import { bodyLimit } from "hono/body-limit";
import { LIMITS } from "../../protocol/limits.ts";
import { isLoopback } from "../../trust/hosts.ts";
import { TOO_LARGE } from "../admit/body.ts";
import { problem } from "./problem.ts";

const hostnameOf = (url: string): string | undefined => (URL.canParse(url) ? new URL(url).hostname : undefined);

export const tooLarge = (refuse = problem): Response => refuse(413, "body_too_large", TOO_LARGE);

/**
 * A web page can make a browser call loopback, by another name or from its own origin. Both are refused. So is a
 * declared length that is too large; whatever reads a chunked body counts it.
 */
export function perimeter(
  publicUrl: () => string | undefined,
  refuse: typeof problem,
): (incoming: IncomingMessage) => Response | undefined {
  const isOwn = (url: string): boolean => {
    const name = hostnameOf(url);
    return name !== undefined && (isLoopback(name) || name === hostnameOf(publicUrl() ?? ""));
  };
  let lastOwn: string | undefined;
  return ({ headers: { host = "", origin, "content-length": length }, socket }) => {
    const advice = 'Use a loopback address, or have the operator set "publicUrl".';
    if (!("encrypted" in socket) && host !== lastOwn) {
      if (!isOwn(`http://${host}`))
        return refuse(403, "host_foreign", `The Host header does not name this device. ${advice}`);
      if (!publicUrl()) lastOwn = host;
    }
    if (origin !== undefined && !isOwn(origin))
      return refuse(403, "origin_foreign", `That Origin may not call this device. ${advice}`);
    return Number(length) > LIMITS.bodyBytes ? tooLarge(refuse) : undefined;
  };
}

/** Holds a chunked body in memory, so it is only for a client that is already known. */
export const smallBodyOnly: MiddlewareHandler = bodyLimit({ maxSize: LIMITS.bodyBytes, onError: () => tooLarge() });
