// The agent loop of a coding run: a model, and the caller's own tools. Each step is a call through the gate.
import { setTimeout as sleep } from "node:timers/promises";
import * as z from "zod";
import { advertisedSchemaOf } from "../gate/catalog.ts";
import { type Call, type Outcome, type Tool, textOf } from "../gate/tool.ts";
import { WAIT_S } from "../gate/waiting.ts";
import { messageOf } from "../lib/errors.ts";
import { clip, oneLine } from "../lib/text.ts";
import { withTimeout } from "../lib/timeout.ts";
import { contentText, whyUnfinished } from "../models/ending.ts";
import type { Advice } from "../models/fault.ts";
import { reportedTokens } from "../models/usage.ts";
import { parseJson, stringifyExact } from "../protocol/json.ts";
import type { Objection } from "../trust/effects.ts";
import { randomId } from "../trust/keys.ts";
import type { Scope } from "../trust/scope.ts";

/** A command that tries host after host must not fill the memory. */
const MAX_REFUSALS = 200;
/** The pauses before a busy or failing model is asked again, if it names none. The relay has already retried briefly. */
const RETRY_S = [2, 4, 8];
/** How often in a row a model's Retry-After is waited out. */
const MAX_WAITS = 10;

export const runOptionsSchema = z.strictObject({
  goal: z.string().min(1).max(100_000),
  model: z.string().optional(),
  max_steps: z.int().min(1).max(200).default(40),
  timeout_s: z
    .number()
    .positive()
    .max(4 * 3600)
    .default(1800),
  max_tokens: z.int().positive().default(1_000_000),
  push: z.boolean().optional().describe("Then push the branch"),
});

/** Some servers leave out the id, or give the arguments as an object or not at all. */
const toolCall = z.looseObject({
  id: z
    .string()
    .min(1)
    .catch(() => randomId().slice(0, 9)),
  function: z.looseObject({
    name: z.string(),
    arguments: z.string().catch(({ value }) => stringifyExact(value ?? {})),
  }),
});
const reply = z.looseObject({ content: z.unknown().optional(), tool_calls: z.array(toolCall).nullish() });
const completion = z.object({
  choices: z.tuple([z.looseObject({ message: reply })], z.unknown()),
  usage: z.unknown().optional(),
});

/** A command line that checks the work. */
const CHECK = /\b(tests?|check|pytest|ctest|jest|vitest|unittest|tox)\b/;

/** It ends with how this run works. `notes` are about its checkout. */
const instructions = ({ start, commands }: Scope, notes: string[]): string =>
  [
    `You are a coding agent working in ${start}. Reach the goal with the tools, in small steps, and check your work.`,
    "Do not commit or push. When you are done, answer with a short summary and no tool call.",
    "",
    "How this run works:",
    ...[
      ...notes,
      commands
        ? `The only commands that you may run are: ${commands.join(", ")}.`
        : "You may run any program that is installed.",
      "Your temp folder is /tmp. It goes when the run ends, and so do your background processes.",
      "Nobody will approve a call. If one is held or denied, do not repeat it or look for a way round: say so in your summary.",
      `A command that takes over ${WAIT_S} s becomes a job. Wait for it with job_read, and not with sleep.`,
    ].map((line) => `- ${line}`),
  ].join("\n");

export class Agent {
  summary = "";
  /** Why it ended before the model said that it was done. */
  stopped: string | undefined;
  readonly refused = new Set<string>();
  /** What each file tool reported. It stands in for a diff outside a git repository. */
  readonly edits: string[] = [];
  /** The last command that looked like a test, and whether it failed. */
  lastCheck: { id: string; line: string; failed: boolean } | undefined;
  #steps = 0;
  #tokens = 0;
  #untrusted = false;
  readonly #started = performance.now();

  constructor(
    private readonly call: Call,
    private readonly tools: Tool[],
    private readonly options: z.infer<typeof runOptionsSchema>,
    private readonly notes: string[],
  ) {}

