// The SDK's client, with a `callTool` that also serves a tool that runs only under the tasks extension.
import {
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  Client,
  type ClientOptions,
  DEFAULT_REQUEST_TIMEOUT_MSEC,
  ProtocolError,
  type Request,
  SdkError,
  SdkErrorCode,
} from "@modelcontextprotocol/client";
import { TASKS_EXTENSION_ID, TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { withTimeout } from "../../lib/timeout.ts";
import { VERSION } from "../../protocol/version.ts";

const MIN_POLL_MS = 250;
const DEFAULT_POLL_MS = 1000;

export class ConnectorClient extends Client {
  readonly #tasks: TasksClientExtension;

  constructor(options: ClientOptions) {
    const tasks = new TasksClientExtension();
    super({ name: "postern", version: VERSION }, { ...options, extensions: [tasks] });
    this.#tasks = tasks;
  }

  /** Only the older protocol has `initialize`, and some of its servers refuse a capability that they do not know. */
  override request(request: Request, ...rest: unknown[]): Promise<never> {
    const isOld = request.method === "initialize";
    const sent = isOld ? { ...request, params: { ...request.params, capabilities: {} } } : request;
    return Reflect.apply(super.request, this, [sent, ...rest]);
  }

  /** A task is slower and cannot put questions here, so one is offered only after the server has refused a plain call. */
  override async callTool(...[params, options]: Parameters<Client["callTool"]>): Promise<CallToolResult> {
    if (this.getProtocolEra() !== "modern") return super.callTool(params, options);
    const declaring = (more: object) => {
      const capabilities = { ...Object(params._meta?.[CLIENT_CAPABILITIES_META_KEY]), ...more };
      return { ...params, _meta: { ...params._meta, [CLIENT_CAPABILITIES_META_KEY]: capabilities } };
    };
    try {
      return await super.callTool(declaring({}), options);
    } catch (error) {
      if (!Object(error).data?.requiredCapabilities?.extensions?.[TASKS_EXTENSION_ID]) throw error;
    }
    const outcome = await this.#tasks.callTool(declaring({ extensions: { [TASKS_EXTENSION_ID]: {} } }), options);
    if (outcome.kind === "result") return outcome.result;
    const { taskId, pollIntervalMs = DEFAULT_POLL_MS } = outcome.task;
    const task = await withTimeout(options?.timeout ?? DEFAULT_REQUEST_TIMEOUT_MSEC, options?.signal, (signal) =>
      this.#tasks
        .waitFor(taskId, {
          signal,
          pollIntervalMs: Math.max(MIN_POLL_MS, pollIntervalMs),
          onUpdate({ status }) {
            if (status === "input_required") throw new Error("its task asks a question, which cannot be put");
          },
        })
        .catch((error) => {
          this.#tasks.cancel(taskId).catch(() => {});
          if (signal.aborted) throw new SdkError(SdkErrorCode.RequestTimeout, "Its task did not end in time");
          // The tool has started, so no error from here on may lead to a second call.
          throw new SdkError(SdkErrorCode.InvalidResult, error.message);
        }),
    );
    if (task.status === "completed") return task.result as CallToolResult;
    throw task.status === "failed"
      ? new ProtocolError(task.error.code, task.error.message)
      : new Error("its task was cancelled");
  }
}
