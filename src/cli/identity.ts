import fs from "node:fs";
import type { Command } from "commander";
import { approverFile } from "../home/approver.ts";
import { initHome, loadIdentity } from "../home/home.ts";
import type { PublicJwk } from "../trust/keys.ts";
import { command, home, JSON_FLAG, operate, print, show, warnAll } from "./common.ts";
import { remoteRun } from "./context.ts";

/** The public key of the device that the command acts on. */
export const deviceKey = async (): Promise<PublicJwk> =>
  remoteRun() ? operate("keyShow", {}) : loadIdentity(home()).jwk;

export function identityCommands(program: Command): void {
  command(program, "init", "Make the key and the config. Never replaces either.", "--name gateway")
    .option("--name <name>", "what the card calls this device (default: the host name)")
    .action(async ({ name }: { name?: string }) => {
      const isNew = initHome(home(), name);
      // A device whose config is missing or broken cannot serve, so it must not be reported as ready.
      if (!isNew) new (await import("../home/config/config.ts")).ConfigFile(home());
      print(
        isNew ? `Made a device in ${home().dir}.` : `${home().dir} already holds a device, and it is unchanged.`,
        `Its key is ${loadIdentity(home()).jwk.kid}.`,
      );
    });

  command(program, "id", "Print the public key as a JWK.", "> laptop.jwk")
    .option(...JSON_FLAG)
    .action(async () => print(JSON.stringify(await deviceKey())));
}

export function keyCommands(program: Command): void {
  const key = command(program, "key", "Manage this device's key.", "rotate");

  command(key, "rotate", "Replace the key with one that the old key signs for. Peers follow.")
    .option(...JSON_FLAG)
    .action(async (options) => {
      const rotated = await operate("keyRotate", {});
      show(options, rotated, ({ was, kid, told }) => [
        `The fingerprint is now ${kid}. It was ${was}.`,
        ...told.map(({ name, fault }) =>
          fault
            ? `${name} still takes the old key, until this device next calls it: ${fault.split("\n")[0]}`
            : `${name} has pinned the new key.`,
        ),
        "Peers that call this device follow at their next call.",
        ...(!remoteRun() && fs.existsSync(approverFile(home()))
          ? ["The approver key is a key of its own, and works as before."]
          : []),
      ]);
      warnAll(rotated.warnings);
    });
}
