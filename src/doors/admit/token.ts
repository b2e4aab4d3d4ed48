// Admits a bearer token that the operator made. The answer is not signed: there is no request signature to bind it to.

import type { Gate } from "../../gate/gate.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Tokens } from "../../home/tokens.ts";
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

function secretOf({ headers }: RequestHead): string | undefined {
  const secret = /^bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];
  return secret?.startsWith(TOKEN_PREFIX) ? secret : undefined;
}

export const tokenAuthenticator = (deps: TokenDeps): Authenticator => ({
  recognizes: (head) => secretOf(head) !== undefined,
  authenticate: async ({ head }) => authenticate(deps, head.url, secretOf(head) ?? ""),
});

function authenticate({ tokens, config, gate }: TokenDeps, url: URL, secret: string): Authenticated | Refusal {
  // Without TLS the device listens on loopback only, so any other host name is that of a proxy at `publicUrl`.
  if (url.protocol !== "https:" && !isLoopback(url.hostname) && !config.current.publicUrl?.startsWith("https:")) {
    const next = "Others may have read this one: the operator should remove it and make another.";
    return [403, "token_exposed", `A token is accepted only on loopback or over TLS. ${next}`];
  }
  const token = tokens.withSecret(secret);
  if (!token) {
    const detail = "This device has no such token. The operator can make one with: postern token create NAME";
    return [401, "token_unknown", detail, { "www-authenticate": 'Bearer error="invalid_token"' }];
  }
  const { name, root } = token;
  const caller: Caller = { name, root, id: root, narrowed: [], unsigned: true };
  if (gate.scopeOf(caller)) return { caller };
  const next = tokens.powers(root) ? "--add --expires 30d" : "--role reader --read DIR";
  const detail = `The token's grant is revoked or has expired. The operator can run: postern grant ${name} ${next}`;
  return [403, "grant_missing", detail];
}
