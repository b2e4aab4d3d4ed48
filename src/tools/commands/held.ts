// A command's change to a hook, a git setting or an editor's file is put back, and waits here as a write of its own.
import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { defineTool, type Tool, text, textOf } from "../../gate/tool.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { log } from "../../lib/log.ts";
import type { Guard, Held } from "../../sandbox/guard/guard.ts";
import type { Caller } from "../../trust/scope.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { writing } from "../../workspace/write.ts";

const NAME = "file_held";

export function fileHeld(guard: Guard, workspace: Workspace): Tool {
  const contentOf = ({ sha256 }: Held): Buffer => {
    const content = guard.held(sha256);
    if (!content) throw new Failure("not_found", "That version is no longer kept. Run the command again.");
    return content;
  };
  return defineTool<Held>({
    name: NAME,
    unlisted: true,
    comesWith: "shell_exec",
    description: "Write the version of a protected file that a command made, and postern put back.",
    input: z.strictObject({ path: z.string(), sha256: z.string().regex(/^[\w-]{43,64}$/), executable: z.boolean() }),
    effects: ({ path }) => [{ kind: "write", path, risk: "R3" }],
    async preview(held, call) {
      const { text, state } = await workspace.preview(call, held.path, writing(String(contentOf(held))));
      return { text: `A command made this change${held.executable ? ", to an executable file" : ""}:\n${text}`, state };
    },
    async run(held, call) {
      const content = contentOf(held);
      await workspace.replace(call, held.path, async () => ({ content: () => [content], executable: held.executable }));
      return text("Written.");
    },
  });
}

/** Makes the call, and makes it again once it is approved. Resolves at once with what to tell the caller, if anything. */
export function askerOf(gate: Gate): Guard["ask"] {
  const awaited = new Set<string>();
  const ask = async (caller: Caller, held: Held): Promise<string | undefined> => {
    // The command's result must not wait for an approver who is watching.
    const waiting = new AbortController();
    const { approval, result } = await gate.call(caller, NAME, held, {
      signal: waiting.signal,
      emit: () => waiting.abort(),
    });
    if (approval === undefined) return result.isError ? textOf(result).split("\n")[0] : undefined;
    if (!awaited.has(approval)) {
      awaited.add(approval);
      void writeOnceApproved(approval, caller, held)
        .catch((error) => log("warn", `An approved change could not be written: ${messageOf(error)}`))
        .finally(() => awaited.delete(approval));
    }
    return `It is held for approval, and is written once the operator runs: postern approve ${approval}`;
  };
  const writeOnceApproved = async (id: string, caller: Caller, held: Held): Promise<void> => {
    const { approvals } = gate;
    if ((await approvals.answered(id, new AbortController().signal)) && approvals.isApproved(approvals.find(id)))
      await ask(caller, held);
  };
  return ask;
}
