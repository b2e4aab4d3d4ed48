// The authorization code flow, refresh and revocation, on the SDK's OAuth client. Loaded on first use.
import {
  type AuthorizationServerMetadata,
  auth,
  computeScopeUnion,
  discoverAuthorizationServerMetadata,
  discoverOAuthProtectedResourceMetadata,
  discoverOAuthServerInfo,
  extractWWWAuthenticateParams,
  type OAuthClientProvider,
  type OAuthDiscoveryState,
  OAuthError,
  RegistrationRejectedError,
  refreshAuthorization,
  selectClientAuthMethod,
  validateAuthorizationResponseIssuer,
} from "@modelcontextprotocol/client";
import { codeOf, Failure, messageOf, usage } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { randomToken } from "../../trust/keys.ts";
import { IssuerFetch, isEncrypted } from "./issuer-fetch.ts";
import type { Choices, Grant, Login, Tokens } from "./login.ts";

const MAX_SCOPE_LENGTH = 4096;
/** RFC 6749 section 5.2: the errors after which the same request cannot succeed. */
const FINAL = ["invalid_grant", "invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope"];

type Client = Grant["client"] & { client_secret?: string; issuer?: string };

/** A sign-in whose redirect has not come yet. It is stored as a secret, since each step may be another process. */
interface Pending {
  server: string;
  state: string;
  redirectUrl: string;
  choices: Choices;
  discovery: OAuthDiscoveryState;
  client?: Client;
  verifier?: string;
  resource?: string;
  authorizationUrl?: string;
}

const metadataOf = ({ metadata }: Grant) => metadata as AuthorizationServerMetadata | undefined;

const issuerOf = ({ authorizationServerMetadata, authorizationServerUrl }: OAuthDiscoveryState): string =>
  authorizationServerMetadata?.issuer ?? authorizationServerUrl;

/** Adds the secret: the operator's own, or the one that registration gave. */
function withSecret(login: Login, client: Client, { clientSecret }: Choices, registered?: string): Client {
  const secret = clientSecret ? login.deps.secrets.get(clientSecret) : registered;
  return secret ? { ...client, client_secret: secret } : client;
}

/** The scopes that a server asks for add up, so that one sign-in serves all its tools. */
export function challengeOf(response: Response, scopeSoFar: string | undefined) {
  const { resourceMetadataUrl, scope, error } = extractWWWAuthenticateParams(response);
  const union = computeScopeUnion(scopeSoFar, scope);
  return {
    challenge: {
      metadataUrl: resourceMetadataUrl?.href,
      scope: Number(union?.length) > MAX_SCOPE_LENGTH ? scope : union,
    },
    lacksScope: response.status === 403 && error === "insufficient_scope",
  };
}

/** Whether a server that has answered 401 has OAuth, and does not just want a fixed token. */
export async function offersLogin(login: Login): Promise<boolean> {
  const server = new URL(login.server ?? "");
  if (!isEncrypted(server)) return false;
  if (login.unauthorized?.metadataUrl) return true;
  const { fetch: fetchFn } = new IssuerFetch(login);
  const metadata = await discoverOAuthProtectedResourceMetadata(server, {}, fetchFn)
    .catch(() => discoverAuthorizationServerMetadata(server.origin, { fetchFn }))
    .catch(() => {});
  return metadata !== undefined;
}

/** The SDK's view of a pending sign-in. It is shown no earlier token, so it always asks for a new one. */
function providerOf(login: Login, pending: Pending, saveTokens: (tokens: Tokens) => void): OAuthClientProvider {
  return {
    redirectUrl: pending.redirectUrl,
    clientMetadata: {
      client_name: "postern",
      redirect_uris: [pending.redirectUrl],
      grant_types: ["authorization_code", "refresh_token"],
      response_types: ["code"],
      token_endpoint_auth_method: selectClientAuthMethod(
        { client_id: "", token_endpoint_auth_method: "none", client_secret: "" } as Client,
        pending.discovery.authorizationServerMetadata?.token_endpoint_auth_methods_supported ?? [],
      ),
    },
    // Its warnings would quote the issuer, unredacted.
    sdkLogger: {},
    state: () => pending.state,
    discoveryState: () => pending.discovery,
    clientInformation: () => pending.client && withSecret(login, pending.client, pending.choices),
    saveClientInformation: (client) => void Object.assign(pending, { client }),
    saveResourceUrl: (resource) => void Object.assign(pending, { resource }),
    saveCodeVerifier: (verifier) => void Object.assign(pending, { verifier }),
    codeVerifier: () => pending.verifier ?? "",
    redirectToAuthorization: ({ href }) => void Object.assign(pending, { authorizationUrl: href }),
    tokens: () => undefined,
    saveTokens,
  };
}

