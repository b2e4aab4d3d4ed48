import { Failure } from "../lib/errors.ts";
import { namesIn, readText, removeFile, writeAtomic } from "../lib/fs/files.ts";
import { MIN_REDACTED_LENGTH, Redactor } from "../lib/redactor.ts";
import { checkedName, type Home, NAME } from "./home.ts";

/** The stored secrets: one private file each, holding the bare value. */
export class Secrets extends Redactor {
  readonly #values = new Map<string, string>();
  /** Secrets as they stand in a Basic credential, `USER:VALUE`, each with its name. */
  readonly #basic = new Map<string, string>();

  constructor(private readonly home: Home) {
    super();
    for (const name of namesIn(home.certs("secrets")).filter((name) => NAME.test(name))) {
      this.#values.set(name, readText(home.certs("secrets", name)) ?? "");
    }
    this.#reindex();
  }

  names(): string[] {
    return [...this.#values.keys()];
  }

  get(name: string): string {
    const value = this.#values.get(name);
    if (value !== undefined) return value;
    throw new Failure(
      "secret_missing",
      `There is no secret "${name}". The operator stores it with: postern secret set ${name}`,
    );
  }

  set(name: string, value: string): void {
    writeAtomic(this.home.certs("secrets", checkedName("secret", name)), value);
    this.#values.set(name, value);
    this.#reindex();
  }

  remove(name: string): void {
    this.get(name);
    removeFile(this.home.certs("secrets", name));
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
