import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import { messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import { randomId } from "../../trust/keys.ts";
import { namesOf, type ToolName } from "../tool.ts";

/** The kill switches that are off: `all`, `tool:NAME`, `connector:NAME`, `pack:NAME` or `caller:NAME`. */
export class Switches {
  readonly #file: string;
  readonly off: Set<string>;
  readonly #versions = new Map<string, string>();

  constructor(home: Home) {
    this.#file = home.state("switches.json");
    try {
      this.off = new Set(readStored(this.#file, z.object({ off: z.array(z.string()) }))?.off);
    } catch (error) {
      log("warn", `Everything is off until \`postern switch on all\`. ${messageOf(error)}`);
      this.off = new Set(["all"]);
    }
  }

  /** The switch that turns a tool off for everyone. */
  ofTool(tool: ToolName): string | undefined {
    return [...namesOf(tool).map((name) => `tool:${name}`), tool.source].find(
      (target) => target && this.off.has(target),
    );
  }

  /** The switch that stops a caller's use of a tool. */
  ofCall(caller: string, tool: ToolName): string | undefined {
    if (this.off.size === 0) return undefined;
    return ["all", `caller:${caller}`].find((target) => this.off.has(target)) ?? this.ofTool(tool);
  }

  /** Differs each time that a switch is turned off, also if it was off already. Undefined while it is on. */
  versionOf(target: string): string | undefined {
    if (this.off.has(target) && !this.#versions.has(target)) this.#versions.set(target, randomId());
    return this.#versions.get(target);
  }

  /** Takes effect in memory even if it cannot be saved. */
  set(target: string, on: boolean): void {
    this.#versions.delete(target);
    if (on) this.off.delete(target);
    else this.off.add(target);
    writeStored(this.#file, { off: [...this.off] });
  }
}
