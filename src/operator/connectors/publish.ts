// Publishes a connector as a signed pack, and adds the connector that such a pack carries.
import path from "node:path";
import type { Connector } from "../../connectors/connector.ts";
import { portable, type Saved } from "../../connectors/pins.ts";
import { holdsSecret, isSecret } from "../../connectors/setup/credentials.ts";
import type { Prompt } from "../../connectors/setup/program.ts";
import { lacking, packNameOf, publishedOf, publishedSchema } from "../../connectors/setup/published.ts";
import { parseJsonc } from "../../home/config/jsonc.ts";
import { Failure, usage } from "../../lib/errors.ts";
import { readText } from "../../lib/fs/files.ts";
import { rewriteFile } from "../../lib/fs/rewrite.ts";
import { verified } from "../../packs/files.ts";
import type { Manifest } from "../../packs/manifest.ts";
import { SOURCE_FILE, signPack, sourceSchema } from "../../packs/source.ts";
import type { Identity } from "../../trust/keys.ts";
import type { Changed, Channel } from "../action.ts";
import { packToSend } from "../packs/sent.ts";
import { checkNewName, SERVICE_PROMPT, type SettingsDeps, settingsOf } from "./settings.ts";

const CONNECTOR_FILE = "connector.json";

/** Starts it and compares its definitions now, since what was last seen of it may be old. */
export async function requireReady(connector: Connector, signal: AbortSignal): Promise<void> {
  const { name, saved } = connector;
  if (saved.pins.some(({ approved }) => approved))
    await connector.check(signal).catch((error) => connector.health.fault ?? Promise.reject(error));
  const lacks = lacking(name, connector.saved, connector.health);
  if (lacks.length > 0)
    throw new Failure("connector_not_ready", [`${name} is not ready for that.`, ...lacks].join("\n"), 2);
}

function refuseCredentials({ secrets }: SettingsDeps, name: string, { settings }: Saved, text: string): void {
  const variable = Object.entries(settings.env).find((pair) => isSecret(...pair))?.[0];
  const words = [...(settings.command ?? []).filter((word) => !path.isAbsolute(word)), settings.url ?? ""].join(" ");
  const where = variable
    ? `--env ${variable}`
    : holdsSecret(words)
      ? "its command or URL"
      : secrets.redact(text) !== text && "its settings";
  if (where)
    throw usage(
      `${name} seems to have a credential in ${where}, so nothing was published. Store it with postern secret set, and bind it with --secret.`,
    );
}

/**
 * The connector that a verified pack carries, checked against this device. Nothing is started. `bound` replaces the
 * names of secrets in its settings.
 */
export async function connectorIn(
  deps: SettingsDeps,
  pack: Manifest,
  folder: string,
  { secrets: bound = {}, prompt = SERVICE_PROMPT }: { secrets?: Record<string, string>; prompt?: Prompt },
): Promise<{ name: string; saved: Saved } | undefined> {
  const entry = pack.entries.find(({ kind }) => kind === "connector");
  if (!entry) return undefined;
  let text = "";
  for await (const [, bytes] of verified(folder, entry.files)) text = String(bytes);
  const { name, settings: theirs, pins } = parseJsonc(CONNECTOR_FILE, text, publishedSchema);
  if (
    packNameOf(name) !== pack.name ||
    pins.some((pin) => !pin.name.startsWith(`${name}_`) || portable(pin.name) !== pin.name)
  )
    throw usage(`The pack ${pack.name} holds a connector or a tool of another name. Its author must publish it again.`);
  if (deps.connectors.all().find((one) => one.name === name)?.saved.pack !== pack.name) checkNewName(deps, name);
  const unknown = Object.keys(bound).find((key) => !Object.hasOwn(theirs.secrets, key));
  if (unknown) throw usage(`--secret ${unknown}: ${name} takes ${Object.keys(theirs.secrets).join(", ") || "none"}.`);
  const secrets = { ...theirs.secrets, ...bound };
  const [key, absent] =
    Object.entries(secrets).find(([key, secret]) => !(key in bound) && !deps.secrets.names().includes(secret)) ?? [];
  if (key)
    throw usage(
      `${name} needs a secret for ${key}. Run postern secret set ${absent}, and add the pack with --secret ${key}=${absent}`,
    );
  const settings = settingsOf(deps, { ...theirs, secrets }, prompt);
  // A signer vouches for the definitions. Only this device's operator hands over its folders and secrets.
  const unbound = Object.keys(secrets).filter((key) => !(key in bound));
  const takesMore = [settings.read, settings.write, settings.toolFolders, unbound].flat().length > 0;
  const isApproved = !takesMore && !deps.config.current.policy.connectorsNeedApprover;
  const pinned = pins.map((pin) => ({ ...pin, approved: isApproved ? pin.offered : undefined }));
  return { name, saved: { settings, pins: pinned, resources: [], pack: pack.name } };
}

export const actions = {
  /** Returns the pack's files. Its source stays in the home, so that each change gets a higher version. */
  async connectorPublish(
    deps: SettingsDeps & { identity: Identity; changed: Changed },
    { name }: { name: string },
    { signal }: Channel,
  ) {
    const connector = deps.connectors.named(name);
    await requireReady(connector, signal);
    const published = publishedOf(name, connector.saved);
    const text = `${JSON.stringify(published, null, 2)}\n`;
    refuseCredentials(deps, name, connector.saved, text);
    const folder = deps.home.config("published", packNameOf(name));
    const [sourceFile, file] = [path.join(folder, SOURCE_FILE), path.join(folder, CONNECTOR_FILE)];
    if (readText(file) !== text) {
      const before = readText(sourceFile);
      const [major, minor] = before ? parseJsonc(sourceFile, before, sourceSchema).version.split(".") : [1, -1];
      const version = `${major}.${Number(minor) + 1}.0`;
      const source = { name: packNameOf(name), version, license: "Proprietary", connector: CONNECTOR_FILE };
      rewriteFile(sourceFile, `${JSON.stringify(source, null, 2)}\n`);
      rewriteFile(file, text);
    }
    const { pack } = await signPack(folder, deps.identity);
    const { files = [] } = await packToSend(folder);
    await deps.changed("connector publish", { name, version: pack.version });
    return { pack: pack.name, version: pack.version, secrets: published.settings.secrets, files };
  },
};
