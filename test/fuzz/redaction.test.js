import fc from "fast-check";
import { expect, test } from "vitest";
import { homeAt } from "../../src/home/home.ts";
import { Secrets } from "../../src/home/secrets.ts";
import { ChatStream } from "../../src/models/chunks.ts";
import { folder } from "../rig/index.js";
import { holds } from "./fuzz.js";

// Only the bundler reads this as text.

/** One repeats itself, one starts as another does, and one has other spellings in JSON and in a URL. */
const VALUES = { loop: "abababac", short: "key-012345", long: "key-0123456789", odd: 'p"q r/é\n12' };
const files = Object.entries(VALUES).map(([name, value]) => [`certs/secrets/${name}`, value]);
const secrets = new Secrets(homeAt(folder(Object.fromEntries(files))));
const spellings = Object.values(VALUES).flatMap((value) => [
  value,
  encodeURIComponent(value),
  JSON.stringify(value).slice(1, -1),
]);

const texts = fc
  .array(fc.tuple(fc.constantFrom(...spellings, " ", "ab"), fc.option(fc.nat(10), { freq: 2, nil: undefined })))
  .map((parts) => parts.map(([text, length]) => text.slice(0, length)).join(""));

const STRANDS = {
  content: [(content) => ({ content }), ({ content = "" }) => content],
  "tool call": [
    (text) => ({ tool_calls: [{ index: 0, function: { arguments: text } }] }),
    ({ tool_calls = [] }) => tool_calls.map((call) => call.function.arguments).join(""),
  ],
};

test.each(Object.keys(STRANDS))("a stream's %s is redacted the same wherever it is cut", (strand) => {
  const [deltaOf, textOf] = STRANDS[strand];
  const property = fc.property(
    texts,
    fc.array(fc.nat(8), { maxLength: 40, size: "max" }),
    fc.boolean(),
    (text, lengths, finishes) => {
      const redactor = new ChatStream(secrets);
      const rest = [...text];
      const pieces = [...lengths, Infinity].map((length) => ({ delta: deltaOf(rest.splice(0, length).join("")) }));
      const sent = [...pieces, ...(finishes ? [{ finish_reason: "stop" }] : [])];
      const choices = [
        ...sent.flatMap((choice) => redactor.next({ choices: [choice] })),
        ...redactor.end(true),
      ].flatMap((chunk) => chunk.choices);
      const shown = choices.map(({ delta }) => textOf(delta)).join("");
      for (const spelling of spellings) expect(shown).not.toContain(spelling);
      expect(shown).toBe(secrets.redact(text));
    },
  );
  holds(property, 3);
});
