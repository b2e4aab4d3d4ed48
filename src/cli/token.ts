import type { Command } from "commander";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { command, JSON_FLAG, operate, print, show, table, warn } from "./common.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "./grant-flags.ts";

export function tokenCommands(program: Command): void {
  const example = "postern token create dashboard --role reader --read /var/log/app --expires 7d";
  const token = command(program, "token", "Bearer tokens, for clients that cannot sign.", example);

  withGrantFlags(
    command(token, "create <name>", "Make a token with a grant of its own. It lasts 30 days by default.", example),
  )
    .option(...JSON_FLAG)
    .action(async (name: string, options: GrantFlags & { json?: boolean }) => {
      const { token, url, powers, warnings } = await operate("tokenCreate", { name, flags: grantFlagsOf(options) });
      // Only the token goes to stdout, so that a script can capture it.
      show(options, { name, token, url, grant: powers }, () => [token]);
      if (!options.json) {
        warn([`${name} holds:`, ...permissionLines(powers)].join("\n"));
        warn(`The token is not shown again. Send it as "Authorization: Bearer TOKEN" to ${url}/mcp, /a2a or /v1.`);
      }
      for (const warning of warnings) warn(`Warning: ${warning}`);
    });

  command(token, "list", "List the tokens.", "postern token list --json")
    .option(...JSON_FLAG)
    .action(async (options) =>
      show(options, await operate("tokenList", {}), (tokens) =>
        tokens.length === 0
          ? ["There is no token. Make one with: postern token create NAME --role reader --read DIR"]
          : table([
              ["NAME", "GRANT", "EXPIRES", "LAST CALL"],
              ...tokens.map(({ name, grant, expired, lastCall }) => [
                name,
                expired ? "expired" : (grant?.mode ?? "none"),
                grant?.expires ? new Date(grant.expires).toISOString() : "",
                lastCall ?? "never",
              ]),
            ]),
      ),
    );

  command(token, "remove <name>", "End a token for good.", "postern token remove dashboard").action(
    async (name: string) => {
      await operate("tokenRemove", { name });
      print(`Removed ${name}.`);
    },
  );
}
