// A2A over JSON-RPC. The SDK speaks the protocol; a data part {tool, arguments} becomes a task.
import { type AgentCard, type SendMessageRequest, Task } from "@a2a-js/sdk";
import { RequestMalformedError, TaskNotFoundError, UnsupportedOperationError } from "@a2a-js/sdk/errors";
import {
  type A2ARequestHandler,
  JsonRpcTransportHandler,
  ServerCallContext,
  validateVersion,
} from "@a2a-js/sdk/server";
import * as z from "zod";
import { textOf } from "../gate/tool.ts";
import type { Parts } from "../operator/parts.ts";
import type { TaskRecord, Tasks } from "../tasks/tasks.ts";
import { messageOf } from "../trust/errors.ts";
import type { Caller } from "../trust/scope.ts";
import type { Door } from "./admit.ts";

const toolCall = z.strictObject({ tool: z.string(), arguments: z.unknown().optional() });

function taskOf({ id, contextId, time, outcome: { verdict, result } }: TaskRecord): Task {
  const state = { allow: result.isError ? "FAILED" : "COMPLETED", deny: "REJECTED", ask: "AUTH_REQUIRED" }[
    verdict.decision
  ];
  const parts = [{ text: textOf(result) }];
  const message = result.isError
    ? { messageId: verdict.id, taskId: id, contextId, role: "ROLE_AGENT", parts }
    : undefined;
  return Task.fromJSON({
    id,
    contextId,
    status: { state: `TASK_STATE_${state}`, timestamp: time, message },
    artifacts: verdict.decision === "allow" ? [{ artifactId: "result", parts }] : [],
    metadata: { "postern/verdict": verdict },
  });
}

function handlerFor(tasks: Tasks, caller: Caller, card: AgentCard): A2ARequestHandler {
  const unsupported = (): never => {
    throw new UnsupportedOperationError("This device serves SendMessage and GetTask.");
  };
  return {
    getAgentCard: async () => card,
    async sendMessage({ message }: SendMessageRequest) {
      const data = message?.parts.find(({ content }) => content?.$case === "data")?.content?.value;
      const call = toolCall.safeParse(data).data;
      if (!message || !call) throw new RequestMalformedError('Send a data part {"tool": NAME, "arguments": {…}}.');
      return taskOf(await tasks.run(caller, message.contextId, call.tool, call.arguments));
    },
    async getTask({ id }) {
      const record = await tasks.read(caller, id);
      if (!record) throw new TaskNotFoundError("You have no task with that id.");
      return taskOf(record);
    },
    getAuthenticatedExtendedAgentCard: unsupported,
    sendMessageStream: unsupported,
    cancelTask: unsupported,
    listTasks: unsupported,
    resubscribe: unsupported,
    createTaskPushNotificationConfig: unsupported,
    getTaskPushNotificationConfig: unsupported,
    listTaskPushNotificationConfigs: unsupported,
    deleteTaskPushNotificationConfig: unsupported,
  };
}

export function a2aDoor({ tasks }: Parts, card: () => object): Door {
  return async ({ caller, request, json }) => {
    const refuse = (id: unknown, error: object): Response => Response.json({ jsonrpc: "2.0", id: id ?? null, error });
    let body: Record<string, unknown>;
    try {
      body = Object(json());
    } catch (error) {
      return refuse(null, { code: -32700, message: messageOf(error) });
    }
    const context = new ServerCallContext({ requestedVersion: request.headers.get("a2a-version") ?? undefined });
    try {
      validateVersion(context.requestedVersion, card() as AgentCard, "JSONRPC");
    } catch (error) {
      return refuse(body.id, JsonRpcTransportHandler.mapToJSONRPCError(error));
    }
    return Response.json(
      await new JsonRpcTransportHandler(handlerFor(tasks, caller, card() as AgentCard)).handle(body, context),
    );
  };
}
