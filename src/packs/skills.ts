// A skill as a tool and as a prompt. It returns a procedure to follow, and grants no tool.
import { isUtf8 } from "node:buffer";
import * as z from "zod";
import { inputSchemaOf } from "../gate/catalog.ts";
import { outOfScope } from "../gate/outcome.ts";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import { Failure } from "../lib/errors.ts";
import { quoted } from "../lib/text.ts";
import { nameCovers } from "../trust/grant.ts";
import type { Caller } from "../trust/scope.ts";
import { titleOf } from "./commands.ts";
import { verified } from "./files.ts";
import { type Skill, shortHash, toolNameOf } from "./manifest.ts";
import { type Added, sourceOf } from "./packs.ts";
import type { PackDeps } from "./runs.ts";
import { MAX_PROCEDURE_BYTES, procedureOf, SKILL_FILE } from "./skill-file.ts";

/** A digest of a tool's description and input schema. */
export const definitionOf = (tool: Tool): string => shortHash([tool.description, inputSchemaOf(tool)]);

const blocked = (reason: string, next: string): Error => outOfScope("skill_blocked", reason, next);

export function skillTool({ gate, packs }: PackDeps, added: Added, skill: Skill): Tool {
  const { pack } = added.signed;
  const name = toolNameOf(pack, skill);
  const others = Object.keys(skill.files)
    .map((file) => file.slice(skill.folder.length + 1))
    .filter((file) => file !== SKILL_FILE);

  /** The optional tools that a caller lacks. Throws if the skill is blocked. */
  async function checkTools(caller: Caller): Promise<string[]> {
    const held = await gate.toolsOf(caller);
    const lacks = (pattern: string): boolean => !held.some((tool) => nameCovers(pattern, tool.name));
    const missing = skill.required.filter(lacks);
    if (missing.length > 0) {
      const grant = `postern grant ${caller.name} --add --tools ${quoted(missing.join(","))}`;
      const next = `A skill grants nothing. If the tool is on and policy allows it, the operator can run: ${grant}`;
      throw blocked(`the skill ${name} needs ${missing.join(", ")}, which you cannot use.`, next);
    }
    const changed = held.find(
      (tool) => Object.hasOwn(skill.pinned, tool.name) && skill.pinned[tool.name] !== definitionOf(tool),
    );
    if (changed) {
      const next = "The operator can publish another version with: postern connector promote";
      throw blocked(`the skill ${name} was written for an earlier definition of ${changed.name}.`, next);
    }
    return skill.optional.filter(lacks);
  }

  const read = (file: string): Promise<Buffer> =>
    packs.verify(added, async (folder) => {
      let wanted: Buffer = Buffer.alloc(0);
      for await (const [each, bytes] of verified(folder, skill.files))
        if (each === `${skill.folder}/${file}`) wanted = bytes;
      return wanted;
    });

  async function procedure(caller: Caller, task: string | undefined): Promise<string> {
    const missing = await checkTools(caller);
    return [
      missing.length > 0 && `Warning: you cannot use ${missing.join(", ")}. Leave out the steps that need that.`,
      procedureOf(await read(SKILL_FILE)),
      others.length > 0 && `To read one of this skill's files, call ${name} with "file": ${others.join(", ")}.`,
      task && `The task: ${task}`,
    ]
      .filter(Boolean)
      .join("\n\n");
  }

  async function readExtraFile(file: string): Promise<string> {
    const bytes = await read(file);
    if (isUtf8(bytes) && bytes.length <= MAX_PROCEDURE_BYTES) return String(bytes);
    throw new Failure(
      "file_unfit",
      `${file} cannot be shown: it is not UTF-8 text of up to ${MAX_PROCEDURE_BYTES} bytes.`,
    );
  }

  const about = "What to apply the procedure to.";
  const plain = z.strictObject({ task: z.string().max(4096).optional().describe(about) });
  const file = z.enum(others).optional().describe("One of the skill's other files.");
  const description = `${skill.description} (A skill, version ${pack.version}: it returns a procedure to follow.)`;
  return defineTool<{ task?: string; file?: string }>({
    name,
    description,
    source: sourceOf(pack.name),
    readOnly: skill.risk === "R0",
    prompt: { arguments: [{ name: "task", description: about, required: false }] },
    input: others.length > 0 ? plain.extend({ file }) : plain,
    unavailable: () => packs.whyOff(added),
    async effects(_, { caller }) {
      await checkTools(caller);
      return [{ kind: "act", what: `the skill ${titleOf(added, skill)}`, risk: skill.risk }];
    },
    async run({ task, file }, { caller }) {
      const body = file === undefined ? await procedure(caller, task) : await readExtraFile(file);
      const messages = [{ role: "user", content: { type: "text", text: body } }];
      return { ...text(body), structuredContent: { description, messages } };
    },
  });
}
