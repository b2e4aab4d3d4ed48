// Admits a bearer token that the operator made. The answer is not signed: there is no request signature to bind it to.

import type { Gate } from "../../gate/gate.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Token, Tokens } from "../../home/tokens.ts";
import { TOKEN_PREFIX } from "../../home/tokens.ts";
import { isLoopback } from "../../trust/hosts.ts";
import type { Caller } from "../../trust/scope.ts";
import type { RequestHead } from "../../trust/signature.ts";
import type { Authenticated, Authenticator, Refusal } from "./authenticator.ts";

export interface TokenDeps {
  tokens: Tokens;
  config: ConfigFile;
  gate: Gate;
}

/** Anthropic's clients send their key as `x-api-key`. */
const secretOf = ({ headers }: RequestHead): string | undefined =>
  [/^bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1], headers["x-api-key"]].find((secret) =>
    secret?.startsWith(TOKEN_PREFIX),
  );

export const tokenAuthenticator = (deps: TokenDeps): Authenticator => ({
  recognizes: (head) => secretOf(head) !== undefined,
  authenticate: async ({ head }) => authenticate(deps, head.url, secretOf(head) ?? ""),
});

/** Refuses a bearer token that has crossed a network in the clear. `remedy` is what the operator should do then. */
export function refuseExposed({ config }: TokenDeps, url: URL, remedy: string): Refusal | undefined {
  // Without TLS the device listens on loopback only, so any other host name is that of a proxy at `publicUrl`.
  if (url.protocol === "https:" || isLoopback(url.hostname) || config.current.publicUrl?.startsWith("https:")) return;
  const next = `Others may have read this one: the operator should ${remedy}.`;
  return [403, "token_exposed", `A token is accepted only on loopback or over TLS. ${next}`];
}

function authenticate(deps: TokenDeps, url: URL, secret: string): Authenticated | Refusal {
  const token = deps.tokens.withSecret(secret);
  const unknown = "This device has no such token. The operator can make one with: postern token create NAME";
  return (
    refuseExposed(deps, url, "remove it and make another") ??
    (token ? admitToken(deps, token) : [401, "token_unknown", unknown])
  );
}

export function admitToken({ tokens, gate }: TokenDeps, { name, root, admittedBy }: Token): Authenticated | Refusal {
  const caller: Caller = { name, root, id: root, narrowed: [], unsigned: true };
  if (gate.scopeOf(caller)) return { caller };
  if (admittedBy && !gate.deps.isOperator(admittedBy)) {
    const detail = `Whoever made this token is no longer an operator. To keep it, one can run: postern grant ${name} --add`;
    return [403, "grant_missing", detail];
  }
  const next = tokens.powers(root) ? "--add --expires 30d" : "--role reader --read DIR";
  const detail = `The token's grant is revoked or has expired. The operator can run: postern grant ${name} ${next}`;
  return [403, "grant_missing", detail];
}
