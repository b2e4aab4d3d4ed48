// The contract between the gate and a tool.
import type {
  CallToolResult,
  InputRequiredResult,
  Tool as McpTool,
  Prompt,
  ResourceTemplateType,
} from "@modelcontextprotocol/server";
import type * as z from "zod";
import type { CallContext, CallerState, Effect, Layer, Objection, Risk } from "../trust/effects.ts";
import type { Permissions } from "../trust/grant.ts";
import type { Label } from "../trust/labels/labels.ts";
import type { Caller, Scope } from "../trust/scope.ts";

export type ToolResult = Pick<CallToolResult, "content" | "isError" | "structuredContent" | "_meta"> & {
  /**
   * Only from a tool with `asks`. `questions` is the input that it needs from the client first, and `fault` is the MCP
   * error that ends the exchange.
   */
  questions?: Pick<InputRequiredResult, "inputRequests" | "requestState">;
  fault?: { code: number; data?: unknown };
};

export interface Verdict {
  id: string;
  decision: "allow" | "deny" | "ask";
  /** With `allow`, these name the refusal that ended a call which had begun its work. */
  layer?: Layer;
  code?: string;
  risk: Risk | "unjudged";
}

/** Work that goes on after its call has returned. A result carries it as `_meta["postern/pending"]`. */
export interface Pending {
  /** The call that waits for more. */
  tool: string;
  arguments: Record<string, unknown>;
  /** The call that ends the work. Only the call that started the work names it. */
  cancel?: { tool: string; arguments: Record<string, unknown> };
  /** How much longer the caller asked to wait. Absent if it set no limit. */
  wait_s?: number;
}

/** What the gate returns for a call. The result's `_meta` carries the verdict too. */
export interface Outcome {
  verdict: Verdict;
  result: ToolResult;
  /** The label of all that the call read. */
  label: Label;
  /** The approval that the call waits for. */
  approval?: string;
  /** It is the outcome of a call that this one dispatched. */
  forwarded?: true;
}

/** A progress message, or a chunk of a streamed answer. */
export type Emitted = { message: string; progress?: number; total?: number } | { chunk: unknown; label: Label };

export interface CallOptions {
  signal?: AbortSignal;
  /** Present only if the caller asked for progress or a stream. Awaiting it applies backpressure. */
  emit?: (event: Emitted) => void | Promise<void>;
  /** Present only if the protocol carries raw bytes: those of the request, and those to send with the result. */
  bytes?: { sent: Uint8Array; reply?: Uint8Array };
  /** Called once an allowed call is journaled. If this throws, the tool does not run. */
  allowed?: (verdict: Verdict) => void;
  /** Called for each effect that is denied while the call runs, and also for a job's after the call has returned. */
  refused?: (denial: Objection) => void;
  /** The call is a task, so the tool waits until its work is done: no client times out, and a cancel is deliberate. */
  untilDone?: boolean;
}

/** A tool's handle on its running call. */
export interface Call extends CallContext, Pick<CallOptions, "emit" | "bytes" | "untilDone"> {
  readonly verdict: Verdict;
  /** The effects that the verdict allowed. A tool acts on these, since working them out again could give others. */
  readonly facts: readonly Effect[];
  /** The label of all that it has read. */
  readonly label: Label;
  /** Set by a tool that returns while its work goes on. */
  pending?: Pending;
  /**
   * Says that it has begun to change or send something, so that a later refusal is not reported as if nothing ran.
   * A connection or a model query that `judge` allows counts by itself.
   */
  began(): void;
  /** A view of this call with fewer permissions, and with its own sandbox, jobs and approvals. */
  narrow(permissions: Partial<Permissions>): Call;
  /** Calls another tool as the same caller, through the gate. */
  dispatch(tool: string, args: unknown, options?: CallOptions): Promise<Outcome>;
  /** Goes into the outcome's record: an exit code, tokens used. Never content. */
  readonly notes: Record<string, number | string>;
}

/** What a tool may consult to say what a call would do. */
export interface EffectsContext extends CallerState {
  caller: Caller;
  /** Lets a mechanism look up names and labels as this caller. Nothing is journaled or counts as read. */
  dryRun(): CallContext;
}

export interface Tool<Input = unknown> {
  name: string;
  description: string;
  input: z.ZodType<Input>;
  /** Left out of `tools/list`, because it is meant for programs and not for models. */
  unlisted?: boolean;
  /** Granted along with that other tool, or with `*` to every caller. */
  comesWith?: string;
  /** Granted to every caller whose scope passes this. */
  heldBy?(scope: Scope): boolean;
  /** Whether a grant has what it needs, such as a host. If not, it is not listed, and a call is judged as ever. */
  worksUnder?(scope: Scope): boolean;
  /** Where it comes from, if it is not built in: `connector:NAME` or `pack:NAME`. */
  source?: string;
  /** It never needs approval itself, because it only starts, continues or answers other calls. */
  neverAsks?: boolean;
  /** It forwards its arguments as JSON, so it accepts lone surrogates and numbers that JavaScript would round. */
  verbatim?: boolean;
  /** A hint for editors. The gate does not use it. */
  readOnly?: boolean;
  /** A connector's own definition, as the operator accepted it. Callers are shown its plain form. */
  pinned?: Pick<McpTool, "title" | "inputSchema" | "outputSchema">;
  /** It is an MCP prompt, and returns `{description, messages}` as its structure. `original` is its source's name for it. */
  prompt?: Pick<Prompt, "title" | "arguments"> & { original?: string };
  /** It reads the MCP resource in `{uri}`, and without one lists them as links. A new `versionOf` is an update. */
  resources?: { listed: string[]; templates: ResourceTemplateType[]; versionOf?(uri: string): string | undefined };
  /** It may answer with `questions`, and then takes the client's replies among its arguments. */
  asks?: boolean;
  /** It completes arguments for the prompts and templates of its source. */
  completes?: boolean;
  /** Why the tool cannot work on this machine, with the remedy. Such a tool is not offered. */
  unavailable?(): string | undefined | Promise<string | undefined>;
  /** What this call would do. Paths may be relative, and are resolved by the gate. It must not act. */
  effects(args: Input, context: EffectsContext): Effect[] | Promise<Effect[]>;
  /** Whether this call would stop running work of the caller's own. It runs even over the caller's journal quota. */
  stopsWork?(args: Input, caller: Caller): boolean;
  /** What an approver is shown. It must not act. If `state` has changed by the time of the call, it asks again. */
  preview?(args: Input, call: CallContext): Promise<{ text: string; state?: string }>;
  /** Throws a Failure for a fault that the caller can act on, and a Denied for a denial on the way. */
  run(args: Input, call: Call): Promise<ToolResult>;
}

/** The part of a tool that the decision needs. */
export type ToolName = Pick<Tool, "name" | "comesWith" | "heldBy" | "source" | "neverAsks">;

/** The names under which a grant or a policy can refer to a tool. */
export const namesOf = ({ name, comesWith }: ToolName): string[] =>
  comesWith && comesWith !== "*" ? [name, comesWith] : [name];

/** For `worksUnder`. */
export const canWrite = ({ write, mode }: Scope): boolean => write.length > 0 && mode !== "plan";

export const defineTool = <Input>(tool: Tool<Input>): Tool => tool;

export const text = (message: string): ToolResult => ({ content: [{ type: "text", text: message }] });

export const failed = (message: string): ToolResult => ({ ...text(message), isError: true });

export const textOf = ({ content }: ToolResult): string =>
  content.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
