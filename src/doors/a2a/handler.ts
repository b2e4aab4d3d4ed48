// The A2A methods, for one request of one caller. The SDK translates both versions of the protocol to and from these.
import {
  AgentCard,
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
import { inputSchemaOf, usable } from "../../gate/catalog.ts";
import type { Gate } from "../../gate/gate.ts";
import type { Postures } from "../../gate/state/postures.ts";
import { textOf } from "../../gate/tool.ts";
import type { ConfigFile } from "../../home/config/config.ts";
import { codeOf, messageOf } from "../../lib/errors.ts";
import type { Marking } from "../../protocol/propagation.ts";
import { isOpen, type TaskRecord, type TaskSummary } from "../../tasks/record.ts";
import type { TaskRequest, Tasks } from "../../tasks/tasks.ts";
import { listed } from "../../trust/grant.ts";
import { covers, join, PUBLIC, taints } from "../../trust/labels/labels.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Skill } from "./card.ts";
import { fullTask, malformed, STATES, taskStatus } from "./task.ts";

const MAX_ID_CHARACTERS = 256;

const toolCall = z.strictObject({ tool: z.string(), arguments: z.unknown().optional() });

const noPush = (): never => {
  throw new errors.PushNotificationNotSupportedError("This device sends nothing unasked. Use SubscribeToTask.");
};

export interface A2aDeps {
  gate: Gate;
  config: ConfigFile;
  postures: Postures;
  tasks: Tasks;
}

export class Handler implements A2ARequestHandler {
  /** The label of everything in the answer. */
  readonly marking: Marking = { label: PUBLIC };

  constructor(
    private readonly deps: A2aDeps,
    private readonly card: (skills?: Skill[]) => object,
    private readonly caller: Caller,
    private readonly signal: AbortSignal,
  ) {}

  getAgentCard = async (): Promise<AgentCard> => AgentCard.fromJSON(this.card());
  createTaskPushNotificationConfig = noPush;
  getTaskPushNotificationConfig = noPush;
  listTaskPushNotificationConfigs = noPush;
  deleteTaskPushNotificationConfig = noPush;

  async getAuthenticatedExtendedAgentCard(): Promise<AgentCard> {
    const tools = usable(await this.deps.gate.toolsOf(this.caller), this.deps.gate.scopeOf(this.caller));
    const skills = tools.map((tool) => ({
      id: tool.name,
      name: tool.name,
      description: `${tool.description}\nArguments: ${JSON.stringify(inputSchemaOf(tool))}`,
      tags: [tool.source ?? "tool", ...(tool.prompt ? ["skill"] : [])],
    }));
    return AgentCard.fromJSON(this.card(skills));
  }

  async sendMessage(request: SendMessageRequest): Promise<Task> {
    const { id, isNew } = await this.#submit(request);
    const { returnImmediately, historyLength } = request.configuration ?? {};
    const record = returnImmediately ? this.deps.tasks.get(id) : await this.deps.tasks.settled(id, this.signal);
    // A new task's call has already raised the caller's posture. An older task is read through the gate, to do that.
    return isNew ? this.#withContent(record, { historyLength }) : this.#read(id, historyLength);
  }

  async *sendMessageStream(request: SendMessageRequest): AsyncGenerator<StreamResponse, void, undefined> {
    const { id, isNew } = await this.#submit(request);
    yield* this.#follow(id, isNew);
  }

  async *resubscribe({ id }: SubscribeToTaskRequest): AsyncGenerator<StreamResponse, void, undefined> {
    if (!isOpen(this.#ownTask(id)))
      throw new errors.UnsupportedOperationError("That task has ended. GetTask has its result.");
    yield* this.#follow(id, false);
  }

  async getTask({ id, historyLength }: GetTaskRequest): Promise<Task> {
    return this.#read(this.#ownTask(id).id, historyLength);
  }

  async cancelTask({ id }: CancelTaskRequest): Promise<Task> {
    if (isOpen(this.#ownTask(id))) await this.deps.tasks.cancel(id);
    if (this.#ownTask(id).state !== "cancelled")
      throw new errors.TaskNotCancelableError("That task has already ended.");
    return this.#withoutContent(this.#ownTask(id));
  }

  /** A task that would taint the caller is listed without its content. */
  async listTasks(request: ListTasksRequest): Promise<ListTasksResponse> {
    const { contextId, historyLength, includeArtifacts = false } = request;
    const { tasks, gate } = this.deps;
    const own = tasks.all().filter(({ caller }) => caller.id === this.caller.id);
    const inContext = contextId ? own.filter((summary) => this.#contextOf(summary) === contextId) : own;
    const { page, ...paging } = pageOf(inContext, request);
    const records = page.map(({ id }) => tasks.get(id));
    const { result } = await gate.call(this.caller, "task_read", { ids: page.map(({ id }) => id), list: true });
    const shown = textOf(result).split(" ");
    return {
      tasks: records.map((record) =>
        shown.includes(record.id)
          ? this.#withContent(record, { historyLength, artifacts: includeArtifacts })
          : this.#withoutContent(record),
      ),
      ...paging,
    };
  }

  #ownTask(id: string): TaskSummary {
    if (!id) throw malformed("The task's id is missing.");
    const summary = this.deps.tasks.summary(id, this.caller);
    if (summary) return summary;
    throw new errors.TaskNotFoundError("You have no task with that id.");
  }

  /** The contextId is the caller's text, so it has the task's label. If showing it would taint, the id replaces it. */
  #contextOf({ id, contextId, label }: TaskSummary | TaskRecord): string {
    const { postures, config } = this.deps;
    const seen = postures.of(this.caller.root).label;
    return taints(label, config.current.policy.taintAt) && !covers(seen, label) ? id : contextId;
  }

  #withoutContent(task: TaskSummary | TaskRecord, note?: string): Task {
    return taskStatus({ ...task, contextId: this.#contextOf(task) }, note);
  }

  #withContent(record: TaskRecord, options?: Parameters<typeof fullTask>[1]): Task {
    if ((options?.historyLength ?? 0) < 0) throw malformed("historyLength cannot be negative.");
    this.marking.label = join(this.marking.label, record.label);
    this.marking.untrusted ||= record.untrusted;
    return fullTask(record, options);
  }

  /** Why the caller may not see the task as it is now, if it may not. */
  async #refusal(id: string): Promise<string | undefined> {
    const { result } = await this.deps.gate.call(this.caller, "task_read", { ids: [id] });
    return result.isError ? `The task's content is withheld. ${textOf(result)}` : undefined;
  }

  async #read(id: string, historyLength?: number): Promise<Task> {
    // Read before the gate's check: a label only rises, so that check covers this copy.
    const record = this.deps.tasks.get(id);
    const refusal = await this.#refusal(id);
    return refusal ? this.#withoutContent(record, refusal) : this.#withContent(record, { historyLength });
  }

  async *#follow(id: string, isNew: boolean): AsyncGenerator<StreamResponse, void, undefined> {
    let lastSent: string | undefined;
    for await (const record of this.deps.tasks.follow(id, this.signal)) {
      const refusal = isNew || (lastSent && isOpen(record)) ? undefined : await this.#refusal(id);
      const task = refusal ? this.#withoutContent(record, refusal) : fullTask(record);
      const about = { taskId: id, contextId: task.contextId, metadata: task.metadata };
      const status = JSON.stringify([record.state, record.steps.at(-1), record.approval]);
      if (lastSent === undefined) yield { payload: { $case: "task", value: task } };
      else if (status !== lastSent) {
        for (const artifact of task.artifacts)
          yield { payload: { $case: "artifactUpdate", value: { ...about, artifact, append: false, lastChunk: true } } };
        yield { payload: { $case: "statusUpdate", value: { ...about, status: task.status } } };
      }
      if (refusal) return;
      lastSent = status;
    }
  }

  async #submit({ message, configuration }: SendMessageRequest): Promise<{ id: string; isNew: boolean }> {
    if (!message?.messageId || message.parts.length === 0)
      throw malformed("A message needs a messageId and at least one part.");
    const { messageId, contextId, taskId } = message;
    if (messageId.length > MAX_ID_CHARACTERS || contextId.length > MAX_ID_CHARACTERS)
      throw malformed(`An id has at most ${MAX_ID_CHARACTERS} characters.`);
    if (configuration?.taskPushNotificationConfig) noPush();
    if (!taskId) {
      const call = await callOf(this.deps, this.caller, message);
      try {
        return this.deps.tasks.submit(this.caller, { messageId, contextId, ...call });
      } catch (error) {
        throw codeOf(error) === "message_id_reused" ? malformed(messageOf(error)) : error;
      }
    }
    const summary = this.#ownTask(taskId);
    if (contextId && contextId !== summary.contextId) throw malformed("That task belongs to another contextId.");
    if (!isOpen(summary))
      throw new errors.UnsupportedOperationError("That task has ended, and takes no more messages.");
    // Clients go on after AUTH_REQUIRED by sending a few words, and by then the approval may have started the task.
    const isResume = summary.tool !== "coding_run" || summary.state === "waiting";
    if (isResume && message.parts.every(({ content }) => content?.$case === "text"))
      return { id: taskId, isNew: false };
    throw new errors.UnsupportedOperationError(
      "A task takes no further instructions, so this message was not acted on. Send it without a taskId.",
    );
  }
}

/** A data part calls a tool. Plain text starts a coding run, where the caller can have one. */
async function callOf(
  { gate, config }: A2aDeps,
  caller: Caller,
  { parts }: Message,
): Promise<Omit<TaskRequest, "messageId">> {
  const contents = parts.map(({ content }) => content);
  if (contents.some((content) => content?.$case !== "text" && content?.$case !== "data")) {
    throw new errors.ContentTypeNotSupportedError("This device takes text and data parts. Copy files with postern cp.");
  }
  const data = contents.flatMap((content) =>
    content?.$case === "data" ? [toolCall.safeParse(content.value).data] : [],
  );
  if (data.length === 1 && data[0]) return data[0];
  if (data.length > 0) throw malformed('Send one data part, of the form {"tool": NAME, "arguments": {…}}.');
  const text = contents.map((content) => content?.value).join("\n");
  const held = (await gate.toolsOf(caller)).map(({ name }) => name);
  const hasModel = Object.keys(config.current.models).some((name) => listed(gate.scopeOf(caller)?.models ?? [], name));
  const canRun = hasModel && held.includes("coding_run") && held.includes("model_chat");
  return canRun ? { tool: "coding_run", arguments: { goal: text }, text } : { tool: "task_help", text };
}

/** One page of ListTasks. `summaries` are newest first, and a page token is the time and id of the last one shown. */
function pageOf(
  summaries: TaskSummary[],
  request: ListTasksRequest,
): { page: TaskSummary[] } & Omit<ListTasksResponse, "tasks"> {
  const { status, pageSize = 50, pageToken } = request;
  const after = request.statusTimestampAfter ? Date.parse(request.statusTimestampAfter) : -Infinity;
  const [, time, last = ""] = /^(\d+)\.(.+)$/.exec(pageToken) ?? [];
  if (!(pageSize >= 1 && pageSize <= 100)) throw malformed("pageSize must be from 1 to 100.");
  if (Number.isNaN(after)) throw malformed("statusTimestampAfter must be an ISO 8601 time.");
  if (status === TaskState.UNRECOGNIZED) throw malformed("status is not a task state.");
  if (pageToken && !time) throw malformed("pageToken is not one that this device gave.");
  const all = summaries.filter(
    ({ updated, state }) => updated >= after && (!status || TaskState[STATES[state]] === status),
  );
  const rest = all.filter(
    ({ updated, id }) => !time || updated < Number(time) || (updated === Number(time) && id.localeCompare(last) > 0),
  );
  const page = rest.slice(0, pageSize);
  const end = rest.length > pageSize ? page.at(-1) : undefined;
  return { page, nextPageToken: end ? `${end.updated}.${end.id}` : "", pageSize, totalSize: all.length };
}