function failure(login: Login, { refusal }: IssuerFetch, error: unknown): Failure {
  if (refusal || codeOf(error) === "usage") return refusal ?? (error as Failure);
  const code = error instanceof OAuthError ? `${error.code}: ` : "";
  const why = oneLine(clip(login.deps.secrets.redact(code + messageOf(error)), 500)).replace(/\.$/, "");
  return new Failure("login_failed", `The sign-in to ${login.name} failed, and nothing has changed. ${why}.`);
}

/** Discovers the issuer, registers if need be, and returns the URL for the operator's browser. */
export async function startLogin(login: Login, given: Choices, defaultRedirectUrl: string) {
  const { name, server = "" } = login;
  if (!isEncrypted(new URL(server)))
    throw usage(`${name}'s token would cross the network unencrypted. Give it an https:// URL.`);
  const { grant, challenge, refused } = login.stored ?? {};
  const named = login.settings.api?.oauth;
  const before = { scope: named?.scope, ...grant?.choices, ...(given.clientId && { clientSecret: undefined }) };
  const choices: Choices = { ...before, ...JSON.parse(JSON.stringify(given)) };
  if (choices.clientSecret && !choices.clientId) throw usage("--client-secret needs --client-id.");
  const redirectUrl = choices.redirectUrl ?? defaultRedirectUrl;
  const ownClient = `Register a client there, with the redirect URL ${redirectUrl}, and run: postern connector login ${name} --client-id ID`;
  const guarded = new IssuerFetch(login, choices.hosts);
  try {
    const resourceMetadataUrl = challenge?.metadataUrl ? new URL(challenge.metadataUrl) : undefined;
    const discovery: OAuthDiscoveryState = named
      ? {
          authorizationServerUrl: named.issuer,
          authorizationServerMetadata: await discoverAuthorizationServerMetadata(named.issuer, {
            fetchFn: guarded.fetch,
          }),
        }
      : await discoverOAuthServerInfo(server, { resourceMetadataUrl, fetchFn: guarded.fetch });
    const [issuer, metadata] = [issuerOf(discovery), discovery.authorizationServerMetadata];
    const formerIssuer = grant && grant.issuer !== issuer ? grant.issuer : undefined;
    if (!metadata && !discovery.resourceMetadata)
      throw usage(
        `${name} publishes no OAuth metadata. If it takes a token: postern connector set ${name} --secret Authorization=SECRET`,
      );
    for (const url of metadata ? [metadata.authorization_endpoint, metadata.token_endpoint] : [issuer])
      guarded.check(new URL(url));
    if (formerIssuer && choices.clientId && !given.clientId)
      throw usage(`${name} now names the issuer ${issuer}, and your client is one of ${formerIssuer}. ${ownClient}`);
    if (metadata && !metadata.registration_endpoint && !choices.clientId)
      throw usage(`${issuer} does not register clients by itself. ${ownClient}`);
    const client = choices.clientId ? { client_id: choices.clientId, issuer } : undefined;
    const pending: Pending = { server, state: randomToken(), redirectUrl, choices, discovery, client };
    const wanted = challenge?.scope && computeScopeUnion(formerIssuer ? undefined : grant?.scope, challenge.scope);
    const scope =
      given.scope ?? (choices.scope && refused !== "scope" ? choices.scope : computeScopeUnion(choices.scope, wanted));
    await auth(
      providerOf(login, pending, () => {}),
      { serverUrl: server, scope, fetchFn: guarded.fetch },
    ).catch((error) => {
      if (!(error instanceof RegistrationRejectedError)) throw error;
      throw usage(`${issuer} refused to register postern (HTTP ${error.status}). ${ownClient}`);
    });
    if (guarded.refusal) throw guarded.refusal;
    login.setSecret("pending", JSON.stringify(pending));
    // Google gives a refresh token only for these two parameters.
    const isGoogle = new URL(String(pending.authorizationUrl)).hostname === "accounts.google.com";
    const url = `${pending.authorizationUrl}${isGoogle ? "&access_type=offline&prompt=consent" : ""}`;
    return { url, issuer, formerIssuer, redirectUrl, scope: new URL(url).searchParams.get("scope") ?? undefined };
  } catch (error) {
    throw failure(login, guarded, error);
  }
}

