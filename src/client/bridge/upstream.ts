// The bridge's client for the device. It reconnects, tracks the device's tools, and explains failed requests.
import { randomInt } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import type { DiscoverResult, Tool } from "@modelcontextprotocol/server";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { Mutex } from "../../lib/mutex.ts";
import { withTimeout } from "../../lib/timeout.ts";
import type { Remote } from "../../peers/remote.ts";
import { RpcError } from "../../protocol/mcp.ts";
import {
  HEARTBEAT_MS,
  notSent,
  promptly,
  type RequestOptions,
  request,
  TimedOut,
  unansweredFailure,
} from "../mcp-client.ts";

const RETRY_MS = { min: 250, max: 5000 };
/** How long an editor waits for the tools of a device that does not answer. */
export const LIST_TIMEOUT_MS = 4000;

const CHANGES = ["tools", "resources", "prompts"] as const;
/** After these the device offers nothing. After any other fault it may soon be back, so its last list stands. */
const ACCESS_LOST = ["grant_missing", "key_unknown", "key_changed", "peer_older", "peer_newer"];

/** An open `subscriptions/listen` stream. */
interface Subscription {
  closed: Promise<unknown>;
  close(): void;
}

export class Upstream {
  /** Undefined while the device is not known to offer anything. */
  tools: Tool[] | undefined;
  /** Why the device cannot be used, if it cannot. */
  fault: string | undefined;
  onChange: (what: (typeof CHANGES)[number]) => void = () => {};

  onUpdate: (uri: string) => void = () => {};

  /** The resources that the editor follows, and the stream that brings their updates. */
  readonly #followed = new Set<string>();
  readonly #following = new Mutex();
  #updates: Subscription | undefined;
  /** What the device said of itself when it last came up. */
  #device: DiscoverResult | undefined;
  #up = false;
  /** The requests under way. They are aborted when the device has fallen silent, so that none waits for ever. */
  readonly #pending = new Set<AbortController>();
  readonly #events = new EventEmitter();

  #closed = false;

  /** Without `watch` it keeps no stream open, and learns of a change only when it is asked to list, or reconnects. */
  constructor(
    readonly remote: Remote,
    private readonly watch = true,
  ) {
    this.fault = `${remote.name} has not answered yet.`;
    if (watch) void this.#watch();
  }

