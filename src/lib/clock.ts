/** Device time: the wall clock, except that it never runs backward. Many devices boot in 1970. */
export class Clock {
  #offset = Number.NEGATIVE_INFINITY;

  /** Milliseconds since 1970. */
  now(): number {
    const elapsed = performance.now();
    this.#offset = Math.max(this.#offset, Date.now() - elapsed);
    return Math.round(this.#offset + elapsed);
  }

  /** Continues from this time, or from the wall clock if that is later. */
  set(time: number): void {
    this.#offset = time - performance.now();
  }
}
