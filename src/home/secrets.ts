import { codeOf, Failure } from "../lib/errors.ts";
import { MIN_REDACTED_LENGTH, Redactor } from "../lib/redactor.ts";
import { checkedName, type Home } from "./home.ts";
import { Vault } from "./vault.ts";

/** The stored secrets, in memory. */
export class Secrets extends Redactor {
  readonly vault: Vault;
  /** The secrets that are locked or damaged, each with what to throw when it is used. */
  readonly unreadable = new Map<string, unknown>();
  readonly #values = new Map<string, string>();
  /** Secrets as they stand in a Basic credential, `USER:VALUE`, each with its name. */
  readonly #basic = new Map<string, string>();

  constructor(home: Home) {
    super();
    this.vault = new Vault(home);
    this.reload();
  }

  reload(): void {
    this.unreadable.clear();
    for (const name of this.vault.names()) {
      try {
        this.#values.set(name, this.vault.read(name));
      } catch (error) {
        if (codeOf(error) === "file_unreadable") throw error;
        this.unreadable.set(name, error);
      }
    }
    this.#reindex();
  }

  names(): string[] {
    return [...new Set([...this.#values.keys(), ...this.unreadable.keys()])];
  }

  get(name: string): string {
    const value = this.#values.get(name);
    if (value !== undefined) return value;
    if (this.unreadable.has(name)) throw this.unreadable.get(name);
    throw new Failure(
      "secret_missing",
      `There is no secret "${name}". The operator stores it with: postern secret set ${name}`,
    );
  }

  set(name: string, value: string): void {
    this.vault.write(checkedName("secret", name), value);
    this.unreadable.delete(name);
    this.#values.set(name, value);
    this.#reindex();
  }

  remove(name: string): void {
    if (!this.unreadable.has(name)) this.get(name);
    this.vault.remove(name);
    this.unreadable.delete(name);
    this.#values.delete(name);
    this.#reindex();
  }

  /** From now on, a Basic credential with this secret is redacted whole, with the characters at its edges. */
  redactAsBasic(name: string, user: string): void {
    const credential = `${user}:${this.get(name)}`;
    if (this.#basic.has(credential)) return;
    this.#basic.set(credential, name);
    this.#reindex();
  }

  #reindex(): void {
    this.replaceSecrets([...this.#values, ...[...this.#basic].map(([value, name]) => [name, value] as const)]);
  }

  /** For text that is shown line by line: also redacts each single line of a multi-line secret. */
  redactLine(line: string): string {
    const parts = [...this.#values].flatMap(([name, value]) =>
      value.split("\n").map((part) => [part.trim(), name] as const),
    );
    return parts
      .filter(([part]) => part.length >= MIN_REDACTED_LENGTH)
      .reduce((rest, [part, name]) => rest.replaceAll(part, `[secret ${name}]`), this.redact(line));
  }
}
