import path from "node:path";
import { stateOf } from "../../connectors/pins.ts";
import { usage } from "../../lib/errors.ts";
import { didYouMean } from "../../lib/text.ts";
import { entryName, MAX_TOOL_NAME_LENGTH } from "../../packs/manifest.ts";
import { PROMOTED, writeSkill } from "../../packs/promote.ts";
import { SKILL_FILE } from "../../packs/skill-file.ts";
import { signPack } from "../../packs/source.ts";
import type { Parts } from "../parts.ts";
import { checkName, actions as packs } from "./packs.ts";

export const actions = {
  /** The pack's source is in the home, where no caller can have written, so the device may sign it unread. */
  async connectorPromote(
    parts: Parts,
    input: { connector: string; tool: string; as?: string },
  ): Promise<{ skill: string; tool: string; version: string; file: string; isNew: boolean }> {
    const { name: connector, saved } = parts.connectors.named(input.connector);
    const pins = saved.pins.filter(({ kind }) => kind === "tool");
    const pin = pins.find(({ name }) => name === input.tool || name === `${connector}_${input.tool}`);
    const tool = pin && parts.gate.registry.get(pin.name);
    if (!pin || !tool) {
      const names = pins.map(({ name }) => name.replace(`${connector}_`, ""));
      const next = didYouMean(input.tool.replace(`${connector}_`, ""), names);
      throw usage(`${connector} has no tool named ${input.tool}. ${next}`);
    }
    if (stateOf(pin) !== "approved") {
      throw usage(`${pin.name} is not approved as it is now. See: postern connector show ${connector}`);
    }
    const name = input.as ?? pin.name;
    const skill = `${PROMOTED}_${name}`;
    if (!entryName.safeParse(name).success || skill.length > MAX_TOOL_NAME_LENGTH) {
      const rule = `up to ${MAX_TOOL_NAME_LENGTH - PROMOTED.length - 1} small letters, digits and _`;
      throw usage(`"${name}" cannot name a skill. Give --as with ${rule}.`);
    }
    checkName(parts, PROMOTED, parts.identity.jwk.x);
    const folder = parts.home.config(PROMOTED);
    const isNew = await writeSkill(folder, name, tool);
    await signPack(folder, parts.identity);
    const { host, secrets } = parts.packs.find(PROMOTED) ?? {};
    const { version } = await packs.packAdd(parts, { folder, host, secrets });
    return { skill, tool: tool.name, version, file: path.join(folder, name, SKILL_FILE), isNew };
  },
};
