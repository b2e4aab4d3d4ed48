import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { Denied } from "../trust/effects.ts";
import { ruleFor } from "../trust/hosts.ts";
import type { Connect } from "./connection.ts";

const CAUSES: Record<string, string> = {
  ENOTFOUND: "no such name is known. Check its spelling.",
  EAI_AGAIN: "the device's name server does not answer. The device may be offline.",
  ECONNREFUSED: "nothing listens on that port. Check the port, and that the server runs.",
  ECONNRESET: "it closed the connection early. Try again.",
  ETIMEDOUT: "it does not answer. Try again later.",
  ENETUNREACH: "the device has no route to it. The device may be offline.",
  EHOSTUNREACH: "the device has no route to it. The host may be off.",
  ERR_SSL_WRONG_VERSION_NUMBER: "it does not speak TLS on that port. Try http:// instead.",
  ERR_TLS_CERT_ALTNAME_INVALID: "its certificate is for another name.",
  CERT_HAS_EXPIRED: "its certificate has expired, or the device's clock is wrong.",
  CERT_NOT_YET_VALID: "its certificate is not valid yet, so the device's clock is probably wrong.",
};

/** Explains a network error to a caller. The message holds no text from the server. */
export function unreachable({ host, port }: Connect, error: unknown): Denied | Failure {
  if (error instanceof Denied || error instanceof Failure) return error;
  const code = String(codeOf(error));
  const unknownSigner = /SELF_SIGNED|UNABLE_TO_(GET|VERIFY)/.test(code);
  const cause = unknownSigner
    ? "its certificate is not from an authority that the device trusts. The operator can add one with NODE_EXTRA_CA_CERTS."
    : (CAUSES[code] ?? (code.startsWith("HPE_") ? "its answer is not HTTP." : `${messageOf(error)}.`));
  return new Failure("host_unreachable", `Cannot reach ${ruleFor(host, port)}: ${cause}`);
}
