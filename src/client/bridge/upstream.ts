// The bridge's client for the device. It reconnects, tracks the device's tools, and explains failed requests.
import { randomInt } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { type Client, ProtocolError, type RequestOptions, type Tool } from "@modelcontextprotocol/client";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { Mutex } from "../../lib/mutex.ts";
import type { Remote } from "../../peers/remote.ts";
import { connectMcp, NO_TIMEOUT, notSent, unansweredFailure } from "../mcp-client.ts";

const RETRY_MS = { min: 250, max: 5000 };
/** How often a quiet device is asked for its tools. That detects a dead connection. */
const HEARTBEAT_MS = 30_000;
const TIMEOUT_MS = 30_000;
/** How long an editor waits for the tools of a device that does not answer. */
export const LIST_TIMEOUT_MS = 4000;

const CHANGES = ["tools", "resources", "prompts"] as const;
/** After these the device offers nothing. After any other fault it may soon be back, so its last list stands. */
const ACCESS_LOST = ["grant_missing", "key_unknown", "key_changed", "peer_older", "peer_newer"];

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
  #updates: Awaited<ReturnType<Client["listen"]>> | undefined;
  /** The current protocol has no session, so one client outlasts the device's restarts. */
  #client: Client | undefined;
  #up = false;
  /** Aborted when the device has fallen silent, so that no request waits for ever. */
  #link = new AbortController();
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
    this.#link.abort();
    this.#events.emit("recheck");
  }

  /** Resolves once the device is up and has listed its tools. */
  async connected(): Promise<void> {
    await this.#connect().catch(notSent);
    if (!(await this.list())) notSent(new Error(this.fault));
  }

  get instructions(): string | undefined {
    return this.fault ?? this.#client?.getInstructions();
  }

  /** Brings `tools` and `fault` up to date, unless the device is too slow. */
  async refresh(): Promise<void> {
    await Promise.race([this.list(), delay(LIST_TIMEOUT_MS)]);
  }

  offers(what: "resources" | "prompts"): boolean {
    return this.#up && this.#client?.getServerCapabilities()?.[what] !== undefined;
  }

  /** Resolves once the device sends updates of these resources, or is found to be down. Then it will when it is back. */
  async follow(added: string[], removed: string[] = []): Promise<void> {
    for (const uri of added) this.#followed.add(uri);
    for (const uri of removed) this.#followed.delete(uri);
    await this.#following.run(async () => {
      const [before, filter] = [this.#updates, { resourceSubscriptions: [...this.#followed] }];
      const client = this.#followed.size > 0 ? await this.#connect().catch(() => undefined) : undefined;
      const opened = await client?.listen(filter, { timeout: TIMEOUT_MS }).catch(() => undefined);
      this.#updates = opened;
      void opened?.closed.then(() => {
        if (this.#updates === opened) this.#updates = undefined;
      });
      await before?.close().catch(() => {});
    });
  }

  /** Sends a request once and never again. A failure says whether it may have run. */
  async send<T>(request: (client: Client, options: RequestOptions) => Promise<T>, options: RequestOptions): Promise<T> {
    // A device that is not known to be up is probed first: if the probe fails, the request was certainly not sent.
    const client = await this.#connect().catch(notSent);
    if (!this.watch && this.fault) void this.list();
    const signal = AbortSignal.any([this.#link.signal, ...(options.signal ? [options.signal] : [])]);
    // Without a stream, only this finds a link that dies in silence.
    const heartbeat = this.watch ? undefined : setInterval(() => this.list(), HEARTBEAT_MS);
    try {
      return await request(client, { ...NO_TIMEOUT, ...options, signal });
    } catch (error) {
      if (error instanceof ProtocolError || options.signal?.aborted) throw error;
      this.#up = false;
      this.#events.emit("recheck");
      throw unansweredFailure(this.remote, error);
    } finally {
      clearInterval(heartbeat);
    }
  }

  async #connect(): Promise<Client> {
    if (!this.#client) {
      const client = await connectMcp(this.remote, { timeout: TIMEOUT_MS });
      for (const what of CHANGES) {
        client.setNotificationHandler(`notifications/${what}/list_changed`, () =>
          what === "tools" ? void this.list() : this.onChange(what),
        );
      }
      client.setNotificationHandler("notifications/resources/updated", ({ params }) => this.onUpdate(params.uri));
      this.#client ??= client;
    } else if (!this.#up) await this.#client.discover({ timeout: TIMEOUT_MS });
    if (!this.#up) this.#events.emit("recheck");
    this.#up = true;
    return this.#client;
  }

  /** Asks for the tools, and tells the editor if they have changed. Resolves to whether the device answered. */
  async list(): Promise<boolean> {
    const answer = await this.#connect()
      .then((client) => client.request({ method: "tools/list" }, { timeout: TIMEOUT_MS }))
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
    if (codeOf(error) !== "REQUEST_TIMEOUT") return;
    this.#link.abort(error);
    this.#link = new AbortController();
  }

  /** Subscribes to list changes. If the device refuses the subscription, the heartbeat finds them. */
  async #watch(): Promise<void> {
    const filter = { toolsListChanged: true, resourcesListChanged: true, promptsListChanged: true };
    let stream: Awaited<ReturnType<Client["listen"]>> | undefined;
    for (let retryMs = RETRY_MS.min; !this.#closed; ) {
      // The stream comes first, so that no change falls between it and the list.
      const client = await this.#connect().catch(() => undefined);
      if (!stream && client) {
        const opened = await client.listen(filter, { timeout: TIMEOUT_MS }).catch(() => undefined);
        stream = opened;
        void opened?.closed.then(() => {
          if (stream !== opened) return;
          [stream, this.#up] = [undefined, false];
          setTimeout(() => this.#events.emit("recheck"), RETRY_MS.min);
        });
      }
      const answered = await this.list();
      if (!answered) await Promise.allSettled([stream?.close(), this.#updates?.close()]);
      else if (!this.#updates && this.#followed.size > 0) await this.follow([]);
      const signal = AbortSignal.timeout(answered && this.#up ? HEARTBEAT_MS : retryMs + randomInt(RETRY_MS.min));
      await once(this.#events, "recheck", { signal }).catch(() => {});
      retryMs = answered ? RETRY_MS.min : Math.min(2 * retryMs, RETRY_MS.max);
    }
    await stream?.close().catch(() => {});
  }
}
