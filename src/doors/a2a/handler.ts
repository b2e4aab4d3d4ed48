// One caller's A2A request, in the terms of the SDK, which speaks both versions of the protocol around it.
import type {
  AgentCard,
  CancelTaskRequest,
  GetTaskRequest,
  ListTasksRequest,
  ListTasksResponse,
  SendMessageRequest,
  StreamResponse,
  SubscribeToTaskRequest,
  Task,
} from "@a2a-js/sdk";
import * as errors from "@a2a-js/sdk/errors";
import type { A2ARequestHandler } from "@a2a-js/sdk/server";
import type { Gate } from "../../gate/gate.ts";
import type { Postures } from "../../gate/state/postures.ts";
import { textOf } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import type { Marking } from "../../protocol/propagation.ts";
import { isOpen, type TaskRecord, type TaskSummary } from "../../tasks/record.ts";
import type { Tasks } from "../../tasks/tasks.ts";
import { covers, join, PUBLIC, taints } from "../../trust/labels/labels.ts";
import type { Caller } from "../../trust/scope.ts";
import { callIn } from "./message.ts";
import { pageOf } from "./page.ts";
import { bareTask, malformed, wholeTask } from "./task.ts";

const LONGEST_ID = 256;

const noPush = (): never => {
  throw new errors.PushNotificationNotSupportedError("This device sends nothing unasked. Use SubscribeToTask.");
};

export interface A2aDeps {
  gate: Gate;
  config: ConfigFile;
  postures: Postures;
  tasks: Tasks;
}

export interface Cards {
  open(): AgentCard;
  extended(caller: Caller): Promise<AgentCard>;
}

export class Handler implements A2ARequestHandler {
  /** Of all that the answer holds. */
  readonly marking: Marking = { label: PUBLIC };

  constructor(
    private readonly deps: A2aDeps,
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
    const record = returnImmediately ? this.deps.tasks.get(id) : await this.deps.tasks.settled(id, this.signal);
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
    if (isOpen(this.#own(id))) await this.deps.tasks.cancel(id);
    if (this.#own(id).state !== "cancelled") throw ended();
    return this.#bare(this.#own(id));
  }

  /** A task that would taint the caller is listed without its content. */
  async listTasks(request: ListTasksRequest): Promise<ListTasksResponse> {
    const { contextId, historyLength, includeArtifacts = false } = request;
    const { tasks, gate } = this.deps;
    const own = tasks
      .all()
      .filter((head) => head.caller.id === this.caller.id && (!contextId || this.#contextOf(head) === contextId));
    const { page, ...paging } = pageOf(own, request);
    const records = page.map(({ id }) => tasks.get(id));
    const shown = textOf(
      (await gate.call(this.caller, "task_read", { ids: page.map(({ id }) => id), list: true })).result,
    ).split(" ");
    return {
      tasks: records.map((record) =>
        shown.includes(record.id)
          ? this.#whole(record, { historyLength, artifacts: includeArtifacts })
          : this.#bare(record),
      ),
      ...paging,
    };
  }

  #own(id: string): TaskSummary {
    if (!id) throw malformed("The task's id is missing.");
    const head = this.deps.tasks.summary(id, this.caller);
    if (head) return head;
    throw new errors.TaskNotFoundError("You have no task with that id.");
  }

  /** The caller chose it, so it has the task's label. Until that is in the posture, the task's id stands in. */
  #contextOf({ id, contextId, label }: TaskSummary | TaskRecord): string {
    const { postures, config } = this.deps;
    const seen = postures.of(this.caller.root).label;
    return taints(label, config.current.policy.taintAt) && !covers(seen, label) ? id : contextId;
  }

  #bare(task: TaskSummary | TaskRecord, note?: string): Task {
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
    const { result } = await this.deps.gate.call(this.caller, "task_read", { ids: [id] });
    return result.isError ? `The task's content is withheld. ${textOf(result)}` : undefined;
  }

  async #read(id: string, historyLength?: number): Promise<Task> {
    // Taken first, since its label only rises.
    const record = this.deps.tasks.get(id);
    const refusal = await this.#refusal(id);
    return refusal ? this.#bare(record, refusal) : this.#whole(record, { historyLength });
  }

  async *#follow(id: string, isNew: boolean): AsyncGenerator<StreamResponse, void, undefined> {
    let said: string | undefined;
    for await (const record of this.deps.tasks.follow(id, this.signal)) {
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
    if (!taskId) {
      const call = await callIn(this.deps, this.caller, message);
      try {
        return this.deps.tasks.submit(this.caller, { messageId, contextId, ...call });
      } catch (error) {
        throw codeOf(error) === "message_id_reused" ? malformed(messageOf(error)) : error;
      }
    }
    const head = this.#own(taskId);
    if (contextId && contextId !== head.contextId) throw malformed("That task belongs to another contextId.");
    if (!isOpen(head)) throw new errors.UnsupportedOperationError("That task has ended, and takes no more messages.");
    // Clients go on after AUTH_REQUIRED by sending a few words, and by then the approval may have started the task.
    const isNudge = head.tool !== "coding_run" || head.state === "waiting";
    if (isNudge && message.parts.every(({ content }) => content?.$case === "text")) return { id: taskId, isNew: false };
    throw new errors.UnsupportedOperationError(
      "A task takes no further instructions, so this message was not acted on. Send it without a taskId.",
    );
  }
}
