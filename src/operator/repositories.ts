import { listed, type Powers } from "../trust/grant.ts";
import { clearanceOf } from "../trust/scope.ts";
import type { Parts } from "./parts.ts";

/** Refuses powers whose every command would be refused, because a repository tracks a path that they must not see. */
export async function checkRepositories({ sandbox, config }: Parts, powers: Powers): Promise<void> {
  if (!listed(powers.tools, "shell_exec")) return;
  await sandbox.checkFolders([...powers.write, ...powers.read], clearanceOf(powers), config.current.policy.taintAt);
}
