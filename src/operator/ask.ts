import type { Gate } from "../gate/gate.ts";
import { textOf } from "../gate/tool.ts";
import type { ConfigFile } from "../home/config/config.ts";
import { Failure } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Channel } from "./action.ts";

interface AskDeps {
  gate: Gate;
  config: ConfigFile;
}

export const actions = {
  /** Queries a model as the caller `operator`, and emits the answer's chunks. A dry run returns its report. */
  async ask({ gate, config }: AskDeps, request: Record<string, unknown>, { emit, signal }: Channel): Promise<unknown> {
    if (Object.keys(config.current.models).length === 0) {
      const next = 'Add one under "models" in the config, or ask through a peer with --peer NAME.';
      throw new Failure("model_unknown", `This device has no model. ${next}`);
    }
    const attachments = (request.attachments as string[] | undefined)?.map(typedPath);
    const { verdict, result } = await gate.call(
      OPERATOR,
      "model_chat",
      { ...request, attachments },
      {
        signal,
        emit: (event) => emit("chunk" in event ? event.chunk : {}),
      },
    );
    if (result.isError) throw new Failure(verdict.code ?? "model_failed", textOf(result));
    return result.structuredContent;
  },
};
