import { randomUUID } from "node:crypto";
import * as z from "zod";
import type { Gate } from "../gate/gate.ts";
import { defineTool, type Outcome, type Tool, text } from "../gate/tool.ts";
import type { Label } from "../trust/labels.ts";
import type { Caller } from "../trust/scope.ts";

const MOST_TASKS = 500;

export interface TaskRecord {
  id: string;
  contextId: string;
  time: string;
  outcome: Outcome;
}

/** The latest tasks. Each belongs to one chain of keys. */
export class Tasks {
  readonly #gate: Gate;
  readonly #records = new Map<string, TaskRecord>();

  constructor(gate: Gate) {
    this.#gate = gate;
  }

  async run(caller: Caller, contextId: string, tool: string, args: unknown): Promise<TaskRecord> {
    const outcome = await this.#gate.call(caller, tool, args);
    const time = new Date(this.#gate.world.now()).toISOString();
    const record = { id: randomUUID(), contextId: contextId || randomUUID(), time, outcome };
    this.#records.set(`${caller.id} ${record.id}`, record);
    for (const key of [...this.#records.keys()].slice(0, -MOST_TASKS)) this.#records.delete(key);
    return record;
  }

  /** Reading a task counts as reading what went into it. If the gate refuses that, the refusal is its outcome. */
  async read(caller: Caller, id: string): Promise<TaskRecord | undefined> {
    const record = this.#records.get(`${caller.id} ${id}`);
    if (!record) return undefined;
    const reading = await this.#gate.call(caller, "task_read", { id });
    return reading.result.isError ? { ...record, outcome: reading } : record;
  }

  tool(): Tool {
    const source = (caller: Caller, id: string): { what: string; label: Label } => {
      const record = this.#records.get(`${caller.id} ${id}`);
      if (!record) throw new Error("you have no such task");
      return { what: `task ${id}`, label: record.outcome.label };
    };
    return defineTool({
      name: "task_read",
      description: "Count a stored task as read.",
      input: z.strictObject({ id: z.string() }),
      unlisted: true,
      comesWith: "*",
      effects: ({ id }, { caller }) => [{ kind: "see", ...source(caller, id) }],
      async run({ id }, call) {
        await call.saw(source(call.caller, id));
        return text(id);
      },
    });
  }
}
