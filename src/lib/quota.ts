/** Bounds how much of something is held at once: by each key, and by all keys together. */
export class Quota {
  readonly #held = new Map<string, number>();
  #total = 0;

  constructor(
    readonly perKey: number,
    readonly inAll = Number.POSITIVE_INFINITY,
  ) {}

  /** Takes one unit, and returns the function that gives it back. Returns undefined if a bound has been reached. */
  acquire(key: string): (() => void) | undefined {
    const held = this.#held.get(key) ?? 0;
    if (held >= this.perKey || this.#total >= this.inAll) return undefined;
    this.#held.set(key, held + 1);
    this.#total++;
    let released = false;
    return () => {
      if (released) return;
      released = true;
      this.#total--;
      const left = (this.#held.get(key) ?? 1) - 1;
      if (left > 0) this.#held.set(key, left);
      else this.#held.delete(key);
    };
  }
}
