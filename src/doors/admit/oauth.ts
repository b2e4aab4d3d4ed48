// postern as an OAuth resource server: it says who the issuer is, and admits the subjects that the operator has named.
import type { Clock } from "../../lib/clock.ts";
import { Failure } from "../../lib/errors.ts";
import { clip, oneLine, quoted } from "../../lib/text.ts";
import type { RequestHead } from "../../trust/signature.ts";
import type { AccessTokens } from "./access-token.ts";
import type { Authenticator } from "./authenticator.ts";
import { admitToken, refuseExposed, type TokenDeps } from "./token.ts";

export interface OAuthDeps extends TokenDeps {
  clock: Clock;
  /** Where the device listens. */
  url?: string;
}

export const METADATA_ROUTE = "/.well-known/oauth-protected-resource";

/** From the config and never from the Host header, with which a sender could choose the audience. */
const baseOf = ({ config, url = "" }: OAuthDeps): string =>
  new URL(config.current.publicUrl ?? url).href.replace(/\/+$/, "");

/** RFC 9728. An MCP client names the endpoint as its resource, and any other client the whole device. */
export function resourceMetadata(deps: OAuthDeps, path: "" | "/mcp"): object | undefined {
  const { oauth } = deps.config.current;
  return (
    oauth && {
      resource: baseOf(deps) + path,
      authorization_servers: [oauth.issuer],
      bearer_methods_supported: ["header"],
      scopes_supported: oauth.scopes,
    }
  );
}

/** The WWW-Authenticate field of a 401 from a route that takes tokens (RFC 6750, section 3). */
export function bearerChallenge(deps: OAuthDeps, { url, headers }: Request): string {
  const { oauth } = deps.config.current;
  const path = /^\/mcp\/?$/.test(new URL(url).pathname) ? "/mcp" : "";
  const parameters = [
    'realm="postern"',
    (headers.has("authorization") || headers.has("x-api-key")) && 'error="invalid_token"',
    oauth && `resource_metadata="${baseOf(deps)}${METADATA_ROUTE}${path}"`,
    oauth?.scopes && `scope="${oauth.scopes.join(" ")}"`,
  ];
  return `Bearer ${parameters.filter(Boolean).join(", ")}`;
}

const bearerOf = ({ headers }: RequestHead): string | undefined =>
  /^bearer +(\S+)$/i.exec(headers.authorization ?? "")?.[1];

/** It follows the authenticator of postern's own tokens, and takes every other bearer token. */
export function oauthAuthenticator(deps: OAuthDeps): Authenticator {
  const { config, tokens, clock } = deps;
  let verifier: AccessTokens | undefined;
  return {
    recognizes: (head) => config.current.oauth !== undefined && bearerOf(head) !== undefined,

    async authenticate({ head }) {
      const exposed = refuseExposed(deps, head.url, "have the issuer revoke it");
      if (exposed) return exposed;
      const { issuer = "", audience } = config.current.oauth ?? {};
      const { AccessTokens } = await import("./access-token.ts");
      if (verifier?.issuer !== issuer) verifier = new AccessTokens(issuer);
      const audiences = audience ? [audience] : ["", "/", "/mcp"].map((path) => baseOf(deps) + path);
      let subject: string;
      try {
        subject = await verifier.subjectOf(bearerOf(head) ?? "", audiences, () => clock.now());
      } catch (error) {
        if (!(error instanceof Failure)) throw error;
        // A 401 would send the client to sign in again, which mends no fault of this device.
        return [error.code.startsWith("token_") ? 401 : 503, error.code, error.message];
      }
      const token = tokens.withSubject({ issuer, subject });
      if (token) return admitToken(deps, token);
      const next = `postern token create NAME --subject ${quoted(clip(oneLine(subject), 255))} --role reader --read DIR`;
      return [403, "subject_unknown", `You are signed in, but not named on this device. The operator can run: ${next}`];
    },
  };
}
