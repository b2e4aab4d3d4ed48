/** Runs asynchronous work one piece at a time, in the order given. A failure does not stop the next piece. */
export class Mutex {
  /** How many pieces are running or waiting. */
  size = 0;
  #last: Promise<unknown> = Promise.resolve();

  run<T>(work: () => T | Promise<T>): Promise<T> {
    this.size++;
    const result = this.#last.then(work).finally(() => this.size--);
    this.#last = result.catch(() => {});
    return result;
  }
}

/** A mutex for each key. It keeps a key only while there is work for it. */
export class KeyedMutex {
  readonly #mutexes = new Map<string, Mutex>();

  busy(key: string): boolean {
    return this.#mutexes.has(key);
  }

  run<T>(key: string, work: () => Promise<T>): Promise<T> {
    const mutex = this.#mutexes.get(key) ?? new Mutex();
    this.#mutexes.set(key, mutex);
    return mutex.run(work).finally(() => {
      if (mutex.size === 0 && this.#mutexes.get(key) === mutex) this.#mutexes.delete(key);
    });
  }
}
