import { fetchKey, keeperName } from "../../home/keeper.ts";
import { Secrets } from "../../home/secrets.ts";
import { messageOf } from "../../lib/errors.ts";
import { fault, ok, warning } from "../findings.ts";
import { installedUnit, KEYCHAIN_WAITS } from "../service/service.ts";
import type { Check } from "./check.ts";

export const storedSecrets: Check = async ({ home, deps }) => {
  const { vault, unreadable } = deps?.secrets ?? new Secrets(home);
  const { protection, locked } = vault;
  if (locked) return [fault(locked.message)];
  const faults = [...unreadable.values()].map((error) => fault(messageOf(error)));
  if (!protection) return [...faults, ok("stored as plain 0600 files; encrypt them with: postern secret protect")];

  const [keeper, plain] = [keeperName(protection.keeper), vault.plainNames()];
  if (plain.length > 0) faults.push(fault(`Not encrypted: ${plain.join(", ")}.`, "Run: postern secret protect"));
  // A running service has the key in memory, and would not miss it until its next start.
  const lost = await fetchKey(protection).then(() => undefined, messageOf);
  if (lost)
    faults.push(fault(`The next start will get no key from ${keeper} (${lost}).`, "Run: postern secret protect"));
  const waits = protection.keeper === "keychain" && installedUnit(home) ? [warning(KEYCHAIN_WAITS)] : [];
  return [...(faults.length > 0 ? faults : [ok(`encrypted under a key that ${keeper} holds`)]), ...waits];
};
