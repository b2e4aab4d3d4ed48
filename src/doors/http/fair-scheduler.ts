interface Line<Member> {
  most: number;
  /** How many have started in this turn. */
  started: number;
  waiting: Map<Member, () => void>;
}

/** Lines of work. Each starts only so much in one turn of the event loop, so a long one never holds up another. */
export class FairScheduler<Member> {
  readonly #lines = new Map<string, Line<Member>>();
  /** Where each member waits. It waits for one thing at a time. */
  readonly #places = new Map<Member, Line<Member>>();

  /** Starts at once if the line has not yet had its `most` in this turn. */
  join(name: string, most: number, member: Member, start: () => void): void {
    if (this.#lines.size === 0) setImmediate(this.#turn);
    const line = this.#lines.get(name) ?? { most, started: 0, waiting: new Map() };
    this.#lines.set(name, line);
    if (line.started++ < most) return void start();
    line.waiting.set(member, start);
    this.#places.set(member, line);
  }

  leave(member: Member): void {
    this.#places.get(member)?.waiting.delete(member);
    this.#places.delete(member);
  }

  readonly #turn = (): void => {
    for (const [name, line] of this.#lines) {
      line.started = 0;
      for (const [member, start] of line.waiting) {
        if (line.started === line.most) break;
        line.started++;
        this.leave(member);
        start();
      }
      if (line.started === 0) this.#lines.delete(name);
    }
    if (this.#lines.size > 0) setImmediate(this.#turn);
  };
}
