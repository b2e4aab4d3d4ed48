// Follows work that has outlasted its call, one wait at a time.
import { setTimeout as sleep } from "node:timers/promises";
import { callOnce } from "../../client/mcp-client.ts";
import type { Pending, ToolResult, Verdict } from "../../gate/tool.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { RECONNECT_MS } from "../../peers/a2a-client.ts";
import type { Remote } from "../../peers/remote.ts";

const RATE_LIMITED_MS = 5000;

export const pendingOf = ({ _meta }: ToolResult): Pending | undefined => _meta?.["postern/pending"] as Pending;

const verdictOf = ({ _meta }: ToolResult): Partial<Verdict> => Object(_meta?.["postern/verdict"]);

/** Waiting starts nothing, so it is safe to repeat. A wait that is denied says nothing of the work. */
async function waitOnce(remote: Remote, tool: string, args: Record<string, unknown>): Promise<ToolResult> {
  for (let failures = 0; ; ) {
    try {
      const result = await callOnce(remote, tool, args);
      if (verdictOf(result).code !== "rate_limited") return result;
      await sleep(RATE_LIMITED_MS);
    } catch (error) {
      const lost = error instanceof Failure && ["peer_unreachable", "outcome_unknown"].includes(error.code);
      if (!lost || failures >= RECONNECT_MS.length) throw error;
      await sleep(RECONNECT_MS[failures++]);
    }
  }
}

/** The result once the work has ended, or once the caller's own `wait_s` has passed. */
export async function follow(remote: Remote, first: ToolResult, pending: Pending): Promise<ToolResult> {
  const bounded = pending.wait_s !== undefined;
  const deadline = performance.now() + (pending.wait_s ?? Number.POSITIVE_INFINITY) * 1000;
  const unknown = `The call ran, but how its work ended is not known. Ask again with: postern call ${remote.name} ${pending.tool} '${JSON.stringify(pending.arguments)}'`;
  let result = first;
  while (pendingOf(result) && !result.isError && performance.now() < deadline) {
    const wait = bounded && { wait_s: Math.max(0, deadline - performance.now()) / 1000 };
    const next = await waitOnce(remote, pending.tool, { ...pending.arguments, ...wait }).catch((error) => {
      const cause = messageOf(error).split("\n", 1)[0];
      throw new Failure("outcome_unknown", `${cause}\n${unknown}`, error instanceof Failure ? error.exit : 1);
    });
    if (verdictOf(next).decision !== "allow")
      return { ...next, content: [{ type: "text", text: unknown }, ...next.content] };
    // A wait gives only new output, and the last result gives it all. A bounded follow may never see that one.
    result = bounded && pendingOf(next) ? { ...next, content: [...result.content, ...next.content] } : next;
  }
  return result;
}
