// A connector's OAuth sign-in: what is stored of it, and the bearer token on its requests. Tokens are stored secrets,
// so they are redacted from every result and log.
import * as z from "zod";
import { readStored, writeStored } from "../../home/stored.ts";
import { attempt, messageOf } from "../../lib/errors.ts";
import { removeFile } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import type { ConnectorDeps } from "../connector.ts";
import type { Settings } from "../settings.ts";

/** A token is refreshed once this part of its lifetime has passed. */
const REFRESH_AFTER = 0.9;

/** `previous` is the access token before the last refresh, which may still be valid and so stays redacted. */
const SECRETS = ["refresh", "access", "previous", "client", "pending"] as const;
type SecretKind = (typeof SECRETS)[number];

/** What the operator chose. The next sign-in reuses it. */
const choicesSchema = z.object({
  clientId: z.string().optional(),
  /** The name of a stored secret. */
  clientSecret: z.string().optional(),
  redirectUrl: z.string().optional(),
  scope: z.string().optional(),
  /** Private addresses at which the issuer may be. */
  hosts: z.array(z.string()).optional(),
});
export type Choices = z.infer<typeof choicesSchema>;

/** All that a refresh needs. It is fixed at the sign-in, so that the server cannot later send a token elsewhere. */
const grantSchema = z.object({
  issuer: z.string(),
  metadata: z.looseObject({}).optional(),
  resource: z.string().optional(),
  client: z.object({ client_id: z.string(), token_endpoint_auth_method: z.string().optional() }),
  scope: z.string().optional(),
  choices: choicesSchema,
  /** By the device's clock. */
  refreshAt: z.number().optional(),
  expiresAt: z.number().optional(),
});
export type Grant = z.infer<typeof grantSchema>;

const storedSchema = z.object({
  /** The URL that all of this is for. */
  server: z.string(),
  grant: grantSchema.optional(),
  /** From the server's last `WWW-Authenticate`. */
  challenge: z.object({ metadataUrl: z.string().optional(), scope: z.string().optional() }).optional(),
  refused: z.enum(["token", "scope"]).optional(),
});
type Stored = z.infer<typeof storedSchema>;

export interface Tokens {
  access_token: string;
  refresh_token?: string;
  expires_in?: number;
  scope?: string;
}

export interface LoginStatus {
  state: "signed in" | "signed out" | "expired" | "needs scope";
  issuer?: string;
  scope?: string;
}

/** By file. An issuer may revoke a whole grant if one refresh token is used twice. */
const changes = new KeyedMutex();

export class Login {
  /** The challenge of the last 401 that this object saw. */
  unauthorized: Stored["challenge"];
  readonly #file: string;
  /** Why the last refresh failed, if trying again may help. */
  #refreshFault: string | undefined;
  #hasWarned = false;

  constructor(
    readonly deps: ConnectorDeps,
    readonly name: string,
    readonly settings: Settings,
    /** A trial run stores no refusal. */
    private readonly trial = false,
  ) {
    this.#file = deps.home.state("logins", `${name}.json`);
  }

  /** The connector's URL, unless it has none or the operator has bound a credential of their own. */
  get server(): string | undefined {
    const { url, env, secrets, api } = this.settings;
    if (api && !api.oauth) return undefined;
    return Object.keys({ ...env, ...secrets }).some((header) => /^authorization$/i.test(header)) ? undefined : url;
  }

