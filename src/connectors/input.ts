// The input of a connector's tool: its arguments, and the caller's answers to the questions that the server asks.
import type { JsonSchemaType } from "@modelcontextprotocol/server";
import { CfWorkerJsonSchemaValidator } from "@modelcontextprotocol/server/validators/cf-worker";
import * as z from "zod";
import { failed, type ToolResult } from "../gate/tool.ts";
import { attempt } from "../lib/errors.ts";
import { withTimeLimit } from "../lib/time-limit.ts";
import { INPUT_EXCHANGE, type InputExchange, inputExchangeSchema, QUESTIONS } from "../protocol/input-exchange.ts";
import { checkableSchema } from "./schema.ts";
import type { Settings } from "./settings.ts";

export type Arguments = Record<string, unknown>;

/** Validation blocks the event loop, so one that takes longer is abandoned and left to the server. */
const MAX_CHECK_MS = 100;
/** Shorter arguments are validated without a timeout, which costs more than it saves, unless the schema recurses. */
const SHORT_ARGUMENTS = 1024;

// JSON-RPC error codes.
const CAPABILITY_MISSING = -32021;
const INVALID_PARAMS = -32602;

/** Checks arguments against a pinned JSON Schema, and passes them on untouched. It compiles on first use. */
export function argumentsSchema(schema: unknown): z.ZodType<Arguments> {
  let validate: ReturnType<CfWorkerJsonSchemaValidator["getValidator"]> | undefined;
  let mayRecurse: boolean | undefined;
  const validationError = (value: unknown): string | undefined => {
    validate ??= new CfWorkerJsonSchemaValidator().getValidator(checkableSchema(schema) as JsonSchemaType);
    mayRecurse ??= /"\$(ref|recursiveRef|dynamicRef)"/.test(JSON.stringify(schema));
    const check = (): string | undefined => validate?.(value).errorMessage?.slice(0, 2000).replaceAll("#: ", "");
    return mayRecurse || JSON.stringify(value).length > SHORT_ARGUMENTS ? withTimeLimit(MAX_CHECK_MS, check) : check();
  };
  return z.custom<Arguments>().superRefine((value, context) => {
    if (typeof value !== "object" || Array.isArray(value)) return context.addIssue("expected an object");
    // A schema in another dialect, or with a dangling reference, is left to the server.
    const message = attempt(() => validationError(value));
    if (message) context.addIssue(message);
  });
}

/** Extends a schema with the key that carries the caller's answers, which the server's schema does not know. */
export const withInputExchange = (input: z.ZodType<Arguments>): z.ZodType<Arguments> =>
  z
    .looseObject({ [INPUT_EXCHANGE]: inputExchangeSchema.optional() })
    .superRefine(({ [INPUT_EXCHANGE]: _, ...args }, context) => {
      for (const { message, path } of input.safeParse(args).error?.issues ?? [])
        context.addIssue({ code: "custom", message, path });
    });

/**
 * Sends a request with the caller's answers so far. If the server asks for more input, its questions are returned,
 * provided that the operator allows their kind. A final result goes to `finish`.
 */
export async function sendWithInput<Answer extends object>(
  { mayAsk }: Settings,
  given: Arguments,
  send: (params: { arguments: Arguments }, options: { allowInputRequired: boolean }) => Promise<Answer>,
  finish: (answer: Answer) => ToolResult,
): Promise<ToolResult> {
  const { [INPUT_EXCHANGE]: exchange, ...args } = given as { [INPUT_EXCHANGE]?: InputExchange };
  const { capabilities = {}, ...answers } = (mayAsk.length > 0 && exchange) || {};
  const permitted = Object.entries(capabilities).filter(([name]) => (mayAsk as string[]).includes(name));
  const _meta =
    permitted.length > 0 ? { "io.modelcontextprotocol/clientCapabilities": Object.fromEntries(permitted) } : undefined;
  const canAsk = mayAsk.length > 0 && exchange !== undefined;
  const refusal = `It asks a question that cannot be put: the operator allows ${mayAsk.join(", ") || "none"} (--may-ask), and your client must be able to answer.`;
  let answer: Answer;
  try {
    answer = await send({ arguments: args, ...answers, ...(_meta && { _meta }) }, { allowInputRequired: true });
  } catch (error) {
    const { code, message, data } = error as { code?: number; message: string; data?: unknown };
    const extensions = Object.keys(Object(data).requiredCapabilities?.extensions ?? {}).join(", ");
    if (code === CAPABILITY_MISSING && extensions) return failed(`It needs ${extensions}, which is not supported.`);
    if (code === CAPABILITY_MISSING) return { ...failed(refusal), ...(canAsk && { fault: { code, data } }) };
    if (code === INVALID_PARAMS && "requestState" in answers) return { ...failed(message), fault: { code } };
    throw error;
  }
  const { resultType, inputRequests = {}, requestState } = answer as Record<string, never>;
  if (resultType !== "input_required") return finish(answer);
  const kinds = Object.values(inputRequests).map(
    (request) => QUESTIONS[Object(request).method as keyof typeof QUESTIONS],
  );
  if (!canAsk || !kinds.every((kind) => permitted.some(([name]) => name === kind))) return failed(refusal);
  return { content: [], questions: { inputRequests, requestState } };
}