  async work(): Promise<void> {
    await withTimeout(this.options.timeout_s * 1000, this.call.signal, (signal) => this.#converse(signal));
    // The summary comes from the conversation too.
    await this.#reassertPosture();
  }

  /** The conversation still holds all that was read, so the posture is raised again in case it has been reset. */
  #reassertPosture(): Promise<void> {
    return this.call.saw({ what: "a coding run's conversation", label: this.call.label, untrusted: this.#untrusted });
  }

  async #converse(signal: AbortSignal): Promise<void> {
    const { call, options } = this;
    const tools = this.tools.map((tool) => ({
      type: "function",
      function: { name: tool.name, description: tool.description, parameters: advertisedSchemaOf(tool) },
    }));
    const messages: object[] = [
      { role: "system", content: instructions(call.callerState().scope, this.notes) },
      { role: "user", content: options.goal },
    ];
    const limit = (): string | undefined => {
      if (signal.aborted)
        return call.signal.aborted ? "it was cancelled." : `it reached its limit of ${options.timeout_s} s.`;
      return this.#tokens >= options.max_tokens ? `it reached its limit of ${options.max_tokens} tokens.` : undefined;
    };

    while (!this.#stop(limit())) {
      const answer = await this.#query({ model: options.model, messages, tools }, signal);
      const parsed = completion.safeParse(answer.result.structuredContent).data;
      if (!parsed)
        return void this.#stop(limit() ?? (textOf(answer.result) || "the model's answer could not be read."));
      const { message } = parsed.choices[0];
      messages.push({ role: "assistant", ...message });
      const { prompt_tokens, completion_tokens } = reportedTokens(parsed.usage);
      this.#tokens += prompt_tokens + completion_tokens || JSON.stringify(messages).length / 4;
      this.summary = contentText(message.content) || this.summary;
      // A tool call in an unfinished answer may be cut short too, so none is made.
      const why = whyUnfinished(parsed.choices[0]);
      if (why) return void this.#stop(`the model ${why}`);
      if (!message.tool_calls?.length)
        return void this.#stop(this.summary || this.#steps > 0 ? undefined : "the model answered with no text.");
      for (const { id, function: wanted } of message.tool_calls) {
        const spent =
          this.#steps++ >= options.max_steps ? `it reached its limit of ${options.max_steps} steps.` : undefined;
        if (this.#stop(limit() ?? spent)) return;
        const content = await this.#step(wanted.name, wanted.arguments, signal);
        messages.push({ role: "tool", tool_call_id: id, content });
      }
    }
  }

  /** Waits for a model that is busy or failing, unless the wait would outlast the run. */
  async #query(request: object, signal: AbortSignal): Promise<Outcome> {
    for (let waits = 0; ; waits++) {
      const answer = await this.#dispatch("model_chat", request, signal);
      const { again, retryAfter, code } = Object(answer.result.structuredContent) as Advice & { code?: string };
      const seconds = retryAfter === undefined ? RETRY_S[waits] : Math.max(1, retryAfter);
      const left = this.options.timeout_s - (performance.now() - this.#started) / 1000;
      const isPassing = answer.result.isError && again && code !== "upstream_down";
      if (!isPassing || !seconds || seconds >= left || waits >= MAX_WAITS) return answer;
      const paused = sleep(seconds * 1000, true, { signal }).catch(() => false);
      await this.call.emit?.({ message: `The model is busy or failing. Asking again in ${seconds} s.` });
      if (!(await paused)) return answer;
    }
  }

  #stop(why: string | undefined): boolean {
    this.stopped = why;
    return why !== undefined;
  }

  async #step(name: string, json: string, signal: AbortSignal): Promise<string> {
    let args: unknown;
    try {
      args = parseJson(json || "{}");
    } catch (error) {
      return messageOf(error);
    }
    const { path, command, url, id } = Object(args);
    const what = oneLine(clip(`${name} ${path ?? command ?? url ?? ""}`.trim(), 200));
    await this.call.emit?.({ message: `Step ${this.#steps}: ${what}` });
    const { result, verdict } = await this.#dispatch(name, args, signal, what);
    if (name === "shell_exec" && verdict.decision === "allow" && CHECK.test(command) && verdict.risk !== "R0")
      this.lastCheck = { id: verdict.id, line: oneLine(clip(command, 200)), failed: false };
    if (this.lastCheck && [verdict.id, id].includes(this.lastCheck.id))
      this.lastCheck.failed ||= result.isError === true && name !== "job_cancel";
    if (!result.isError && (name === "file_edit" || name === "file_write")) this.edits.push(textOf(result));
    return textOf(result) || "(no text)";
  }

  async #dispatch(tool: string, args: unknown, signal: AbortSignal, what = tool): Promise<Outcome> {
    const { call } = this;
    await this.#reassertPosture();
    // A command goes on after a connection is denied, so its verdict does not show that denial.
    const refused = ({ layer, reason }: Objection): void => {
      if (this.refused.size < MAX_REFUSALS) this.refused.add(`${what}: Denied by ${layer}: ${reason}`);
    };
    const outcome = await call.dispatch(tool, args, { signal, refused });
    this.#untrusted ||= call.callerState().untrusted;
    const { code } = outcome.verdict;
    if (code && code !== "arguments_invalid") this.refused.add(`${what}: ${textOf(outcome.result).split("\n", 1)[0]}`);
    return outcome;
  }
}
