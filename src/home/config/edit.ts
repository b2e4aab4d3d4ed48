import { applyEdits, modify, parse } from "jsonc-parser";
import { rewriteFile } from "../../lib/fs/rewrite.ts";
import type { Home } from "../home.ts";
import { configText } from "./config.ts";
import { parseJsonc } from "./jsonc.ts";
import { configSchema } from "./schema.ts";

/** The keys that lead to a value, and the new value. Undefined removes it. */
type ConfigEdit = [path: (string | number)[], value: unknown];

/** Changes values in the operator's config, and keeps its comments. A file that is or would be invalid is left alone. */
export function editConfig(home: Home, ...edits: ConfigEdit[]): void {
  const file = home.config("postern.jsonc");
  let text = configText(file) ?? "";
  parseJsonc(file, text, configSchema);
  for (const [path, value] of edits) {
    // A new section goes first. After the last one, it would come between that and the comment on its line.
    const getInsertionIndex = Object.hasOwn(parse(text) ?? {}, path[0] ?? "") ? undefined : () => 0;
    const formattingOptions = { insertSpaces: true, tabSize: 2 };
    text = applyEdits(text, modify(text, path, value, { formattingOptions, getInsertionIndex }));
  }
  parseJsonc(file, text, configSchema);
  // The file may be a link into the operator's own repository.
  rewriteFile(file, text);
}
