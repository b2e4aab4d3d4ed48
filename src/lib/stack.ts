// Stack traces that name source lines. Node's --enable-source-maps would add some 50 MiB to every start, so the map
// beside the bundle is read only when a trace is printed.

import fs from "node:fs";
import { SourceMap } from "node:module";
import { attempt } from "./errors.ts";

/** From a position in the bundle to one in the source. Decoding the map is slow, and a fault may repeat. */
const origins = new Map<string, string>();

/** The bundle may have been copied without its map. */
const readMap = (): SourceMap | undefined =>
  attempt(() => new SourceMap(JSON.parse(fs.readFileSync(new URL(`${import.meta.url}.map`), "utf8"))));

export function stackOf(error: unknown): string {
  const stack = (error instanceof Error && error.stack) || String(error);
  let map: SourceMap | undefined;
  return stack.replace(/(file:\S+):(\d+):(\d+)/g, (position, url, line, column) => {
    if (url === import.meta.url && !origins.has(position)) {
      map ??= readMap();
      const origin = map?.findOrigin(Number(line), Number(column));
      if (origin && "fileName" in origin) {
        origins.set(position, `${origin.fileName.replace("../", "")}:${origin.lineNumber}:${origin.columnNumber}`);
      }
    }
    return origins.get(position) ?? position;
  });
}
