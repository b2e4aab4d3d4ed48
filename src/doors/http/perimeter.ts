// The checks that every request to the device's port passes first.
import type { IncomingMessage } from "node:http";
import { LIMITS } from "../../protocol/limits.ts";
import { isLoopback } from "../../trust/hosts.ts";
import type { Refusal } from "../admit/authenticator.ts";
import { TOO_LARGE } from "./problem.ts";

const ADVICE = 'Use a loopback address, or have the operator set "publicUrl".';

const hostnameOf = (url: string): string | undefined => (URL.canParse(url) ? new URL(url).hostname : undefined);

/**
 * A web page can make a browser call loopback, by DNS rebinding or from its own origin. Both are refused. So is a
 * declared length that is too large; a chunked body is counted as it is read.
 */
export function checkPerimeter({ headers, socket }: IncomingMessage, publicUrl = ""): Refusal | undefined {
  const isOwn = (url: string): boolean => {
    const name = hostnameOf(url);
    return name !== undefined && (isLoopback(name) || name === hostnameOf(publicUrl));
  };
  if (!("encrypted" in socket) && !isOwn(`http://${headers.host ?? ""}`))
    return [403, "host_foreign", `The Host header does not name this device. ${ADVICE}`];
  if (headers.origin !== undefined && !isOwn(headers.origin))
    return [403, "origin_foreign", `That Origin may not call this device. ${ADVICE}`];
  return Number(headers["content-length"]) > LIMITS.bodyBytes ? [413, "body_too_large", TOO_LARGE] : undefined;
}
