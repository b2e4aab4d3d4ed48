import type { Home } from "../home/home.ts";
import { fetchKey, KEEPERS, type Keeper, type Protection, protectionSchema, storeKey } from "../home/keeper.ts";
import type { Secrets } from "../home/secrets.ts";
import { asRecoveryKey, fromRecoveryKey } from "../home/vault.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import type { Changed } from "./action.ts";
import { installedUnit, KEYCHAIN_WAITS, sudoLine } from "./service/service.ts";

interface SecretDeps {
  home: Home;
  secrets: Secrets;
  changed: Changed;
}

export interface ProtectInput {
  keeper?: Keeper;
  recoveryKey?: string;
  /** What root has made of that key, for a service whose own user cannot use systemd-creds. */
  protection?: Protection;
}

/** The keeper may have opened since the service started. */
const askKeeperAgain = ({ secrets }: SecretDeps): Promise<void> => secrets.vault.retry(() => secrets.reload());

/** Puts the key where this process gets it back. A keychain is not the default under a unit, which starts at boot. */
async function keep({ home, secrets }: SecretDeps, key: string, { keeper, recoveryKey }: ProtectInput) {
  const [present, unit] = [secrets.vault.protection, installedUnit(home)];
  const chosen = keeper ?? (recoveryKey ? undefined : present?.keeper);
  if (present && (keeper ?? present.keeper) === present.keeper && (await fetchKey(present).catch(() => {})) === key)
    return present;
  return storeKey(chosen ? [chosen] : unit ? ["systemd-creds"] : KEEPERS, key).catch((error) => {
    const verb = recoveryKey ? "recover" : "protect";
    const next =
      unit?.user === false
        ? `On the device, run: ${sudoLine(home, `secret ${verb}`)}`
        : "Before systemd 256, systemd-creds needs root or a system unit (service install --system). " +
          `A keychain needs secret-tool and an unlocked login session: postern secret ${verb} --with keychain`;
    const plain = recoveryKey ? "\nTo go back to plain files: postern secret unprotect --recover" : "";
    throw new Failure(
      "keeper_failed",
      `Nothing took the key (${messageOf(error)}), so nothing changed.\n${next}${plain}`,
    );
  });
}

export const actions = {
  async secretSet(deps: SecretDeps, { name, value }: { name: string; value: string }): Promise<void> {
    if (value === "") throw usage(`The secret is empty. Pipe it in: postern secret set ${name} < FILE`);
    await askKeeperAgain(deps);
    deps.secrets.set(name, value);
    await deps.changed("secret set", { name });
  },

  secretList: ({ secrets }: SecretDeps, _: object): string[] => secrets.names(),

  async secretRemove(deps: SecretDeps, { name }: { name: string }): Promise<void> {
    deps.secrets.remove(name);
    await deps.changed("secret remove", { name });
  },

  /** The key that `secretProtect` would use. */
  secretKey: ({ secrets }: SecretDeps, _: object): string => asRecoveryKey(secrets.vault.keyToKeep()),

  /** With a recovery key, this also opens a home from another machine. */
  async secretProtect(deps: SecretDeps, input: ProtectInput) {
    const { vault } = deps.secrets;
    if (input.recoveryKey === undefined) await askKeeperAgain(deps);
    const key = input.recoveryKey === undefined ? vault.keyToKeep() : fromRecoveryKey(input.recoveryKey);
    vault.checkKey(key);
    const protection = input.protection ? protectionSchema.parse(input.protection) : await keep(deps, key, input);
    try {
      vault.protect(key, protection);
    } finally {
      deps.secrets.reload();
    }
    const { keeper } = protection;
    await deps.changed("secret protect", { keeper });
    const warnings = keeper === "keychain" && installedUnit(deps.home) ? [KEYCHAIN_WAITS] : [];
    return { keeper, recoveryKey: asRecoveryKey(key), warnings };
  },

  async secretUnprotect(deps: SecretDeps, { recoveryKey }: { recoveryKey?: string }): Promise<void> {
    deps.secrets.vault.unprotect(recoveryKey === undefined ? undefined : fromRecoveryKey(recoveryKey));
    deps.secrets.reload();
    await deps.changed("secret unprotect", {});
  },
};
