// Verifies an OAuth access token: a JWT that the operator's issuer has signed for this device, and that holds now.
import { setTimeout as sleep } from "node:timers/promises";
import { createLocalJWKSet } from "jose/jwks/local";
import { decodeJwt } from "jose/jwt/decode";
import { jwtVerify } from "jose/jwt/verify";
import { attempt, codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { fetchIssuerKeys } from "../../peers/issuer.ts";

/** How long a key that the issuer has withdrawn can still be taken. */
const MAX_KEY_AGE_MS = 5 * 60_000;
/** Anyone can send a token with an unknown key. That must not make this device flood the issuer. */
const MIN_FETCH_INTERVAL_MS = 2000;
/** How far the issuer's clock may be ahead. A token gets no extra time at its end. */
const CLOCK_TOLERANCE_S = 60;

const ALGORITHMS = "RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA Ed25519".split(" ");
const MAYBE_ROTATED = ["ERR_JWKS_NO_MATCHING_KEY", "ERR_JWS_SIGNATURE_VERIFICATION_FAILED"];

type Keys = ReturnType<typeof createLocalJWKSet>;

const invalid = (why: string): Failure => new Failure("token_invalid", why);

export class AccessTokens {
  #known: { keys: Keys; at: number } | undefined;
  #fetching: Promise<Keys> | undefined;
  #lastFetch = Number.NEGATIVE_INFINITY;
  #lastFault: string | undefined;

  constructor(readonly issuer: string) {}

  /** Fails with `token_invalid`, `token_expired`, `clock_behind` or `issuer_unreachable`. */
  async subjectOf(token: string, audience: string[], now: () => number): Promise<string> {
    const claimed = attempt(() => decodeJwt(token));
    if (!claimed) throw invalid("The token is not a signed JWT. The issuer must make those for this resource.");
    if (claimed.iss !== this.issuer) throw invalid(`The token is not from ${this.issuer}.`);

    const options = { issuer: this.issuer, audience, algorithms: ALGORITHMS, requiredClaims: ["sub", "exp", "iat"] };
    const verify = (keys: Keys) =>
      jwtVerify(token, keys, { ...options, currentDate: new Date(now()), clockTolerance: CLOCK_TOLERANCE_S });
    const known = this.#known && performance.now() - this.#known.at < MAX_KEY_AGE_MS ? this.#known.keys : undefined;
    const expired = new Failure("token_expired", "The token has expired. Get a new one from the issuer.");
    const { payload } = await verify(known ?? (await this.#fetch()))
      .catch(async (error) => {
        if (known && MAYBE_ROTATED.includes(codeOf(error) ?? "")) return verify(await this.#fetch());
        throw error;
      })
      .catch((error) => {
        if (error instanceof Failure) throw error;
        if (codeOf(error) === "ERR_JWT_EXPIRED") throw expired;
        const isForOther = error.claim === "aud";
        throw invalid(isForOther ? `The token is not for ${audience[0]}.` : `The token is refused: ${error.message}.`);
      });

    const { sub, exp = 0, iat = 0, cnf } = payload;
    if (exp * 1000 <= now()) throw expired;
    // A device that has booted in 1970 would otherwise take every token that has ever expired.
    if ((iat - CLOCK_TOLERANCE_S) * 1000 > now())
      throw new Failure("clock_behind", "This device's clock is behind the issuer's. The operator must set it.");
    if (cnf) throw invalid("The token is bound to a key (DPoP or mutual TLS). This device takes only bearer tokens.");
    if (typeof sub !== "string") throw invalid("The token's subject is not text.");
    return sub;
  }

  /** Requests share a fetch. One that comes too soon waits for it, so that a new key is never refused. */
  #fetch(): Promise<Keys> {
    this.#fetching ??= this.#fetchWhenDue().finally(() => {
      [this.#fetching, this.#lastFetch] = [undefined, performance.now()];
    });
    return this.#fetching;
  }

  async #fetchWhenDue(): Promise<Keys> {
    await sleep(Math.max(0, this.#lastFetch + MIN_FETCH_INTERVAL_MS - performance.now()));
    try {
      const keys = createLocalJWKSet(await fetchIssuerKeys(this.issuer));
      [this.#known, this.#lastFault] = [{ keys, at: performance.now() }, undefined];
      return keys;
    } catch (error) {
      // The cause can name addresses inside the operator's network, and the sender is not yet known.
      if (this.#lastFault !== messageOf(error)) log("warn", messageOf(error));
      this.#lastFault = messageOf(error);
      const next = "Try again. The operator sees why with: postern doctor";
      throw new Failure("issuer_unreachable", `This device cannot fetch the issuer's keys. ${next}`);
    }
  }
}
