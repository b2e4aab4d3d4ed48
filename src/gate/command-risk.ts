import type { Effect } from "../trust/effects.ts";

/** What running a bash command line would do. The grammar loads with the first command. */
export async function runEffect(command: string): Promise<Effect> {
  const { scoreCommand } = await import("./command-line.ts");
  return { kind: "run", command, ...scoreCommand(command) };
}
