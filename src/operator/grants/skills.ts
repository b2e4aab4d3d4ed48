import type { Gate } from "../../gate/gate.ts";
import { namesOf } from "../../gate/tool.ts";
import { usage } from "../../lib/errors.ts";
import { quoted } from "../../lib/text.ts";
import { toolNameOf } from "../../packs/manifest.ts";
import type { Packs } from "../../packs/packs.ts";
import { listed, nameCovers, type Permissions } from "../../trust/grant.ts";

export interface SkillDeps {
  gate: Gate;
  packs: Packs;
}

/** Refuses to add a skill that could only be denied. One that was held before is let be, so narrowing always works. */
export function refuseBlockedSkills({ gate, packs }: SkillDeps, { tools }: Permissions, before?: Permissions): void {
  const held = gate.registry
    .all()
    .filter((tool) => tool.comesWith === "*" || namesOf(tool).some((name) => listed(tools, name)));
  const isMissing = (pattern: string): boolean =>
    !listed(tools, pattern) && !held.some(({ name }) => nameCovers(pattern, name));
  const blocked = packs.all().flatMap(({ signed: { pack } }) =>
    pack.entries.flatMap((entry) => {
      const name = toolNameOf(pack, entry);
      const isNew = entry.kind === "skill" && listed(tools, name) && !listed(before?.tools ?? [], name);
      const missing = isNew ? entry.required.filter(isMissing) : [];
      return missing.length > 0 ? { name, missing } : [];
    }),
  );
  if (blocked.length === 0) return;
  const all = [...new Set(blocked.flatMap(({ missing }) => missing))];
  const lines = blocked.map(
    ({ name, missing }) => `The skill ${name} needs ${missing.join(", ")}, which the grant lacks.`,
  );
  throw usage(
    `${lines.join("\n")}\nNothing was changed. Run it again with these too: --tools ${quoted(all.join(","))}`,
  );
}