  /** Undefined also if it is for another URL. One that cannot be read counts as signed out. */
  get stored(): Stored | undefined {
    const { server } = this;
    if (!server) return undefined;
    try {
      const stored = readStored(this.#file, storedSchema);
      return stored?.server === server ? stored : undefined;
    } catch (error) {
      if (!this.#hasWarned) log("warn", `The connector ${this.name} is signed out. ${messageOf(error)}`);
      this.#hasWarned = true;
      return { server };
    }
  }

  get status(): LoginStatus | undefined {
    const { stored } = this;
    if (!stored?.grant) return stored || (this.server && this.settings.api) ? { state: "signed out" } : undefined;
    const { issuer, scope, expiresAt = Number.POSITIVE_INFINITY } = stored.grant;
    const ranOut = !this.#has("refresh") && (!this.#has("access") || this.deps.gate.deps.now() > expiresAt);
    if (ranOut || stored.refused === "token") return { state: "expired", issuer, scope };
    return { state: stored.refused ? "needs scope" : "signed in", issuer, scope };
  }

  /** What is wrong with the sign-in, as a phrase that follows "It". */
  get problem(): string | undefined {
    const { state = "signed in", issuer } = this.status ?? {};
    if (state === "signed in") return this.#refreshFault;
    const what = {
      "signed out": "needs a sign-in",
      expired: `needs a new sign-in, since the one at ${issuer} has expired`,
      "needs scope": "needs a sign-in with more scope for some calls",
    }[state];
    return `${what}. The operator runs "postern connector login ${this.name}"`;
  }

  secret(kind: SecretKind): string | undefined {
    return this.#has(kind) ? this.deps.secrets.get(this.#secretName(kind)) : undefined;
  }

  setSecret(kind: SecretKind, value: string | undefined): void {
    if (value) this.deps.secrets.set(this.#secretName(kind), value);
    else if (this.#has(kind)) this.deps.secrets.remove(this.#secretName(kind));
  }

  /** Replaces the sign-in. The old tokens go first, so that a crash cannot leave them with the new issuer. */
  signIn(grant: Grant, tokens: Tokens, clientSecret: string | undefined): Promise<void> {
    return changes.run(this.#file, async () => {
      const [challenge, previous] = [this.stored?.challenge, attempt(() => this.secret("access"))];
      for (const kind of SECRETS) this.setSecret(kind, kind === "previous" ? previous : undefined);
      writeStored(this.#file, { server: this.server, grant, challenge });
      this.setSecret("client", clientSecret);
      this.#keep(grant, tokens);
    });
  }

  /** Records that the server wants a sign-in. */
  markNeeded(): void {
    this.#update({});
  }

  /**
   * Deletes all that is stored, for whichever URL, and returns whether the issuer has also revoked the tokens. With
   * `isNeeded`, it then shows as signed out.
   */
  signOut(isNeeded = false): Promise<boolean> {
    return changes.run(this.#file, async () => {
      const grant = this.stored?.grant;
      // It reads the tokens at once, so their deletion does not wait for the issuer.
      const revoking = grant && (await import("./oauth.ts")).revoke(this, grant).catch(() => false);
      for (const kind of SECRETS) this.setSecret(kind, undefined);
      removeFile(this.#file);
      if (isNeeded) this.markNeeded();
      return (await revoking) === true;
    });
  }

  /** Wraps the transport's `fetch`. After a 401 the server has run nothing, so the request is safe to send again. */
  authorizing(baseFetch: typeof fetch): typeof fetch {
    if (!this.server) return baseFetch;
    // A secret that cannot be read fails the start, with its own remedy.
    this.secret("access");
    return async (input, init) => {
      const current = (): string | undefined => this.stored?.grant && this.secret("access");
      let token = current();
      const send = (): Promise<Response> => {
        const headers = new Headers(init?.headers);
        token = current();
        if (token) headers.set("authorization", `Bearer ${token}`);
        return baseFetch(input, { ...init, headers });
      };
      const isDue = this.deps.gate.deps.now() > (this.stored?.grant?.refreshAt ?? Number.POSITIVE_INFINITY);
      if (isDue) await this.#refresh(token);
      let response = await send();
      // Some servers refuse the optional stream of notifications whatever the token.
      if (init?.method !== "POST" && !this.settings.api) return response;
      if (response.status === 401 && !isDue) await this.#refresh(token);
      if (response.status === 401 && current() !== token) {
        await response.body?.cancel();
        response = await send();
      }
      if (current() === token) await this.#noteAnswer(response);
      return response;
    };
  }

  async #noteAnswer(response: Response): Promise<void> {
    if (response.ok && this.stored?.refused === "token") this.#update({ refused: undefined });
    if (response.status !== 401 && response.status !== 403) return;
    const { challengeOf } = await import("./oauth.ts");
    const { challenge, lacksScope } = challengeOf(response, this.stored?.challenge?.scope);
    if (response.status === 401) this.unauthorized = challenge;
    const isAboutLogin = response.status === 401 ? this.stored || challenge.metadataUrl : lacksScope;
    if (this.trial || !isAboutLogin || (this.#refreshFault && !lacksScope)) return;
    this.#update({ challenge, refused: lacksScope ? "scope" : "token" });
  }

  /** Requests that need it at the same time share one refresh. It does nothing if `stale` has been replaced. */
  #refresh(stale: string | undefined): Promise<void> {
    if (changes.busy(this.#file)) return changes.run(this.#file, async () => {});
    return changes.run(this.#file, async () => {
      const grant = this.stored?.grant;
      const refreshToken = grant && this.secret("refresh");
      this.#refreshFault = undefined;
      if (!refreshToken || this.secret("access") !== stale) return;
      const { tokens, fault } = await (await import("./oauth.ts")).refresh(this, grant, refreshToken);
      if (tokens) this.#keep(grant, tokens);
      else if (fault) this.#refreshFault = `could not renew its sign-in at ${grant.issuer} (${fault}). Try again later`;
      else {
        this.setSecret("refresh", undefined);
        this.#update({ grant: { ...grant, expiresAt: 0 } });
      }
    });
  }

  /** The refresh token is stored first, since the issuer may have voided the old one. */
  #keep(grant: Grant, { access_token, refresh_token, expires_in, scope = grant.scope }: Tokens): void {
    this.setSecret("refresh", refresh_token);
    if (this.#has("access")) this.setSecret("previous", this.secret("access"));
    this.setSecret("access", access_token);
    const after = (part: number) => (expires_in ? this.deps.gate.deps.now() + expires_in * 1000 * part : undefined);
    this.#refreshFault = undefined;
    this.#update({ grant: { ...grant, scope, refreshAt: after(REFRESH_AFTER), expiresAt: after(1) } });
  }

  #update(change: Partial<Stored>): void {
    const { stored } = this;
    const next = { server: this.server, ...stored, ...change };
    if (JSON.stringify(next) !== JSON.stringify(stored)) writeStored(this.#file, next);
  }

  #secretName(kind: SecretKind): string {
    return `${this.name}.oauth-${kind}`;
  }

  #has(kind: SecretKind): boolean {
    return this.deps.secrets.names().includes(this.#secretName(kind));
  }
}
