// The secrets on disk: a private file each, with the bare value or, once they are protected, with AES-256-GCM.
import crypto from "node:crypto";
import * as z from "zod";
import { attempt, Failure, messageOf, usage } from "../lib/errors.ts";
import { namesIn, readText, removeDrafts, removeFile, writeAtomic } from "../lib/fs/files.ts";
import { sha256 } from "../trust/keys.ts";
import { type Home, NAME } from "./home.ts";
import { fetchKey, fetchKeySync, keeperName, type Protection, protectionFile, readProtection } from "./keeper.ts";
import { readStored, writeStored } from "./stored.ts";

const encryptedSchema = z.object({ iv: z.string(), data: z.string(), tag: z.string() });

const bytes = (base64: string): Buffer => Buffer.from(base64, "base64");

/** A key is 64 hexadecimal digits. The recovery key is the same digits, in groups. */
export const asRecoveryKey = (key: string): string => key.toUpperCase().replace(/.{8}(?!$)/g, "$&-");

export function fromRecoveryKey(typed: string): string {
  const key = typed.replace(/[\s-]/g, "").toLowerCase();
  if (/^[0-9a-f]{64}$/.test(key)) return key;
  throw usage("That is not a recovery key, which is eight groups of eight digits and letters A to F.");
}

export class Vault {
  protection: Protection | undefined;
  #key: string | undefined;
  /** Why there is no key, though there should be one. */
  #fault: string | undefined;

  constructor(private readonly home: Home) {
    try {
      this.protection = readProtection(home);
      if (this.protection) this.#key = fetchKeySync(this.protection);
      else if (this.#namesIn("encrypted").length > 0) this.#fault = `${protectionFile(home)} is missing`;
    } catch (error) {
      this.#fault = messageOf(error).replace(/\.$/, "");
    }
  }

  /** Set while there are encrypted secrets and no key. */
  get locked(): Failure | undefined {
    if (!this.#fault || this.#namesIn("encrypted").length === 0) return undefined;
    const from = this.protection ? ` from ${keeperName(this.protection.keeper)}` : "";
    const next = "Mend that, or give the recovery key to: postern secret recover";
    return new Failure("secrets_locked", `The secrets are locked: no key came${from} (${this.#fault}). ${next}`);
  }

  /** Asks the keeper again. `onKey` runs in the same turn as the secrets cease to count as locked. */
  async retry(onKey: () => void): Promise<void> {
    const { protection } = this;
    const key = this.#fault && protection && (await fetchKey(protection).catch(() => undefined));
    if (!key || this.protection !== protection) return;
    [this.#key, this.#fault] = [key, undefined];
    onKey();
  }

  names = (): string[] => [...new Set([...this.plainNames(), ...this.#namesIn("encrypted")])].sort();

  plainNames = (): string[] => this.#namesIn("secrets");

  /** A plain file wins: it is what an interrupted change of the protection leaves. */
  read(name: string): string {
    return readText(this.home.certs("secrets", name)) ?? this.#decrypt(name, this.#neededKey());
  }

  write(name: string, value: string): void {
    if (!this.protection && !this.#fault) {
      writeAtomic(this.home.certs("secrets", name), value);
      return;
    }
    const iv = crypto.randomBytes(12);
    // The name is authenticated, so that a swapped file cannot send one secret to another's host.
    const cipher = crypto.createCipheriv("aes-256-gcm", Buffer.from(this.#neededKey(), "hex"), iv);
    const data = Buffer.concat([cipher.setAAD(Buffer.from(name)).update(value), cipher.final()]).toString("base64");
    const tag = cipher.getAuthTag().toString("base64");
    writeStored(this.home.certs("encrypted", name), { iv: iv.toString("base64"), data, tag });
    removeFile(this.home.certs("secrets", name));
  }

  remove(name: string): void {
    for (const folder of ["encrypted", "secrets"]) removeFile(this.home.certs(folder, name));
  }

  /** The key in use, or a new one if nothing is encrypted. */
  keyToKeep(): string {
    return this.#key ?? (this.locked ? this.#neededKey() : crypto.randomBytes(32).toString("hex"));
  }

  /** Fails unless the secrets are encrypted under this key, or under none. */
  checkKey(key: string): void {
    const names = this.#namesIn("encrypted");
    if (sha256(key) === this.protection?.id || (names.length === 0 && !this.#key)) return;
    if (names.some((name) => attempt(() => this.#decrypt(name, key)) !== undefined)) return;
    throw new Failure("key_wrong", "That key does not open these secrets. Nothing was changed.");
  }

  /** The keeper has the key by now, so each step can be interrupted with nothing lost. */
  protect(key: string, protection: Protection): void {
    this.checkKey(key);
    writeStored(protectionFile(this.home), protection);
    [this.protection, this.#key, this.#fault] = [protection, key, undefined];
    for (const name of this.plainNames()) this.write(name, this.read(name));
    removeDrafts(this.home.certs("secrets"));
  }

  unprotect(given?: string): void {
    if (given) this.checkKey(given);
    const plain = this.plainNames();
    const names = this.#namesIn("encrypted").filter((name) => !plain.includes(name));
    const values = names.map((name) => [name, this.#decrypt(name, given ?? this.#neededKey())] as const);
    for (const [name, value] of values) writeAtomic(this.home.certs("secrets", name), value);
    for (const name of this.#namesIn("encrypted")) removeFile(this.home.certs("encrypted", name));
    removeFile(protectionFile(this.home));
    [this.protection, this.#key, this.#fault] = [undefined, undefined, undefined];
  }

  #namesIn(folder: string): string[] {
    return namesIn(this.home.certs(folder)).filter((name) => NAME.test(name));
  }

  #neededKey(): string {
    if (this.#key) return this.#key;
    const next = "No secret depends on it, so make a new one with: postern secret protect";
    throw this.locked ?? new Failure("secrets_locked", `The secrets' key is out of reach (${this.#fault}). ${next}`);
  }

  #decrypt(name: string, key: string): string {
    const file = this.home.certs("encrypted", name);
    try {
      const { iv, data, tag } = encryptedSchema.parse(readStored(file, encryptedSchema));
      const decipher = crypto.createDecipheriv("aes-256-gcm", Buffer.from(key, "hex"), bytes(iv), {
        authTagLength: 16,
      });
      decipher.setAAD(Buffer.from(name)).setAuthTag(bytes(tag));
      return Buffer.concat([decipher.update(bytes(data)), decipher.final()]).toString();
    } catch {
      const next = `Restore it from a backup, or store it again with: postern secret set ${name}`;
      throw new Failure("secret_damaged", `${file} cannot be decrypted. ${next}`);
    }
  }
}
