// Asks a server for all that it offers.
import { type Client, ProtocolError, SdkError, SdkErrorCode, SdkHttpError } from "@modelcontextprotocol/client";
import { Failure } from "../lib/errors.ts";
import type { Definition, Offer, Saved } from "./pins.ts";
import { LEFT_OUT } from "./transport/mend.ts";

const MAX_PAGES = 200;
const MAX_DEFINITIONS = 1000;
const MAX_DEFINITION_BYTES = 4 * 1024 * 1024;
const MAX_RESOURCES = 200;
const MAX_LEFT_OUT = 50;
const METHOD_NOT_FOUND = -32601;

/** Each list's method, and the key that holds its items. */
const LISTS = {
  tools: "tools/list",
  prompts: "prompts/list",
  resources: "resources/list",
  resourceTemplates: "resources/templates/list",
} as const;

export type Discovery = Pick<Saved, "resources" | "era" | "leftOut"> & { offers: Offer[] };

/** Whether the server answered, but with an error or with nonsense. The session is still good. */
const isBadAnswer = (error: unknown): boolean =>
  error instanceof ProtocolError ||
  (error instanceof SdkHttpError && error.status >= 500) ||
  (error instanceof SdkError && error.code === SdkErrorCode.InvalidResult);

export async function discover(client: Client, timeout: number): Promise<Discovery> {
  const leftOut = new Set<string>();
  /** Paginates by hand: the SDK fails on a server whose cursors loop, where this keeps the pages so far. */
  async function list(key: keyof typeof LISTS, offered: unknown, max = MAX_DEFINITIONS + 1): Promise<Definition[]> {
    const items = new Map<unknown, Definition>();
    const cursors = new Set<string | undefined>();
    for (
      let cursor: string | undefined;
      offered && !cursors.has(cursor) && cursors.size < MAX_PAGES && items.size < max;
    ) {
      cursors.add(cursor);
      const page = await client
        .request({ method: LISTS[key], params: cursor === undefined ? {} : { cursor } }, { timeout })
        .catch((error) => {
          if (!isBadAnswer(error) || (key === "tools" && cursor === undefined)) throw error;
          // Many servers announce lists that they do not have, and some end a list with an empty cursor.
          if (error.code !== METHOD_NOT_FOUND && cursor !== "")
            leftOut.add(`Its ${key} from page ${cursors.size} on are left out: it failed to list them.`);
        });
      for (const why of (page?._meta?.[LEFT_OUT] ?? []) as string[]) if (leftOut.size < MAX_LEFT_OUT) leftOut.add(why);
      // `_meta` and icons are never passed on, so a change to them switches nothing off.
      for (const { _meta, icons: _, ...item } of (Object(page)[key] ?? []) as Definition[])
        items.set(key === "resources" ? item.uri : (item.uriTemplate ?? item.name), item as Definition);
      cursor = page?.nextCursor;
    }
    return [...items.values()].slice(0, max);
  }

  const has = client.getServerCapabilities() ?? {};
  const [tools, prompts, resources, templates] = await Promise.all([
    list("tools", has.tools),
    list("prompts", has.prompts),
    list("resources", has.resources, MAX_RESOURCES),
    list("resourceTemplates", has.resources),
  ]);
  const offers = Object.entries({
    tool: tools,
    prompt: prompts,
    resources: has.resources ? [{ name: "resources", description: "Read its resources.", templates }] : [],
    completions: has.completions
      ? [{ name: "completions", description: "Complete an argument of a prompt or a template." }]
      : [],
  }).flatMap(([kind, definitions]) => definitions.map((definition) => ({ kind, definition }) as Offer));
  if (offers.length > MAX_DEFINITIONS || JSON.stringify([offers, resources]).length > MAX_DEFINITION_BYTES) {
    const max = `${MAX_DEFINITIONS} definitions, or ${MAX_DEFINITION_BYTES / 1024 / 1024} MiB of them`;
    throw new Failure("connector_too_large", `It offers over ${max}. Have the server offer fewer.`);
  }
  return {
    offers,
    resources: resources as Saved["resources"],
    era: client.getProtocolEra(),
    leftOut: leftOut.size > 0 ? [...leftOut].sort() : undefined,
  };
}
