// Time for a device that runs in the test's process. It flows like the real time, and a test can make it jump.
import { setImmediate as nextTurn } from "node:timers/promises";

/** As much of Node's `Timeout` as programs use, on a clock that can jump. */
class Timer {
  #real;
  #referenced = true;

  constructor(owner, ms, repeats, fire) {
    Object.assign(this, { owner, clock: owner.clock, ms: ms >= 1 && ms < 2 ** 31 ? Number(ms) : 1, repeats, fire });
  }

  /** Starts the real timer for the time that is left. */
  arm() {
    clearTimeout(this.#real);
    this.#real = setTimeout(() => this.expire(), Math.max(1, Math.round(this.due - this.clock.elapsed())));
    if (!this.#referenced) this.#real.unref();
  }

  expire() {
    clearTimeout(this.#real);
    this.clock.pending.delete(this);
    if (this.repeats) this.refresh();
    this.fire();
  }

  refresh() {
    if (this.closed || this.owner.ended) return this;
    this.due = this.clock.elapsed() + this.ms;
    this.clock.pending.add(this);
    this.arm();
    return this;
  }

  close() {
    this.closed = true;
    this.clock.pending.delete(this);
    clearTimeout(this.#real);
  }

  ref() {
    this.#referenced = true;
    this.#real?.ref();
    return this;
  }

  hasRef() {
    return this.#referenced;
  }

  unref() {
    this.#referenced = false;
    this.#real?.unref();
    return this;
  }
}

export class Clock {
  #skipped = 0;
  #wallOffset = 0;
  pending = new Set();

  /** The monotonic time, as `performance.now()`. */
  elapsed = () => performance.now() + this.#skipped;

  /** The wall clock, as `Date.now()`. */
  now = () => Date.now() + this.#skipped + this.#wallOffset;

  /** Sets the wall clock, as `date -s` would. Timers do not notice. */
  set(date) {
    this.#wallOffset += new Date(date) - this.now();
  }

  /** Lets this much time pass at once. Each timer that comes due fires once, the earliest first. */
  async advance(ms) {
    this.#skipped += ms;
    for (const timer of [...this.pending].sort((a, b) => a.due - b.due)) {
      if (!this.pending.has(timer)) continue;
      if (timer.due > this.elapsed()) timer.arm();
      else await nextTurn(timer.expire());
    }
  }

  /** Whether a timer of this program would keep a process alive. */
  holds(owner) {
    return [...this.pending].some((timer) => timer.owner === owner && timer.hasRef());
  }

  /** Drops the timers of a program that has ended. */
  release(owner) {
    for (const timer of this.pending) if (timer.owner === owner) timer.close();
  }
}

const overriding = (target, name, value, traps) =>
  new Proxy(target, { get: (_, key) => (key === name ? value : target[key]), ...traps });

/** Replacements for Node's time functions. `running()` gives the program that calls them, as `{clock, ended}`. */
export function timeFunctions(running) {
  const timer =
    (repeats) =>
    (callback, ms, ...args) =>
      new Timer(running(), ms, repeats, () => callback(...args)).refresh();
  const after = timer(false);
  const clear = (given) => (given instanceof Timer ? given.close() : clearTimeout(given));
  const now = () => running().clock.now();

  function timeout(ms) {
    const controller = new AbortController();
    after(
      () => controller.abort(new DOMException("The operation was aborted due to timeout", "TimeoutError")),
      ms,
    ).unref();
    return controller.signal;
  }

  const sleep = (ms, value, { signal, ref = true } = {}) =>
    new Promise((resolve, reject) => {
      const abort = () => {
        sleeping.close();
        // Node's own function makes the error.
        nextTurn(undefined, { signal }).catch(reject);
      };
      const sleeping = after(() => {
        signal?.removeEventListener("abort", abort);
        resolve(value);
      }, ms);
      if (!ref) sleeping.unref();
      if (signal?.aborted) abort();
      else signal?.addEventListener("abort", abort, { once: true });
    });

  return {
    sleep,
    setTimeout: after,
    setInterval: timer(true),
    clearTimeout: clear,
    clearInterval: clear,
    performance: overriding(performance, "now", () => running().clock.elapsed()),
    AbortSignal: overriding(AbortSignal, "timeout", timeout),
    Date: overriding(Date, "now", now, {
      construct: (_, args, type) => Reflect.construct(Date, args.length > 0 ? args : [now()], type),
    }),
  };
}
