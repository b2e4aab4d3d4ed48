import { type Command, Option } from "commander";
import { KEEPERS, keeperName, storeKey } from "../home/keeper.ts";
import { fromRecoveryKey } from "../home/vault.ts";
import { ownerOf } from "../lib/fs/owner.ts";
import { MIN_REDACTED_LENGTH } from "../lib/redactor.ts";
import type { ProtectInput } from "../operator/secrets.ts";
import { readStdin } from "./arguments.ts";
import { command, home, JSON_FLAG, operate, print, removeCommand, show, shows, warn, warnAll } from "./common.ts";
import { onceForAll, remoteRun } from "./context.ts";
import { promptHidden } from "./prompt.ts";

const readHidden = (question: string): Promise<string> =>
  process.stdin.isTTY ? onceForAll("secret", () => promptHidden(question)) : readStdin();

const keeperOption = (): Option =>
  new Option("--with <keeper>", "what holds the key (default: the first of these that works)").choices(KEEPERS);

const loadService = () => import("../operator/service/service.ts");

/** The unit that root must hand the key to, if there is one. */
const unitToServe = async () => (remoteRun() ? undefined : (await loadService()).guestUnit(home()));

async function updateUnit(): Promise<void> {
  const unit = await unitToServe();
  if (unit && (await (await loadService()).applyKeyToUnit(home(), unit))) warn(`Restarted ${unit.name}.`);
}

async function protect(input: ProtectInput) {
  if (input.keeper === "keychain" || !(await unitToServe())) return operate("secretProtect", input);
  const recoveryKey = input.recoveryKey ?? (await operate("secretKey", {}));
  const protection = await storeKey(["systemd-creds"], fromRecoveryKey(recoveryKey), ownerOf(home().dir).uid);
  return operate("secretProtect", { recoveryKey, protection });
}

function protectionCommands(secret: Command): void {
  type Options = { with?: ProtectInput["keeper"]; json?: boolean };

  command(secret, "protect", "Encrypt the secrets under a key that this machine holds, and print a recovery key.")
    .addOption(keeperOption())
    .option(...JSON_FLAG)
    .action(async (options: Options) => {
      const { keeper, recoveryKey, warnings } = await protect({ keeper: options.with });
      // Only the key goes to stdout, so that a script can capture it.
      show(options, { keeper, recoveryKey }, () => [recoveryKey]);
      if (!options.json) {
        warn(`The secrets are encrypted under a key that ${keeperName(keeper)} holds. Earlier backups are not.`);
        warn("Keep this recovery key off the device. A copy of the home opens with it: postern secret recover");
      }
      warnAll(warnings);
      await updateUnit();
    });

  command(
    secret,
    "recover",
    "Open the secrets with the recovery key from stdin, and give it to this machine.",
    "< key.txt",
  )
    .addOption(keeperOption())
    .action(async (options: Options) => {
      const { keeper, warnings } = await protect({
        keeper: options.with,
        recoveryKey: await readHidden("Recovery key: "),
      });
      print(`The secrets are open, and ${keeperName(keeper)} holds their key. The recovery key stays the same.`);
      warnAll(warnings);
      await updateUnit();
    });

  command(secret, "unprotect", "Store the secrets as plain 0600 files again.", "\n--recover < key.txt")
    .option("--recover", "open them with the recovery key from stdin")
    .action(async ({ recover }: { recover?: boolean }) => {
      await operate("secretUnprotect", { recoveryKey: recover ? await readHidden("Recovery key: ") : undefined });
      print("The secrets are plain 0600 files.");
      await updateUnit();
    });
}

export function secretCommands(program: Command): void {
  const secret = command(program, "secret", "Store keys that callers use and never see.", "set cloud-key < key.txt");

  command(
    secret,
    "set <name>",
    "Store a secret read from stdin, less one final line break.",
    "cloud-key < key.txt",
  ).action(async (name: string) => {
    const typed = await readHidden(`Value of ${name}: `);
    const value = typed.replace(/(\r\n|\n|\r)$/, "");
    await operate("secretSet", { name, value });
    print(`Stored ${name}.`);
    if (value !== value.trim()) warn("Warning: it starts or ends with white space, which was kept.");
    if (value.length < MIN_REDACTED_LENGTH)
      warn(`Warning: it is under ${MIN_REDACTED_LENGTH} characters, too short to redact.`);
  });

  shows(command(secret, "list", "List the secrets' names."), "secretList", (names) => names);

  removeCommand(secret, "secretRemove", "Delete a secret.", "cloud-key");

  protectionCommands(secret);
}
