// One caller's A2A request, in the terms of the SDK, which speaks both versions of the protocol around it.
import {
  type AgentCard,
  type CancelTaskRequest,
  type GetTaskRequest,
  type ListTasksRequest,
  type ListTasksResponse,
  type Message,
  type SendMessageRequest,
  type StreamResponse,
  type SubscribeToTaskRequest,
  type Task,
  TaskState,
} from "@a2a-js/sdk";
import * as errors from "@a2a-js/sdk/errors";
import type { A2ARequestHandler } from "@a2a-js/sdk/server";
import * as z from "zod";
import { textOf } from "../gate/tool.ts";
import type { Parts } from "../operator/parts.ts";
import { isOpen, type TaskHead, type TaskRecord } from "../tasks/record.ts";
import type { TaskRequest } from "../tasks/tasks.ts";
import { listed } from "../trust/grant.ts";
import { covers, join, PUBLIC, taints } from "../trust/labels.ts";
import type { Caller } from "../trust/scope.ts";
import type { Marking } from "../trust/travel.ts";
import { bareTask, STATES, wholeTask } from "./a2a-task.ts";

const LONGEST_ID = 256;
const toolCall = z.strictObject({ tool: z.string(), arguments: z.unknown().optional() });

const malformed = (message: string): Error => new errors.RequestMalformedError(message);

const noPush = (): never => {
  throw new errors.PushNotificationNotSupportedError("This device sends nothing unasked. Use SubscribeToTask.");
};

export interface Cards {
  open(): AgentCard;
  extended(caller: Caller): Promise<AgentCard>;
}

export class Handler implements A2ARequestHandler {
  /** Of all that the answer holds. */
  readonly marking: Marking = { label: PUBLIC };

  constructor(
    private readonly parts: Parts,
    private readonly cards: Cards,
    private readonly caller: Caller,
    private readonly signal: AbortSignal,
  ) {}

  getAgentCard = async (): Promise<AgentCard> => this.cards.open();
  getAuthenticatedExtendedAgentCard = (): Promise<AgentCard> => this.cards.extended(this.caller);
  createTaskPushNotificationConfig = noPush;
  getTaskPushNotificationConfig = noPush;
  listTaskPushNotificationConfigs = noPush;
  deleteTaskPushNotificationConfig = noPush;

  async sendMessage(request: SendMessageRequest): Promise<Task> {
    const { id, isNew } = await this.#submit(request);
    const { returnImmediately, historyLength } = request.configuration ?? {};
    const record = returnImmediately ? this.parts.tasks.get(id) : await this.parts.tasks.settled(id, this.signal);
    // The call that has just run has already moved the posture.
    return isNew ? this.#whole(record, { historyLength }) : this.#read(id, historyLength);
  }

  async *sendMessageStream(request: SendMessageRequest): AsyncGenerator<StreamResponse, void, undefined> {
    const { id, isNew } = await this.#submit(request);
    yield* this.#follow(id, isNew);
  }

