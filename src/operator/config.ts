// Reads and repairs the config, for an operator who has no editor on the device.
import { isDeepStrictEqual } from "node:util";
import { findNodeAtLocation, parseTree } from "jsonc-parser";
import { type ConfigEdit, lastGoodConfig } from "../home/config/config.ts";
import { usage } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { sha256 } from "../trust/keys.ts";
import type { Changed } from "./action.ts";
import { keepAWayIn, type LockoutDeps } from "./remote/lockout.ts";

type ConfigDeps = LockoutDeps & { changed: Changed };

/** Saves a config only if it is valid, its port opens, and it locks no remote operator out. */
async function replace(deps: ConfigDeps, text: string, action: string, detail: object = {}): Promise<void> {
  const { config, network } = deps;
  const { listen: wanted, hubs, publicUrl } = config.parse(text);
  const keys = (["host", "port", "tls"] as const).filter(
    (key) => !isDeepStrictEqual(wanted[key], config.current.listen[key]),
  );
  // A flag of `serve` overrides a setting until that setting changes.
  const listen = { ...wanted, ...network?.listening(), ...Object.fromEntries(keys.map((key) => [key, wanted[key]])) };
  keepAWayIn(deps, { listen, hubs, publicUrl });
  if (keys.length > 0) await network?.listen(listen);
  config.save(text);
  await deps.changed(action, { ...detail, sha256: sha256(text) });
}

export const actions = {
  configShow: ({ config }: ConfigDeps, _: object) => ({
    file: config.file,
    text: readText(config.file) ?? "",
    fault: config.fault,
  }),

  /** Without a value, it removes the key. */
  async configSet(deps: ConfigDeps, { path, value }: { path: ConfigEdit[0]; value?: unknown }): Promise<void> {
    const { config } = deps;
    const name = path.join(".");
    if (config.fault) throw usage(`${config.fault}\nFirst mend that, or run: postern config restore`);
    const tree = parseTree(readText(config.file) ?? "");
    if (value === undefined && !(tree && findNodeAtLocation(tree, path)))
      throw usage(`The config does not set "${name}". See it with: postern config show`);
    await replace(deps, config.edited([path, value]), "config set", { name });
  },

  /** `source` is the file that the text came from. */
  async configReplace(deps: ConfigDeps, { text, source }: { text: string; source?: string }): Promise<void> {
    deps.config.parse(text, source);
    await replace(deps, text, "config replace");
  },

  /** Returns where the broken file was kept, if there was one. */
  async configRestore(deps: ConfigDeps, _: object): Promise<string | undefined> {
    const { config, home } = deps;
    const text = lastGoodConfig(home);
    if (!config.fault) throw usage(`${config.file} is valid, so there is nothing to restore.`);
    if (text === undefined) throw usage("No good config was kept. Give one with: postern config replace FILE");
    const kept = config.keepBroken();
    await replace(deps, text, "config restore");
    return kept;
  },
};
