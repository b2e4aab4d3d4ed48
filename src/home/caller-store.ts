import { messageOf } from "../lib/errors.ts";
import { removeFile } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import type { Grant, Permissions } from "../trust/grant.ts";
import type { Identity } from "../trust/keys.ts";
import { checkedName, type Home } from "./home.ts";
import { storedNames, writeCaller } from "./stored.ts";
import { isOwnGrant } from "./successions.ts";

type Noun = "peer" | "token";

export const callerFile = (home: Home, noun: Noun, name: string): string =>
  home.config(`${noun}s`, `${checkedName(noun, name)}.json`);

/** The peers or the tokens: one file each, and an index by id. Only the holder of the home's lock uses this. */
export class CallerStore<T extends { name: string; grant?: Grant }> {
  /** A grant is verified on first use: verifying a thousand would slow the start. */
  readonly #byId = new Map<string, { caller: T; isValidGrant?: boolean }>();

  constructor(
    protected readonly home: Home,
    protected readonly device: Identity,
    private readonly noun: Noun,
    read: (home: Home, name: string) => T | undefined,
    /** The ids by which a caller is found. Its grant is signed for the first. */
    private readonly idsOf: (caller: T) => string[],
  ) {
    for (const name of storedNames(home.config(`${noun}s`))) {
      try {
        const caller = read(home, name);
        if (caller) this.#index(caller);
      } catch (error) {
        log("warn", `The ${noun} ${name} is not admitted. ${messageOf(error)}`);
      }
    }
  }

  all(): T[] {
    return [...new Set(this.#byId.values())].map(({ caller }) => caller).sort((a, b) => a.name.localeCompare(b.name));
  }

  find(name: string): T | undefined {
    return [...this.#byId.values()].find(({ caller }) => caller.name === name)?.caller;
  }

  withId(id: string): T | undefined {
    return this.#byId.get(id)?.caller;
  }

  /** The permissions in a caller's grant, if this device signed it. The grant may have expired. */
  powers(id: string): Permissions | undefined {
    const entry = this.#byId.get(id);
    if (!entry?.caller.grant) return undefined;
    const [root = ""] = this.idsOf(entry.caller);
    entry.isValidGrant ??= isOwnGrant(this.home, this.device.jwk, root, entry.caller.grant);
    return entry.isValidGrant ? entry.caller.grant.powers : undefined;
  }

  save(caller: T): void {
    const { name, ...stored } = caller;
    writeCaller(callerFile(this.home, this.noun, name), stored);
    this.#forget(name);
    this.#index(caller);
  }

  remove(name: string): void {
    removeFile(callerFile(this.home, this.noun, name));
    this.#forget(name);
  }

  #index(caller: T): void {
    const entry = { caller };
    for (const id of this.idsOf(caller)) this.#byId.set(id, entry);
  }

  #forget(name: string): void {
    for (const [id, { caller }] of this.#byId) if (caller.name === name) this.#byId.delete(id);
  }
}