/** Exchanges the code in the redirect's query for tokens, and stores them. */
export async function finishLogin(login: Login, query: URLSearchParams): Promise<void> {
  const pending: Pending | null = JSON.parse(login.secret("pending") ?? "null");
  if (!pending || pending.server !== login.server || pending.state !== query.get("state"))
    throw usage(`That is not the answer to the latest sign-in. Start again: postern connector login ${login.name}`);
  login.setSecret("pending", undefined);
  const { choices, discovery, resource } = pending;
  const [issuer, metadata] = [issuerOf(discovery), discovery.authorizationServerMetadata];
  const [authorizationCode, iss] = ["code", "iss"].map((key) => query.get(key) ?? undefined);
  const guarded = new IssuerFetch(login, choices.hosts);
  let tokens: Tokens | undefined;
  try {
    // RFC 9207: not even an error is believed from another issuer.
    const issParameterSupported = metadata?.authorization_response_iss_parameter_supported === true;
    validateAuthorizationResponseIssuer({ iss, expectedIssuer: issuer, issParameterSupported });
    if (!authorizationCode)
      throw new Error(
        `${issuer} answered ${query.get("error") ?? "with no code"} ${query.get("error_description") ?? ""}`.trim(),
      );
    const provider = providerOf(login, pending, (given) => (tokens = given));
    await auth(provider, { serverUrl: pending.server, authorizationCode, iss, fetchFn: guarded.fetch });
  } catch (error) {
    throw failure(login, guarded, error);
  }
  const { client_id, client_secret, token_endpoint_auth_method } = pending.client as Client;
  const scope = new URL(String(pending.authorizationUrl)).searchParams.get("scope") ?? undefined;
  const grant = { issuer, metadata, resource, client: { client_id, token_endpoint_auth_method }, scope, choices };
  await login.signIn(grant, tokens as Tokens, client_secret);
}

/** Returns new tokens, or a fault that may pass, or neither if the issuer has refused for good. */
export async function refresh(
  login: Login,
  grant: Grant,
  refreshToken: string,
): Promise<{ tokens?: Tokens; fault?: string }> {
  try {
    const tokens = await refreshAuthorization(grant.issuer, {
      metadata: metadataOf(grant),
      clientInformation: withSecret(login, grant.client, grant.choices, login.secret("client")),
      refreshToken,
      resource: grant.resource,
      fetchFn: new IssuerFetch(login, grant.choices.hosts).fetch,
    });
    return { tokens };
  } catch (error) {
    // Callers read the fault, so it has none of the issuer's words.
    if (!(error instanceof OAuthError))
      return { fault: error instanceof Failure ? error.code.replaceAll("_", " ") : "a faulty answer" };
    return FINAL.includes(error.code) || /refresh_token/.test(error.code) ? {} : { fault: "an error there" };
  }
}

/** RFC 7009. Returns whether the issuer has revoked the tokens. */
export async function revoke(login: Login, grant: Grant): Promise<boolean> {
  const endpoint = grant.metadata?.revocation_endpoint;
  if (typeof endpoint !== "string") return false;
  const client = withSecret(login, grant.client, grant.choices, login.secret("client"));
  const { client_id, client_secret = "" } = client;
  const method = selectClientAuthMethod(client, metadataOf(grant)?.token_endpoint_auth_methods_supported ?? []);
  const isBasic = method === "client_secret_basic";
  const headers = isBasic ? { authorization: `Basic ${btoa(`${client_id}:${client_secret}`)}` } : undefined;
  const identity = isBasic ? {} : { client_id, ...(method !== "none" && { client_secret }) };
  const { fetch } = new IssuerFetch(login, grant.choices.hosts);
  const tokens = [login.secret("refresh"), login.secret("access")].flatMap((token) => token ?? []);
  const answers = await Promise.all(
    tokens.map((token) =>
      fetch(endpoint, { method: "POST", headers, body: new URLSearchParams({ token, ...identity }) }),
    ),
  );
  // An issuer need not be able to revoke an access token.
  return answers[0]?.ok === true;
}
