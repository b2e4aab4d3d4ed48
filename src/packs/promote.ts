// Writes a connector's tool into a pack's source, as a skill that is pinned to the tool's present definition.
import path from "node:path";
import { applyEdits, modify } from "jsonc-parser";
import { inputSchemaOf } from "../gate/catalog.ts";
import type { Tool } from "../gate/tool.ts";
import { parseJsonc } from "../home/config/jsonc.ts";
import { usage } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { rewriteFile } from "../lib/fs/rewrite.ts";
import { clip, oneLine } from "../lib/text.ts";
import { frontMatterOf, SKILL_FILE } from "./skill-file.ts";
import { definitionOf } from "./skills.ts";
import { SOURCE_FILE, sourceSchema } from "./source.ts";

/** The pack that promoted tools go into. */
export const PROMOTED = "skills";

const DEFINITION_FILE = "definition.json";

const draftOf = (name: string, tool: Tool): string => `---
name: ${name}
description: ${JSON.stringify(clip(oneLine(tool.description.replace(/\s+/g, " ").trim()), 500) || `Use ${tool.name}.`)}
required-tools: [${tool.name}]
pinned-tools:
  ${tool.name}: ${definitionOf(tool)}
---

Do the task with the tool ${tool.name}. ${DEFINITION_FILE} says what it does and which arguments it takes.

1. Work out its arguments from the task. Ask for any required one that the task does not give.
2. Call it. If the call is denied or waits for approval, pass on what the answer says, and stop.
3. Report the result.
`;

/** Returns false if the skill is there already, pinned to this very definition. The operator's edits to it stay. */
export async function writeSkill(folder: string, name: string, tool: Tool): Promise<boolean> {
  const [sourceFile, skillFile] = [path.join(folder, SOURCE_FILE), path.join(folder, name, SKILL_FILE)];
  const [source, written] = [readText(sourceFile), readText(skillFile)];
  const pinned = written && (await frontMatterOf(skillFile, Buffer.from(written)))["pinned-tools"][tool.name];
  if (written && !pinned) throw usage(`The skill ${name} is not about ${tool.name}. Choose another name with --as.`);
  const before = source === undefined ? undefined : parseJsonc(sourceFile, source, sourceSchema);
  if (pinned === definitionOf(tool) && before?.skills.includes(name)) return false;

  const [major, minor] = before?.version.split(".") ?? [1, -1];
  const changes = {
    version: `${major}.${Number(minor) + 1}.0`,
    skills: [...new Set([...(before?.skills ?? []), name])],
  };
  const formattingOptions = { insertSpaces: true, tabSize: 2 };
  const text = Object.entries(changes).reduce(
    (rest, [key, value]) => applyEdits(rest, modify(rest, [key], value, { formattingOptions })),
    source ?? `${JSON.stringify({ name: PROMOTED, license: "Proprietary" }, null, 2)}\n`,
  );
  const definition = { name: tool.name, description: tool.description, inputSchema: inputSchemaOf(tool) };
  rewriteFile(path.join(folder, name, DEFINITION_FILE), `${JSON.stringify(definition, null, 2)}\n`);
  rewriteFile(skillFile, pinned ? written.replaceAll(pinned, definitionOf(tool)) : draftOf(name, tool));
  rewriteFile(sourceFile, text);
  return true;
}
