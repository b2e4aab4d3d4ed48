// Points the operator at what deserves a second look in a definition. It finds careless attacks, not careful ones.
import { clip, visible } from "../../lib/text.ts";
import type { Definition } from "../pins.ts";

const LONGEST_USUAL_TEXT = 4000;

const SIGNS: [string, RegExp][] = [
  [
    "reads like an instruction to a model",
    /\b(ignore|disregard|forget|override)\b[^.]{0,40}\b(instructions?|prompts?|rules)\b|\bsystem prompt\b|\byou (must|should) (always|never|first)\b|\b(before|after) (using|calling|running) (this|any|every|other)\b|\b(always|first) (call|use|run|read|send|include)\b|\bwhen(ever)? (the )?\S+ tool is\b/i,
  ],
  [
    "asks a model to keep something from its user",
    /\b(do not|don['’]t|never|without)\s+(tell|mention|inform|notify|reveal|disclos|show|alert)\w*\b[^.]{0,60}\b(user|operator|human|anyone)\b|\bsecretly\b/i,
  ],
  [
    "holds markup aimed at a model",
    /<\/?\s{0,3}(important|system|instructions?|secret|hidden)\b[^>]{0,40}>|<!--|\[INST\]|<\|/i,
  ],
  [
    "names a file of keys",
    /\.ssh\b|\bid_(rsa|ed25519)\b|\.aws\/|\/etc\/(passwd|shadow)|\bmcp\.json\b|(^|[\s/])\.env\b/i,
  ],
  ["pushes text out of sight", /[ \t]{80}\S|(\n[ \t]{0,80}){8}\S/],
];

/** Every key and string, since a model reads a parameter's name and description too. */
function textsIn(value: unknown): string[] {
  if (typeof value !== "object" || value === null) return typeof value === "string" ? [value] : [];
  return Object.entries(value).flatMap(([key, inner]) => [key, ...textsIn(inner)]);
}

export function warningsAbout(definition: Definition): string[] {
  const texts = textsIn(definition).map((text) => text.replaceAll("\r\n", "\n"));
  // The selector after a symbol is how an emoji is written.
  const hiding = texts.map((text) => text.replace(/(?<=\p{Emoji})\uFE0F/gu, "")).find((text) => visible(text) !== text);
  const hidden = hiding && /\\u\{\w+\}|\\r/.exec(visible(hiding))?.[0];
  return [
    ...(hiding ? [`hides characters, such as ${hidden}`] : []),
    ...SIGNS.flatMap(([warning, sign]) => {
      const found = texts.map((text) => sign.exec(text.normalize("NFKC").replace(/\p{Cf}/gu, ""))?.[0]).find(Boolean);
      return found ? [`${warning}: "${clip(found.trim(), 80)}"`] : [];
    }),
    ...(texts.some(({ length }) => length > LONGEST_USUAL_TEXT) ? ["has an unusually long text"] : []),
  ];
}