  /** Ends its stream and all its requests. */
  close(): void {
    this.#closed = true;
    for (const pending of this.#pending) pending.abort();
    this.#events.emit("recheck");
  }

  /** Resolves once the device is up and has listed its tools. */
  async connected(): Promise<void> {
    await this.#connect().catch(notSent);
    if (!(await this.list())) notSent(new Error(this.fault));
  }

  /** An editor reads these once, and its model keeps them after the device is back. */
  get instructions(): string | undefined {
    if (!this.fault) return this.#device?.instructions;
    return `${this.fault}\nThat was at the start of this session. Call whoami to see whether it still holds.`;
  }

  /** Brings `tools` and `fault` up to date, unless the device is too slow. */
  async refresh(): Promise<void> {
    await Promise.race([this.list(), delay(LIST_TIMEOUT_MS)]);
  }

  offers(what: "resources" | "prompts"): boolean {
    return this.#up && this.#device?.capabilities?.[what] !== undefined;
  }

  /** Resolves once the device sends updates of these resources, or is found to be down. Then it will when it is back. */
  async follow(added: string[], removed: string[] = []): Promise<void> {
    for (const uri of added) this.#followed.add(uri);
    for (const uri of removed) this.#followed.delete(uri);
    await this.#following.run(async () => {
      const [before, filter] = [this.#updates, { resourceSubscriptions: [...this.#followed] }];
      const opened = this.#followed.size > 0 ? await this.#listen(filter) : undefined;
      this.#updates = opened;
      void opened?.closed.then(() => {
        if (this.#updates === opened) this.#updates = undefined;
      });
      before?.close();
    });
  }

  /** Sends a request once and never again. A failure says whether it may have run. */
  async send<Result>(method: string, params: Record<string, unknown>, options: RequestOptions): Promise<Result> {
    // A device that is not known to be up is probed first: if the probe fails, the request was certainly not sent.
    if (!this.#up) await this.#connect().catch(notSent);
    if (!this.watch && this.fault) void this.list();
    const pending = new AbortController();
    const cancel = (): void => pending.abort();
    options.signal?.throwIfAborted();
    options.signal?.addEventListener("abort", cancel);
    this.#pending.add(pending);
    // Without a stream, only this finds a link that dies in silence.
    const heartbeat = this.watch ? undefined : setInterval(() => this.list(), HEARTBEAT_MS);
    try {
      return await request(this.remote, method, params, { ...options, signal: pending.signal });
    } catch (error) {
      if (error instanceof RpcError || options.signal?.aborted) throw error;
      this.#up = false;
      this.#events.emit("recheck");
      throw unansweredFailure(this.remote, pending.signal.reason ?? error);
    } finally {
      clearInterval(heartbeat);
      this.#pending.delete(pending);
      options.signal?.removeEventListener("abort", cancel);
    }
  }

  async #connect(): Promise<void> {
    if (this.#up) return;
    this.#device = await promptly(this.remote, "server/discover");
    if (!this.#up) this.#events.emit("recheck");
    this.#up = true;
  }

  /** Resolves once the device has acknowledged the stream, or with nothing if it is down or refuses it. */
  async #listen(notifications: object): Promise<Subscription | undefined> {
    const stream = new AbortController();
    const close = (): void => stream.abort();
    try {
      await this.#connect();
      return await withTimeout(HEARTBEAT_MS, undefined, (timeout) => {
        timeout.addEventListener("abort", close);
        return new Promise<Subscription>((resolve, reject) => {
          const onNotification = (method: string, { uri }: { uri?: unknown }): void => {
            if (method === "notifications/subscriptions/acknowledged") resolve({ closed, close });
            else this.#notified(method, String(uri));
          };
          const options = { signal: stream.signal, onNotification };
          const closed = request(this.remote, "subscriptions/listen", { notifications }, options).then(reject, reject);
        });
      });
    } catch {
      return undefined;
    }
  }

  #notified(method: string, uri: string): void {
    const changed = CHANGES.find((what) => method === `notifications/${what}/list_changed`);
    if (changed === "tools") void this.list();
    else if (changed) this.onChange(changed);
    else if (method === "notifications/resources/updated") this.onUpdate(uri);
  }

  /** Asks for the tools, and tells the editor if they have changed. Resolves to whether the device answered. */
  async list(): Promise<boolean> {
    const answer = await this.#connect()
      .then(() => promptly<{ tools: Tool[] }>(this.remote, "tools/list"))
      .catch((error: Error) => ({ error }));
    const [tools, fault] = [JSON.stringify(this.tools), this.fault];
    if ("tools" in answer) [this.tools, this.fault] = [answer.tools, undefined];
    else this.#markDown(answer.error);
    if (this.fault && this.fault !== fault) log("warn", this.fault);
    if (JSON.stringify(this.tools) !== tools) this.onChange("tools");
    if (fault && !this.fault) for (const what of ["resources", "prompts"] as const) this.onChange(what);
    return !this.fault;
  }

  #markDown(error: Error): void {
    this.#up = false;
    this.fault =
      error instanceof Failure ? error.message : `${this.remote.name} does not answer (${messageOf(error)}).`;
    if (ACCESS_LOST.includes(codeOf(error) ?? "")) this.tools = undefined;
    if (error instanceof TimedOut) for (const pending of this.#pending) pending.abort(error);
  }

  /** Subscribes to list changes. If the device refuses the subscription, the heartbeat finds them. */
  async #watch(): Promise<void> {
    const filter = { toolsListChanged: true, resourcesListChanged: true, promptsListChanged: true };
    let stream: Subscription | undefined;
    for (let retryMs = RETRY_MS.min; !this.#closed; ) {
      // The stream comes first, so that no change falls between it and the list.
      if (!stream) {
        const opened = await this.#listen(filter);
        stream = opened;
        void opened?.closed.then(() => {
          if (stream !== opened) return;
          [stream, this.#up] = [undefined, false];
          setTimeout(() => this.#events.emit("recheck"), RETRY_MS.min);
        });
      }
      const answered = await this.list();
      if (!answered) for (const open of [stream, this.#updates]) open?.close();
      else if (!this.#updates && this.#followed.size > 0) await this.follow([]);
      const signal = AbortSignal.timeout(answered && this.#up ? HEARTBEAT_MS : retryMs + randomInt(RETRY_MS.min));
      await once(this.#events, "recheck", { signal }).catch(() => {});
      retryMs = answered ? RETRY_MS.min : Math.min(2 * retryMs, RETRY_MS.max);
    }
    stream?.close();
  }
}
