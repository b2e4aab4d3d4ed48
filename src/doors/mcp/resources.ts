// Granted files, and connectors' resources. Each request calls an unlisted tool, so the gate judges and journals it.
import { fileURLToPath } from "node:url";
import type { Server } from "@modelcontextprotocol/server";
import type { Gate } from "../../gate/gate.ts";
import type { Tool } from "../../gate/tool.ts";
import { withinAny } from "../../lib/paths.ts";
import type { Caller } from "../../trust/scope.ts";
import { callOrThrow, invalidParams } from "./call.ts";

/** Room for a path of 4,096 characters, each escaped. */
const MAX_URI_CHARACTERS = 64 * 1024;

const TEMPLATE = { name: "file", uriTemplate: "file://{+path}", description: "A file in one of your folders" };

const schemeOf = (uri: string): string | undefined => /^[^:]*:/.exec(uri)?.[0];

/** The text before a template's first variable. Matching the whole template would run a connector's pattern here. */
const prefixOf = ({ uriTemplate }: { uriTemplate: string }): string => uriTemplate.replace(/\{.*/s, "");

function pathOf(uri: string): string | undefined {
  try {
    return fileURLToPath(uri);
  } catch {
    return undefined;
  }
}

/** The tools that list a URI or have a template for it, or else those with any URI of its scheme. */
function providersOf(held: Tool[], uri: string): Tool[] {
  const where = (fits: (listed: string[], prefixes: string[]) => boolean): Tool[] =>
    held.filter(({ resources }) => resources && fits(resources.listed, resources.templates.map(prefixOf)));
  const close = where((listed, prefixes) => listed.includes(uri) || prefixes.some((prefix) => uri.startsWith(prefix)));
  return close.length > 0
    ? close
    : where((...known) => known.flat().some((other) => schemeOf(other) === schemeOf(uri)));
}

export function serveResources(server: Server, gate: Gate, caller: Caller): void {
  // Editors ask for the lists unprompted, so a caller without the tools gets empty ones and no denial.
  server.setRequestHandler("resources/list", async (_, context) => {
    const listers = (await gate.toolsOf(caller)).filter(
      ({ name, resources }) => resources || name === "file_resources",
    );
    const lists = await Promise.all(listers.map(({ name }) => callOrThrow(gate, caller, context, name, {})));
    const links = lists.flatMap(({ content }) => content).filter((part) => part.type === "resource_link");
    return { resources: links.map(({ type: _, ...resource }) => resource), _meta: lists[0]?._meta };
  });

  server.setRequestHandler("resources/templates/list", async () => ({
    resourceTemplates: (await gate.toolsOf(caller)).flatMap(({ name, resources }) =>
      name === "file_resource" ? [TEMPLATE] : (resources?.templates ?? []),
    ),
  }));

  server.setRequestHandler("resources/read", async ({ params: { uri } }, context) => {
    if (uri.length > MAX_URI_CHARACTERS) throw invalidParams(`A URI has at most ${MAX_URI_CHARACTERS} characters.`);
    const path = pathOf(uri);
    // No connector answers for a file in the caller's own folders.
    const own = path !== undefined && withinAny(gate.scopeOf(caller)?.read ?? [], path);
    const names = own ? [] : providersOf(await gate.toolsOf(caller), uri).map(({ name }) => name);
    if (names.length > 1 || (names.length === 0 && path === undefined)) {
      const why =
        names.length > 1
          ? `Several connectors have this URI. Call one of ${names.join(", ")} as a tool, with "uri".`
          : "No connector of yours has this URI, and a file's is file:// and then an absolute path.";
      throw invalidParams(why, { uri });
    }
    const [tool, args] = names[0] ? [names[0], { uri }] : ["file_resource", { path }];
    const { content, _meta } = await callOrThrow(gate, caller, context, tool, args, { uri });
    const contents = content.flatMap((part) => (part.type === "resource" ? [part.resource] : []));
    return { contents: names[0] ? contents : contents.map((resource) => ({ ...resource, uri })), _meta };
  });
}
