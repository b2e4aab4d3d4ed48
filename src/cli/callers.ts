// The commands that say who may call, and what each caller may do.
import { Argument, type Command, Option } from "commander";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { showLabel } from "../trust/labels/labels.ts";
import { readKeyFile } from "./arguments.ts";
import { command, JSON_FLAG, operate, print, removeCommand, show, shows, tableOr, warn, warnAll } from "./common.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "./grant-flags.ts";
import { offerHistories } from "./labels.ts";

const modeOf = ({ expired, grant }: { expired?: boolean; grant?: { mode: string } }): string =>
  expired ? "expired" : (grant?.mode ?? "none");

export function peerCommands(program: Command): void {
  const peer = command(program, "peer", "Pin, list and remove other devices' keys.", "list");

  command(peer, "add <name>", "Pin a key. That alone grants nothing.", "laptop --key laptop.jwk")
    .requiredOption("--key <file>", "the peer's `postern id`, or - for stdin")
    .option("--url <url>", "where the peer serves, if this device will call it")
    .action(async (name: string, options: { key: string; url?: string }) => {
      const { kid, addresses, warnings } = await operate("peerAdd", {
        name,
        key: await readKeyFile(options.key),
        url: options.url,
      });
      const next =
        addresses.length > 0 ? `postern call ${name} whoami` : `postern grant ${name} --role reader --read DIR`;
      print(`Pinned ${name} as ${kid}.`, `Next: ${next}`);
      warnAll(warnings);
    });

  shows(command(peer, "list", "List the pinned peers.", "--json"), "peerList", (peers) =>
    tableOr("No peer is pinned. Pair with one: postern invite NAME --role reader --read DIR", peers, (one) => ({
      NAME: one.name,
      FINGERPRINT: one.kid,
      GRANT: one.operator ? "operator" : modeOf(one),
      ADDRESS: one.addresses.join(", "),
    })),
  );

  removeCommand(peer, "peerRemove", "Forget a peer and its grant, or withdraw its invitation.", "laptop");

  withGrantFlags(
    command(
      program,
      "grant <name>",
      "Sign a peer's grant, in place of its last one.",
      "laptop --role coder --write ~/app --hosts docs.example.com",
    ),
  )
    .option("--add", "add to the present grant")
    .addOption(new Option("--edit", "replace what the flags name, and keep the rest").conflicts("add"))
    .option(...JSON_FLAG)
    .action(async (name: string, options: GrantFlags & { add?: boolean; edit?: boolean; json?: boolean }) => {
      const { add, edit } = options;
      const { powers, warnings } = await operate("grant", { name, add, edit, flags: grantFlagsOf(options) });
      show(options, powers, () => [`${name} now holds:`, ...permissionLines(powers)]);
      warnAll(warnings);
      await offerHistories(powers, options);
    });

  command(program, "revoke <name>", "Withdraw a peer's grant. Its key stays pinned.", "laptop").action(
    async (name: string) => {
      const approver = await operate("revoke", { name });
      print(`${name} holds nothing now.`);
      if (approver)
        warn(
          `Warning: Its approver key can still answer calls, and operate if it could. To end that: postern revoke ${approver}`,
        );
    },
  );
}

export function tokenCommands(program: Command): void {
  const example = "dashboard --role reader --read /var/log/app --expires 7d";
  const token = command(program, "token", "Bearer tokens, for clients that cannot sign.", `create ${example}`);

  withGrantFlags(
    command(token, "create <name>", "Make a token with a grant of its own. It lasts 30 days by default.", example),
  )
    .option("--subject <sub>", "make no token, and admit this subject of the OAuth issuer")
    .option(...JSON_FLAG)
    .action(async (name: string, { subject, ...options }: GrantFlags & { subject?: string; json?: boolean }) => {
      const input = { name, subject, flags: grantFlagsOf(options) };
      const { token, oauth, url, powers, warnings } = await operate("tokenCreate", input);
      // Only the token goes to stdout, so that a script can capture it.
      show(options, { name, token, ...oauth, url, grant: powers }, () => (token ? [token] : []));
      if (!options.json) {
        warn([`${name} holds:`, ...permissionLines(powers)].join("\n"));
        if (oauth) warn(`Give the client ${url}/mcp. It signs in at ${oauth.issuer}.`);
        else warn(`The token is not shown again. Send it as "Authorization: Bearer TOKEN" to ${url}/mcp, /a2a or /v1.`);
      }
      warnAll(warnings);
    });

  shows(command(token, "list", "List the tokens.", "--json"), "tokenList", (tokens) =>
    tableOr("There is no token. Make one with: postern token create NAME --role reader --read DIR", tokens, (one) => ({
      NAME: one.name,
      GRANT: modeOf(one),
      EXPIRES: one.grant?.expires ? new Date(one.grant.expires).toISOString() : "",
      "LAST CALL": one.lastCall ?? "never",
      ...(tokens.some(({ subject }) => subject) && { SUBJECT: one.subject ?? "" }),
    })),
  );

  removeCommand(token, "tokenRemove", "End a token for good.", "dashboard");
}

export function switchCommand(program: Command): void {
  command(
    program,
    "switch",
    "Kill or restore a tool, a connector, a caller or all. Off also ends running work.",
    "off all",
  )
    .addArgument(new Argument("<state>").choices(["off", "on"]))
    .argument("<target>", "a name, or all")
    .action(async (state: string, typed: string) => {
      const { target, off } = await operate("switch", { target: typed, on: state === "on" });
      const others = off.filter((other) => other !== target);
      print(`${target} is ${state}.`, ...(others.length > 0 ? [`Still off: ${others.join(", ")}`] : []));
    });
}

export function postureCommands(program: Command): void {
  const posture = command(program, "posture", "Lower what a caller counts as having seen.", "reset laptop");

  command(
    posture,
    "reset <name>",
    "Reopen a caller's ways out. This ends its jobs and empties its sandbox's home.",
    "laptop",
  )
    .option(...JSON_FLAG)
    .action(async (name: string, options) =>
      show(options, await operate("postureReset", { name }), ({ readings }) => [
        `The posture of ${name} is clean.${readings.length > 0 ? " It had read:" : ""}`,
        ...readings.map(
          ({ what, label, untrusted, searched, call }) =>
            `  ${what} (${untrusted || searched ? "untrusted" : showLabel(label)})${call ? ` in call ${call}` : ""}`,
        ),
        "Its jobs have ended, and its sandbox's home and /tmp are empty.",
      ]),
    );
}
