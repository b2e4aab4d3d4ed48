// Checks the callers' signatures against the keys that the journal itself records.
import crypto, { type KeyObject } from "node:crypto";
import { promisify } from "node:util";
import { jwkOf, publicKeyOf } from "../../trust/keys.ts";
import type { JournalRecord } from "../record.ts";

const verify = promisify(crypto.verify);
const MAX_KEYS = 100_000;

export class Proofs {
  checked = 0;
  /** Proofs that were not fit to keep. */
  scrubbed = 0;
  /** By thumbprint, so a key cannot be recorded for anyone but its holder. */
  readonly #keys = new Map<string, KeyObject>();

  /** The numbers of the records whose proof does not hold. The thread pool checks them side by side. */
  async failing(records: JournalRecord[]): Promise<number[]> {
    const held = await Promise.all(records.map((record) => this.#holds(record).catch(() => false)));
    return records.flatMap(({ seq }, index) => (held[index] ? [] : seq));
  }

  async #holds(record: JournalRecord): Promise<boolean> {
    if (record.kind === "file" && this.#keys.size > MAX_KEYS) this.#keys.clear();
    if (record.kind === "key") {
      const jwk = jwkOf(record.key);
      this.#keys.set(jwk.kid, publicKeyOf(jwk));
    }
    if (record.kind !== "call" || !record.proof) return true;
    const { base, signature = "", scrubbed } = record.proof;
    if (scrubbed) {
      this.scrubbed++;
      return true;
    }
    this.checked++;
    const kid = /;keyid="([\w-]{43})"/.exec(base.slice(base.lastIndexOf("\n")))?.[1] ?? "";
    const key = this.#keys.get(kid);
    if (!key || !record.keys.endsWith(kid)) return false;
    return verify(null, Buffer.from(base, "latin1"), key, Buffer.from(signature, "base64"));
  }
}
