import type { Tool } from "./tool.ts";

/** Every tool that exists. Who may call which is the gate's business. */
export class Registry {
  readonly #tools = new Map<string, Tool>();
  readonly #groups = new Map<string, readonly Tool[]>();

  /** Sets the tools that come from one place, replacing those that came from it before. */
  set(group: string, tools: readonly Tool[]): void {
    for (const { name } of this.#groups.get(group) ?? []) this.#tools.delete(name);
    const added = tools.filter(({ name }) => !this.#tools.has(name));
    for (const tool of added) this.#tools.set(tool.name, tool);
    this.#groups.set(group, added);
  }

  get(name: string): Tool | undefined {
    return this.#tools.get(name);
  }

  all(): Tool[] {
    return [...this.#tools.values()];
  }
}
