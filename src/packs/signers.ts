// The keys whose packs and rules of engagement this device accepts.
import * as z from "zod";
import type { Home } from "../home/home.ts";
import { readStored, writeStored } from "../home/stored.ts";
import { ownKeys } from "../home/successions.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { type Identity, jwkOf } from "../trust/keys.ts";
import { isValidDocument, signDocument } from "../trust/signed.ts";

const MAX_SIGNERS = 64;
export const THIS_DEVICE = "this device";

/** `signer` is the `x` of a JWK. */
export const signedBy = { signer: z.string().regex(/^[\w-]{43}$/), signature: z.string() };
type Document = { signer: string; signature: string };
type Purpose = "pack" | "engagement";

export const signAs = <T extends object>(identity: Identity, purpose: Purpose, body: T): T & Document =>
  signDocument(identity, purpose, { ...body, signer: identity.jwk.x });

const storedSchema = z.object({ keys: z.record(z.string(), z.string()) });

export class Signers {
  readonly #file: string;
  #read: Map<string, string> | undefined;

  constructor(
    private readonly home: Home,
    private readonly identity: Identity,
  ) {
    this.#file = home.config("signers.json");
  }

  /** Each key's `x`, by the name that the operator gave it. */
  get keys(): ReadonlyMap<string, string> {
    try {
      this.#read ??= new Map(Object.entries(readStored(this.#file, storedSchema)?.keys ?? {}));
    } catch (error) {
      log("warn", `No signing key but the device's own is trusted. ${messageOf(error)}`);
      this.#read = new Map();
    }
    return this.#read;
  }

  /** Undefined for a key that is not trusted. */
  nameOf(signer: string): string | undefined {
    return signer === this.identity.jwk.x ? THIS_DEVICE : [...this.keys].find(([, key]) => key === signer)?.[0];
  }

  /** Whether it is a key that this device has had. */
  wasOwn(signer: string): boolean {
    return ownKeys(this.home, this.identity.jwk).some(({ x }) => x === signer);
  }

  /** The name of the trusted key that signed a document. Fails if there is none. */
  check(what: string, purpose: Purpose, document: Document): string {
    const jwk = jwkOf(document.signer);
    if (!isValidDocument(jwk, purpose, document)) {
      const next = "It was changed after it was signed. Get it again from its signer.";
      throw new Failure("signature_invalid", `The signature on ${what} does not hold. ${next}`);
    }
    const name = this.nameOf(document.signer);
    if (name) return name;
    const next = "Get its owner's `postern id` from them, and run: postern pack trust NAME --key FILE";
    throw new Failure("signer_untrusted", `The key ${jwk.kid}, which signed ${what}, is not trusted here. ${next}`);
  }

  trust(name: string, key: string): void {
    const known = this.nameOf(key);
    if (known === name) return;
    if (known) throw usage(`That key is trusted already, as ${known}.`);
    if (this.keys.has(name))
      throw usage(`${name} is another key. To replace it, first run: postern pack distrust ${name}`);
    if (this.keys.size >= MAX_SIGNERS) throw usage(`${MAX_SIGNERS} keys are trusted already. Distrust one.`);
    this.#save([...this.keys, [name, key]]);
  }

  distrust(name: string): void {
    if (!this.keys.has(name)) throw usage(`No trusted key is named "${name}". See: postern pack signers`);
    this.#save([...this.keys].filter(([other]) => other !== name));
  }

  #save(keys: [string, string][]): void {
    writeStored(this.#file, { keys: Object.fromEntries(keys) });
    this.#read = new Map(keys);
  }
}
