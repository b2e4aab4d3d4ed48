// Lets a connector ask its caller what the operator allows it to, and nothing else.
import * as z from "zod";
import { failed, type ToolResult } from "../gate/tool.ts";
import { INPUT_EXCHANGE, type InputExchange, inputExchangeSchema, QUESTIONS } from "../protocol/input-exchange.ts";
import type { Arguments } from "./arguments.ts";
import type { Settings } from "./settings.ts";

const CAPABILITY_MISSING = -32021;
const INVALID_PARAMS = -32602;

/** Parts a round from the arguments that the server's schema is about. */
export const withRound = (input: z.ZodType<Arguments>): z.ZodType<Arguments> =>
  z
    .looseObject({ [INPUT_EXCHANGE]: inputExchangeSchema.optional() })
    .superRefine(({ [INPUT_EXCHANGE]: _, ...args }, context) => {
      for (const { message, path } of input.safeParse(args).error?.issues ?? [])
        context.addIssue({ code: "custom", message, path });
    });

/** Sends a request with its round. An answer that is complete goes to `finish`. */
export async function inRound<Answer extends object>(
  { mayAsk }: Settings,
  given: Arguments,
  send: (params: { arguments: Arguments }, options: { allowInputRequired: boolean }) => Promise<Answer>,
  finish: (answer: Answer) => ToolResult,
): Promise<ToolResult> {
  const { [INPUT_EXCHANGE]: round, ...args } = given as { [INPUT_EXCHANGE]?: InputExchange };
  const { capabilities = {}, ...answers } = (mayAsk.length > 0 && round) || {};
  const open = Object.entries(capabilities).filter(([name]) => (mayAsk as string[]).includes(name));
  const _meta =
    open.length > 0 ? { "io.modelcontextprotocol/clientCapabilities": Object.fromEntries(open) } : undefined;
  const isRound = mayAsk.length > 0 && round !== undefined;
  const refusal = `It asks a question that cannot be put: the operator allows ${mayAsk.join(", ") || "none"} (--may-ask), and your client must be able to answer.`;
  let answer: Answer;
  try {
    answer = await send({ arguments: args, ...answers, ...(_meta && { _meta }) }, { allowInputRequired: true });
  } catch (error) {
    const { code, message, data } = error as { code?: number; message: string; data?: unknown };
    if (code === CAPABILITY_MISSING) return { ...failed(refusal), ...(isRound && { fault: { code, data } }) };
    if (code === INVALID_PARAMS && "requestState" in answers) return { ...failed(message), fault: { code } };
    throw error;
  }
  const { resultType, inputRequests = {}, requestState } = answer as Record<string, never>;
  if (resultType !== "input_required") return finish(answer);
  const kinds = Object.values(inputRequests).map(
    (request) => QUESTIONS[Object(request).method as keyof typeof QUESTIONS],
  );
  if (!isRound || !kinds.every((kind) => open.some(([name]) => name === kind))) return failed(refusal);
  return { content: [], questions: { inputRequests, requestState } };
}
