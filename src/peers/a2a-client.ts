// Sends a task to a peer and follows it. A stream's body is unsigned, so the result is fetched by a signed GetTask.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { Failure, messageOf } from "../lib/errors.ts";
import { parseScanned, scanJson } from "../protocol/json.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type Marking, markingOf } from "../protocol/propagation.ts";
import type { Fields } from "../trust/signature.ts";
import { eventsOf } from "./events.ts";
import { NotConnected } from "./reach.ts";
import type { Remote } from "./remote.ts";

/** A lost connection is tried again after each of these pauses. */
export const RECONNECT_MS = [200, 1000, 2000, 4000, 8000, 15_000, 30_000];

class OutcomeUnknown extends Failure {}

export interface Part {
  text?: string;
  data?: unknown;
  raw?: string;
  mediaType?: string;
}

export interface Status {
  state: string;
  message?: { parts: Part[] };
}

interface RemoteTask {
  id: string;
  status: Status;
  artifacts?: { parts: Part[] }[];
}

/** GetTask answers with the task itself, and a stream's events with one of the other two. */
type Result = RemoteTask & { task?: RemoteTask; statusUpdate?: { status: Status } };

export const isActive = ({ state }: Status): boolean => /_(SUBMITTED|WORKING|AUTH_REQUIRED)$/.test(state);

/** The result if there is one, else what the status says. */
export const partsOf = ({ artifacts, status }: RemoteTask): Part[] =>
  artifacts?.flatMap(({ parts }) => parts) ?? status.message?.parts ?? [];

/** A task that has completed shows no result to a caller that may no longer see it. */
export const succeeded = ({ status, artifacts }: RemoteTask): boolean =>
  status.state === "TASK_STATE_COMPLETED" && Boolean(artifacts?.length);

export class TaskClient {
  /** Known once the peer has acknowledged the task. */
  id: string | undefined;
  readonly #messageId = randomUUID();

  constructor(
    private readonly remote: Remote,
    /** What to send, or the id of a task that was sent before. */
    private readonly work: Part | string,
    private readonly headers: Fields = {},
  ) {
    if (typeof work === "string") this.id = work;
  }

  /** Runs until the task ends, `onStatus` returns true or the signal aborts. Retries reuse the message's id. */
  async follow(onStatus: (status: Status) => boolean | undefined, signal?: AbortSignal): Promise<void> {
    let maybeDelivered = this.id !== undefined;
    for (let failures = 0; ; failures++) {
      try {
        for await (const status of this.#statuses(signal)) {
          failures = 0;
          if (onStatus(status) || !isActive(status)) return;
        }
        if (!this.id) throw new Error("The connection was lost.");
        if (!isActive((await this.get()).task.status)) return;
      } catch (error) {
        if (signal?.aborted) return;
        const refused = error instanceof Failure && error.code !== "peer_unreachable";
        // A connection that broke before the acknowledgement may still have delivered the message.
        maybeDelivered ||= this.id !== undefined || !(refused || error instanceof NotConnected);
        if (!maybeDelivered) throw error;
        if (refused || failures >= RECONNECT_MS.length) throw this.#unknown(error);
      }
      await sleep(RECONNECT_MS[failures] ?? 0, undefined, { signal }).catch(() => {});
    }
  }

  async get(): Promise<{ task: RemoteTask; marking?: Marking }> {
    const response = await this.#post("GetTask", { id: this.id }).catch((error) => {
      throw this.#unknown(error);
    });
    return { task: this.#resultOf(await response.text()), marking: markingOf(response.headers.get("postern-label")) };
  }

  /** Resolves to whether the task is known to have ended. */
  async cancel(): Promise<boolean> {
    return this.id !== undefined && (await this.#post("CancelTask", { id: this.id })).ok;
  }

  /** Adds to an error that the task may have run, unless it says so already or the task was refused. */
  #unknown(error: unknown): unknown {
    const { code, exit } = error instanceof Failure ? error : ({ code: "peer_unreachable", exit: 3 } as const);
    if (error instanceof OutcomeUnknown || code === "task_refused") return error;
    const fate = this.id
      ? `${this.remote.name} has the task ${this.id}, which may have run or may still be running.`
      : `It is not known whether ${this.remote.name} has the task. Look at what it would change before you repeat it.`;
    return new OutcomeUnknown(code, `${messageOf(error)}\n${fate}`, exit);
  }

  async *#statuses(signal: AbortSignal | undefined): AsyncGenerator<Status> {
    const message = { messageId: this.#messageId, role: "ROLE_USER", parts: [this.work] };
    const response = await (this.id
      ? this.#post("SubscribeToTask", { id: this.id }, signal)
      : this.#post("SendStreamingMessage", { message }, signal));
    const events = eventsOf(response);
    if (!events) {
      // A task that has ended cannot be subscribed to, and GetTask reports one that is unknown.
      if (!this.id) this.#resultOf(await response.text());
      return;
    }
    for await (const { data } of events) {
      const { task, statusUpdate } = this.#resultOf(data);
      this.id ??= task?.id;
      const status = (task ?? statusUpdate)?.status;
      if (status) yield status;
    }
  }

  #post(method: string, params: object, signal?: AbortSignal): Promise<Response> {
    return this.remote.fetch(this.remote.url("/a2a"), {
      method: "POST",
      headers: { ...this.headers, "content-type": "application/json", "a2a-version": "1.0" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
      signal,
    });
  }

  /** A number that would be rounded stays in the raw form of protocol/json.ts. */
  #resultOf(answer: string): Result {
    const { result, error } = Object(parseScanned(scanJson(answer, LIMITS.answerJson)));
    if (result) return result;
    throw new Failure("task_refused", `${this.remote.name} refused: ${error?.message}`);
  }
}
