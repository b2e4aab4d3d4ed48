interface Queue<Member> {
  limit: number;
  /** How many have started in this turn. */
  started: number;
  /** A member has one waiting job at a time. */
  waiting: Map<Member, () => void>;
}

/** Named queues. Each starts only a few jobs in a turn of the event loop, so a long one never holds up another. */
export class FairScheduler<Member> {
  readonly #queues = new Map<string, Queue<Member>>();

  /** Starts at once if the queue has started fewer than `limit` jobs in this turn. */
  join(name: string, limit: number, member: Member, start: () => void): void {
    if (this.#queues.size === 0) setImmediate(this.#turn);
    const queue = this.#queues.get(name) ?? { limit, started: 0, waiting: new Map() };
    this.#queues.set(name, queue);
    if (queue.started++ < limit) return void start();
    queue.waiting.set(member, start);
  }

  leave(member: Member): void {
    for (const { waiting } of this.#queues.values()) waiting.delete(member);
  }

  readonly #turn = (): void => {
    for (const [name, queue] of this.#queues) {
      queue.started = 0;
      for (const [member, start] of queue.waiting) {
        if (queue.started === queue.limit) break;
        queue.started++;
        queue.waiting.delete(member);
        start();
      }
      if (queue.started === 0) this.#queues.delete(name);
    }
    if (this.#queues.size > 0) setImmediate(this.#turn);
  };
}
