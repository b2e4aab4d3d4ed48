import { textOf } from "../gate/tool.ts";
import { Failure } from "../trust/errors.ts";
import { OPERATOR } from "../trust/scope.ts";
import type { Channel, Parts } from "./parts.ts";

export const actions = {
  /** Sends a chat request through the relay as the caller `operator`, and emits the answer's chunks. A dry run returns its report. */
  async ask({ gate }: Parts, request: Record<string, unknown>, { emit, signal }: Channel): Promise<unknown> {
    const { verdict, result } = await gate.call(OPERATOR, "model_chat", request, {
      signal,
      emit: (event) => emit("chunk" in event ? event.chunk : {}),
    });
    if (result.isError) throw new Failure(verdict.code ?? "model_failed", textOf(result));
    return result.structuredContent;
  },
};
