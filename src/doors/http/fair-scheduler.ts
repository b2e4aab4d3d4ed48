interface Queue<Member> {
  limit: number;
  /** How many have started in this turn. */
  started: number;
  waiting: Map<Member, () => void>;
}

/** Named queues. Each starts only a few jobs in a turn of the event loop, so a long one never holds up another. */
export class FairScheduler<Member> {
  readonly #queues = new Map<string, Queue<Member>>();
  /** The queue in which each member waits. A member has one waiting job at a time. */
  readonly #queueOf = new Map<Member, Queue<Member>>();

  /** Starts at once if the queue has started fewer than `limit` jobs in this turn. */
  join(name: string, limit: number, member: Member, start: () => void): void {
    if (this.#queues.size === 0) setImmediate(this.#turn);
    const queue = this.#queues.get(name) ?? { limit, started: 0, waiting: new Map() };
    this.#queues.set(name, queue);
    if (queue.started++ < limit) return void start();
    queue.waiting.set(member, start);
    this.#queueOf.set(member, queue);
  }

  leave(member: Member): void {
    this.#queueOf.get(member)?.waiting.delete(member);
    this.#queueOf.delete(member);
  }

  readonly #turn = (): void => {
    for (const [name, queue] of this.#queues) {
      queue.started = 0;
      for (const [member, start] of queue.waiting) {
        if (queue.started === queue.limit) break;
        queue.started++;
        this.leave(member);
        start();
      }
      if (queue.started === 0) this.#queues.delete(name);
    }
    if (this.#queues.size > 0) setImmediate(this.#turn);
  };
}
