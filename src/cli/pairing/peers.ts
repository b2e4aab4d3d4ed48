import { buffer } from "node:stream/consumers";
import { type Command, Option } from "commander";
import type { GrantFlags } from "../../home/config/grant-flags.ts";
import { usage } from "../../lib/errors.ts";
import { decodeText, readText } from "../../lib/fs/files.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { command, JSON_FLAG, operate, print, show, table, warn } from "../common.ts";
import { grantFlagsOf, permissionLines, withGrantFlags } from "../grant-flags.ts";
import { offerHistories } from "../labels.ts";

/** A JWK as `postern id` prints it, or the key set that a device publishes. */
export async function readKeyFile(file: string): Promise<unknown> {
  const text = file === "-" ? decodeText(await buffer(process.stdin)) : readText(typedPath(file));
  const make = "Make it on the peer with: postern id > FILE";
  if (text === undefined) throw usage(`There is no file ${file}. ${make}`);
  try {
    const value = JSON.parse(text);
    return value.keys?.length === 1 ? value.keys[0] : value;
  } catch {
    throw usage(`${file} is not a JWK: it is not valid JSON. ${make}`);
  }
}

export function peerCommands(program: Command): void {
  const peer = command(program, "peer", "Pin, list and remove other devices' keys.", "postern peer list");

  command(peer, "add <name>", "Pin a key. That alone grants nothing.", "postern peer add laptop --key laptop.jwk")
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
      for (const warning of warnings) warn(`Warning: ${warning}`);
    });

  command(peer, "list", "List the pinned peers.", "postern peer list --json")
    .option(...JSON_FLAG)
    .action(async (options) =>
      show(options, await operate("peerList", {}), (peers) =>
        peers.length === 0
          ? ["No peer is pinned. Pair with one: postern invite NAME --role reader --read DIR"]
          : table([
              ["NAME", "FINGERPRINT", "GRANT", "ADDRESS"],
              ...peers.map(({ name, kid, grant, expired, addresses }) => [
                name,
                kid,
                expired ? "expired" : (grant?.mode ?? "none"),
                addresses.join(", "),
              ]),
            ]),
      ),
    );

  command(
    peer,
    "remove <name>",
    "Forget a peer and its grant, or withdraw its invitation.",
    "postern peer remove laptop",
  ).action(async (name: string) => {
    await operate("peerRemove", { name });
    print(`Removed ${name}.`);
  });

  withGrantFlags(
    command(
      program,
      "grant <name>",
      "Sign a peer's grant, in place of its last one.",
      "postern grant laptop --role coder --write ~/app --hosts docs.example.com",
    ),
  )
    .option("--add", "add to the present grant")
    .addOption(new Option("--edit", "replace what the flags name, and keep the rest").conflicts("add"))
    .option(...JSON_FLAG)
    .action(async (name: string, options: GrantFlags & { add?: boolean; edit?: boolean; json?: boolean }) => {
      const { add, edit } = options;
      const { powers, warnings } = await operate("grant", { name, add, edit, flags: grantFlagsOf(options) });
      show(options, powers, () => [`${name} now holds:`, ...permissionLines(powers)]);
      for (const warning of warnings) warn(`Warning: ${warning}`);
      await offerHistories(powers, options);
    });

  command(program, "revoke <name>", "Withdraw a peer's grant. Its key stays pinned.", "postern revoke laptop").action(
    async (name: string) => {
      const approver = await operate("revoke", { name });
      print(`${name} holds nothing now.`);
      if (approver) warn(`Warning: Its approver key can still answer calls. To end that: postern revoke ${approver}`);
    },
  );
}
