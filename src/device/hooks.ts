// Runs the operator's hooks: commands that get a call's event as JSON on stdin.
import path from "node:path";
import type { CallEvent, Hooks } from "../gate/decide/facts.ts";
import { deny } from "../gate/decide/input.ts";
import type { ConfigFile } from "../home/config/config.ts";
import type { HookConfig } from "../home/config/schema.ts";
import type { Secrets } from "../home/secrets.ts";
import { type ProgramResult, runProgram } from "../host/program.ts";
import { milliseconds } from "../lib/duration.ts";
import { log } from "../lib/log.ts";
import { Quota } from "../lib/quota.ts";
import { clip } from "../lib/text.ts";
import { listed } from "../trust/grant.ts";

/** Counted for each kind of event, so that slow after-hooks never make a before-hook deny. */
const MAX_AT_ONCE = 32;

/** `namesOf` gives a tool's name and that of the tool it is granted with: a hook on `model_query` covers /v1 too. */
export function hooksOf(config: ConfigFile, secrets: Secrets, namesOf: (tool: string) => string[]): Hooks {
  const running = new Quota(MAX_AT_ONCE);
  const hooksOn = (on: HookConfig["on"], tool: string): HookConfig[] =>
    config.current.hooks.filter((hook) => hook.on === on && namesOf(tool).some((name) => listed(hook.tools, name)));

  async function run({ on, command, timeout }: HookConfig, event: CallEvent): Promise<ProgramResult> {
    const input = `${JSON.stringify(secrets.redactJson({ event: on, ...event }))}\n`;
    const argv = typeof command === "string" ? ["/bin/sh", "-c", command] : command;
    const release = running.acquire(on);
    if (!release) return { fault: `${MAX_AT_ONCE} are running already`, stdout: "", stderr: "" };
    try {
      return await runProgram(argv, { input, cwd: path.dirname(config.file), timeoutMs: milliseconds(timeout) });
    } catch (error) {
      return { fault: String(error), stdout: "", stderr: "" };
    } finally {
      release();
    }
  }

  return {
    has: (on, tool) => hooksOn(on, tool).length > 0,

    async before(event) {
      for (const hook of hooksOn("before", event.tool)) {
        const { fault, stdout, stderr } = await run(hook, event);
        if (!fault) continue;
        const said = clip(secrets.redact(stdout.trim() || stderr.trim()), 500);
        const reason = `the operator's hook refused it (${fault})${said ? `: ${said}` : "."}`;
        return deny("hook_denied", reason, 'The operator can change "hooks" in the config.');
      }
      return undefined;
    },

    after(event, { verdict, result, approval }) {
      const on = ({ allow: "after", deny: "denied", ask: "waiting" } as const)[verdict.decision];
      for (const hook of hooksOn(on, event.tool)) {
        const told = { ...event, verdict, approval, failed: result.isError === true };
        run(hook, told).then(
          ({ fault }) => fault && log("warn", `A hook on "${on}" failed for call ${event.id}: ${fault}`),
        );
      }
    },
  };
}
