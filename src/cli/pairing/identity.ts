import type { Command } from "commander";
import { initHome, loadIdentity } from "../../home/home.ts";
import { command, home, JSON_FLAG, print } from "../common.ts";

export function identityCommands(program: Command): void {
  command(program, "init", "Make the key and the config. Never replaces either.", "postern init --name gateway")
    .option("--name <name>", "what the card calls this device (default: the host name)")
    .action(({ name }: { name?: string }) => {
      const isNew = initHome(home(), name);
      print(
        isNew ? `Made a device in ${home().dir}.` : `${home().dir} already holds a device, and it is unchanged.`,
        `Its key is ${loadIdentity(home()).jwk.kid}.`,
      );
    });

  command(program, "id", "Print the public key as a JWK.", "postern id > laptop.jwk")
    .option(...JSON_FLAG)
    .action(() => print(JSON.stringify(loadIdentity(home()).jwk)));
}
