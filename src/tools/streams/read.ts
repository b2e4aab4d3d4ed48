// stream_read, and the unlisted tool that serves streams as MCP resources.
import type { ResourceLink } from "@modelcontextprotocol/server";
import * as z from "zod";
import { type Call, defineTool, failed, type Tool, text, textOf } from "../../gate/tool.ts";
import { WAIT_S, waitMs } from "../../gate/waiting.ts";
import { CURSOR, cursorOf, type Query, Reading } from "../../streams/reading.ts";
import { allowed } from "../../trust/effects.ts";
import { listed } from "../../trust/grant.ts";
import { showLabel } from "../../trust/labels/labels.ts";
import { compile } from "../../workspace/search/pattern.ts";
import { scrubberOf } from "../host/log.ts";
import { type StreamDeps, seeEffect, streamEffects, unavailable } from "./effects.ts";

const SCHEME = "stream://";

async function read(deps: StreamDeps, call: Call, name: string, query: Omit<Query, "key" | "redact">, wait_s = 0) {
  const { streams } = deps;
  const stream = streams.get(name);
  await stream.settled(call.signal);
  const reading = new Reading(stream, { ...query, key: call.caller.root, redact: scrubberOf(deps) });
  // A slow pattern's failure says something about the data too.
  const [outcome] = await Promise.allSettled([reading.read(waitMs(call, wait_s), call.signal)]);
  call.signal.throwIfAborted();
  // Its label is no longer known, since the config now describes another buffer.
  if (streams.get(name) !== stream) return failed(`The operator has changed the stream ${name}. Read it again.`);
  const { untrusted } = streams.settingsOf(name) ?? {};
  await call.saw({ ...allowed(call.peek(seeEffect(deps, name))), untrusted });
  if (outcome.status === "rejected") throw outcome.reason;
  // Silence from a source that is down must not pass for a quiet one.
  return (stream.fault && !reading.hasMessages ? failed : text)(reading.text());
}

export const streamRead = (deps: StreamDeps): Tool =>
  defineTool({
    name: "stream_read",
    description:
      "Read a live source (MQTT topics, a serial line or a log): its newest messages, or those after a cursor. " +
      "whoami lists your streams.",
    input: z.strictObject({
      stream: z.string().max(64),
      after: z
        .preprocess(
          (value) => (value === 0 ? "0" : value),
          z.string().regex(CURSOR, 'expected a cursor from an earlier read, or "0"'),
        )
        .optional()
        .describe('The cursor from your last read, or "0" for all that is kept.'),
      wait_s: z.number().min(0).optional().describe(`If there is nothing yet, wait this long, at most ${WAIT_S}.`),
      match: z.string().max(1000).optional().describe("Only messages that match this regular expression."),
      summary: z.boolean().optional().describe("Give count, min, max, mean and last of each number instead."),
    }),
    readOnly: true,
    unavailable: () => unavailable(deps),
    worksUnder: ({ streams = [] }) => streams.length > 0,
    effects({ stream, match = "" }, { scope }) {
      compile(match);
      return streamEffects(deps, stream, scope);
    },
    run: ({ stream, after, wait_s, match, summary }, call) =>
      read(deps, call, stream, { after, summary, pattern: match ? compile(match) : undefined }, wait_s),
  });

function links(deps: StreamDeps, call: Call): ResourceLink[] {
  const names = deps.streams.names().filter((name) => listed(call.callerState().scope.streams ?? [], name));
  return names.flatMap((name) => {
    const { denial, taints, label } = call.peek(seeEffect(deps, name));
    const description = `Its newest messages.${taints ? ` Labelled ${showLabel(label)}: reading it taints you.` : ""}`;
    return denial ? [] : { type: "resource_link", uri: SCHEME + name, name, mimeType: "text/plain", description };
  });
}

export const streamResource = (deps: StreamDeps): Tool =>
  defineTool({
    name: "stream_resource",
    description: "A stream's newest messages, as a resource. Without a URI, your streams as resource links.",
    input: z.strictObject({ uri: z.string().max(80).startsWith(SCHEME).optional() }),
    unlisted: true,
    comesWith: "stream_read",
    readOnly: true,
    unavailable: () => unavailable(deps),
    resources: {
      listed: [],
      templates: [{ name: "stream", uriTemplate: `${SCHEME}{name}`, description: "One of your live sources" }],
      versionOf(uri) {
        const stream = uri.startsWith(SCHEME) ? deps.streams.running(uri.slice(SCHEME.length)) : undefined;
        return stream?.ring.end ? cursorOf(stream) : undefined;
      },
    },
    effects: ({ uri }, { scope }) => (uri ? streamEffects(deps, uri.slice(SCHEME.length), scope) : []),
    async run({ uri }, call) {
      if (!uri) return { content: links(deps, call) };
      const result = await read(deps, call, uri.slice(SCHEME.length), {});
      if (result.isError) return result;
      return { content: [{ type: "resource", resource: { uri, mimeType: "text/plain", text: textOf(result) } }] };
    },
  });
