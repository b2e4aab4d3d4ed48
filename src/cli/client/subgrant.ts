import type { Command } from "commander";
import { type GrantFlags, parseNarrowing } from "../../home/config/grant-flags.ts";
import { loadIdentity } from "../../home/home.ts";
import { readPeer } from "../../home/pins.ts";
import { subgrantAt } from "../../peers/narrow.ts";
import { routeOf } from "../../protocol/route.ts";
import { checkedJwk } from "../../trust/keys.ts";
import { command, home, print, warn } from "../common.ts";
import { grantFlagsOf, withNarrowingFlags } from "../grant-flags.ts";
import { readKeyFile } from "../pairing/peers.ts";

export function subgrantCommand(program: Command): void {
  const example = "postern subgrant gateway --key tester.jwk --tools file_read,shell_exec --read tests > tester.grant";
  withNarrowingFlags(
    command(
      program,
      "subgrant <peer>",
      "Sign, offline, part of what you hold at a peer over to another key. What you leave out is inherited.",
      example,
    ),
  )
    .requiredOption("--key <file>", "the other key's `postern id`, or - for stdin")
    .action(async (name: string, options: GrantFlags & { key: string }) => {
      const peer = readPeer(home(), name);
      const subject = checkedJwk(await readKeyFile(options.key));
      const subgrant = subgrantAt(loadIdentity(home()), peer, subject, parseNarrowing(grantFlagsOf(options)));
      print(JSON.stringify({ ...peer.key, ...routeOf(peer), subgrant }));
      warn(`Its holder saves this as FILE, and runs: postern peer add ${name} --key FILE`);
    });
}
