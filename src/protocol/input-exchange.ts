// A tool may ask for input, and is then called again with the answers. They are passed among its arguments, so
// that the journal's digest, hooks and an approver's preview cover them as they cover the rest.
import * as z from "zod";

export const INPUT_EXCHANGE = "postern/round";

/** What may be asked for, as MCP's client capabilities name it, by the method that asks. */
export const QUESTIONS = {
  "elicitation/create": "elicitation",
  "sampling/createMessage": "sampling",
  "roots/list": "roots",
} as const;

export const inputExchangeSchema = z.strictObject({
  /** What the caller is able to answer. */
  capabilities: z.record(z.string(), z.unknown()),
  inputResponses: z.record(z.string(), z.unknown()).optional(),
  requestState: z.string().optional(),
});

export type InputExchange = z.infer<typeof inputExchangeSchema>;