  async *resubscribe({ id }: SubscribeToTaskRequest): AsyncGenerator<StreamResponse, void, undefined> {
    if (!isOpen(this.#own(id)))
      throw new errors.UnsupportedOperationError("That task has ended. GetTask has its result.");
    yield* this.#follow(id, false);
  }

  async getTask({ id, historyLength }: GetTaskRequest): Promise<Task> {
    return this.#read(this.#own(id).id, historyLength);
  }

  async cancelTask({ id }: CancelTaskRequest): Promise<Task> {
    const ended = (): Error => new errors.TaskNotCancelableError("That task has already ended.");
    if (isOpen(this.#own(id))) await this.parts.tasks.cancel(id);
    if (this.#own(id).state !== "cancelled") throw ended();
    return this.#bare(this.#own(id));
  }

  /** A task that would taint the caller is listed without its content. */
  async listTasks(request: ListTasksRequest): Promise<ListTasksResponse> {
    const { contextId, status, pageSize = 50, pageToken, historyLength, includeArtifacts = false } = request;
    const after = request.statusTimestampAfter ? Date.parse(request.statusTimestampAfter) : -Infinity;
    const [, time, last = ""] = /^(\d+)\.(.+)$/.exec(pageToken) ?? [];
    if (!(pageSize >= 1 && pageSize <= 100)) throw malformed("pageSize must be from 1 to 100.");
    if (Number.isNaN(after)) throw malformed("statusTimestampAfter must be an ISO 8601 time.");
    if (status === TaskState.UNRECOGNIZED) throw malformed("status is not a task state.");
    if (pageToken && !time) throw malformed("pageToken is not one that this device gave.");
    const { tasks, gate } = this.parts;
    const all = tasks
      .all()
      .filter(
        (head) =>
          head.caller.id === this.caller.id &&
          head.updated >= after &&
          (!contextId || this.#contextOf(head) === contextId),
      )
      .filter(({ state }) => !status || TaskState[STATES[state]] === status);
    const rest = all.filter(
      ({ updated, id }) => !time || updated < Number(time) || (updated === Number(time) && id.localeCompare(last) > 0),
    );
    const page = rest.slice(0, pageSize);
    const records = page.map(({ id }) => tasks.get(id));
    const shown = textOf(
      (await gate.call(this.caller, "task_read", { ids: page.map(({ id }) => id), list: true })).result,
    ).split(" ");
    const end = rest.length > pageSize ? page.at(-1) : undefined;
    return {
      tasks: records.map((record) =>
        shown.includes(record.id)
          ? this.#whole(record, { historyLength, artifacts: includeArtifacts })
          : this.#bare(record),
      ),
      nextPageToken: end ? `${end.updated}.${end.id}` : "",
      pageSize,
      totalSize: all.length,
    };
  }

  #own(id: string): TaskHead {
    if (!id) throw malformed("The task's id is missing.");
    const head = this.parts.tasks.head(id, this.caller);
    if (head) return head;
    throw new errors.TaskNotFoundError("You have no task with that id.");
  }

  /** The caller chose it, so it has the task's label. Until that is in the posture, the task's id stands in. */
  #contextOf({ id, contextId, label }: TaskHead | TaskRecord): string {
    const { postures, config } = this.parts;
    const seen = postures.of(this.caller.root).label;
    return taints(label, config.current.policy.taintAt) && !covers(seen, label) ? id : contextId;
  }

  #bare(task: TaskHead | TaskRecord, note?: string): Task {
    return bareTask({ ...task, contextId: this.#contextOf(task) }, note);
  }

  #whole(record: TaskRecord, options?: Parameters<typeof wholeTask>[1]): Task {
    if ((options?.historyLength ?? 0) < 0) throw malformed("historyLength cannot be negative.");
    Object.assign(this.marking, {
      label: join(this.marking.label, record.label),
      untrusted: this.marking.untrusted || record.untrusted,
    });
    return wholeTask(record, options);
  }

  /** Why the caller may not see the task as it is now, if it may not. */
  async #refusal(id: string): Promise<string | undefined> {
    const { result } = await this.parts.gate.call(this.caller, "task_read", { ids: [id] });
    return result.isError ? textOf(result) : undefined;
  }

  async #read(id: string, historyLength?: number): Promise<Task> {
    // Taken first, since its label only rises.
    const record = this.parts.tasks.get(id);
    const refusal = await this.#refusal(id);
    return refusal ? this.#bare(record, refusal) : this.#whole(record, { historyLength });
  }

  async *#follow(id: string, isNew: boolean): AsyncGenerator<StreamResponse, void, undefined> {
    let said: string | undefined;
    for await (const record of this.parts.tasks.follow(id, this.signal)) {
      const refusal = isNew || (said && isOpen(record)) ? undefined : await this.#refusal(id);
      const task = refusal ? this.#bare(record, refusal) : wholeTask(record);
      const about = { taskId: id, contextId: task.contextId, metadata: task.metadata };
      const news = JSON.stringify([record.state, record.steps.at(-1), record.approval]);
      if (said === undefined) yield { payload: { $case: "task", value: task } };
      else if (news !== said) {
        for (const artifact of task.artifacts)
          yield { payload: { $case: "artifactUpdate", value: { ...about, artifact, append: false, lastChunk: true } } };
        yield { payload: { $case: "statusUpdate", value: { ...about, status: task.status } } };
      }
      if (refusal) return;
      said = news;
    }
  }

  async #submit({ message, configuration }: SendMessageRequest): Promise<{ id: string; isNew: boolean }> {
    if (!message?.messageId || message.parts.length === 0)
      throw malformed("A message needs a messageId and at least one part.");
    const { messageId, contextId, taskId } = message;
    if (messageId.length > LONGEST_ID || contextId.length > LONGEST_ID)
      throw malformed(`An id has at most ${LONGEST_ID} characters.`);
    if (configuration?.taskPushNotificationConfig) noPush();
    if (!taskId)
      return this.parts.tasks.submit(this.caller, { messageId, contextId, ...(await this.#callIn(message)) });
    const head = this.#own(taskId);
    if (contextId && contextId !== head.contextId) throw malformed("That task belongs to another contextId.");
    if (isOpen(head)) return { id: taskId, isNew: false };
    throw new errors.UnsupportedOperationError("That task has ended, and takes no more messages.");
  }

  /** A data part calls a tool. Plain text starts a coding run, where the caller can have one. */
  async #callIn({ parts }: Message): Promise<Omit<TaskRequest, "messageId">> {
    const contents = parts.map(({ content }) => content);
    if (contents.some((content) => content?.$case !== "text" && content?.$case !== "data")) {
      throw new errors.ContentTypeNotSupportedError(
        "This device takes text and data parts. Copy files with postern cp.",
      );
    }
    const data = contents.flatMap((content) =>
      content?.$case === "data" ? [toolCall.safeParse(content.value).data] : [],
    );
    if (data.length === 1 && data[0]) return data[0];
    if (data.length > 0) throw malformed('Send one data part, of the form {"tool": NAME, "arguments": {…}}.');
    const { gate, config } = this.parts;
    const text = contents.map((content) => content?.value).join("\n");
    const held = (await gate.held(this.caller)).map(({ name }) => name);
    const hasModel = Object.keys(config.current.models).some((name) =>
      listed(gate.scopeOf(this.caller)?.models ?? [], name),
    );
    const canRun = hasModel && held.includes("coding_run") && held.includes("model_chat");
    return canRun ? { tool: "coding_run", arguments: { goal: text }, text } : { tool: "task_help", text };
  }
}
