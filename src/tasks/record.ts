import * as z from "zod";
import type { ToolResult, Verdict } from "../gate/tool.ts";
import { traceSchema } from "../protocol/propagation.ts";
import { permissionsSchema } from "../trust/grant.ts";
import { labelSchema } from "../trust/labels/labels.ts";

export const taskSchema = z.object({
  id: z.string(),
  contextId: z.string(),
  messageId: z.string(),
  caller: z.object({
    name: z.string(),
    root: z.string(),
    id: z.string(),
    narrowed: z.array(permissionsSchema.partial()).readonly(),
    trace: traceSchema.optional(),
    label: labelSchema.optional(),
    unsigned: z.literal(true).optional(),
  }),
  /** A digest of the request, to tell a repeated message from a different one with the same id. */
  digest: z.string().optional(),
  tool: z.string(),
  /** Kept while the task may still have to run, and after that only if they are small. */
  arguments: z.unknown().optional(),
  /** The caller's text, if it sent any. */
  text: z.string().optional(),
  state: z.enum(["working", "waiting", "completed", "failed", "rejected", "cancelled"]),
  created: z.number(),
  updated: z.number(),
  /** The latest lines of progress. */
  steps: z.array(z.string()),
  /** The combined label of its arguments, progress and result. */
  label: labelSchema,
  untrusted: z.boolean(),
  approval: z.string().optional(),
  verdict: z.custom<Verdict>().optional(),
  result: z.custom<ToolResult>().optional(),
});

export type TaskRecord = z.infer<typeof taskSchema>;

/** What is kept in memory of every task. */
export type TaskSummary = Omit<TaskRecord, "arguments" | "text" | "steps" | "result"> & { bytes: number };

export const isOpen = ({ state }: Pick<TaskRecord, "state">): boolean => state === "working" || state === "waiting";
