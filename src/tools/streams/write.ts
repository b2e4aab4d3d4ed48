import * as z from "zod";
import { outOfScope } from "../../gate/outcome.ts";
import { defineTool, type Tool, text } from "../../gate/tool.ts";
import type { StreamConfig } from "../../home/config/streams.ts";
import { usage } from "../../lib/errors.ts";
import { oneLine } from "../../lib/text.ts";
import { cursorOf } from "../../streams/reading.ts";
import { allowed, type Effect } from "../../trust/effects.ts";
import { listed } from "../../trust/grant.ts";
import { type StreamDeps, streamEffects, unavailable } from "./effects.ts";

const MAX_DATA_CHARACTERS = 64 * 1024;

/** MQTT 5, section 4.7. A wildcard at the start does not match the broker's own topics, which begin with `$`. */
function matches(filter: string, topic: string): boolean {
  const [wanted, levels] = [filter.split("/"), topic.split("/")];
  if (topic.startsWith("$") && !filter.startsWith("$")) return false;
  const fits = wanted.every(
    (level, index) => level === "#" || (index < levels.length && (level === "+" || level === levels[index])),
  );
  return fits && (wanted.at(-1) === "#" || wanted.length === levels.length);
}

/** The topic to publish on, or nothing for a serial line. */
function topicOf(name: string, settings: StreamConfig | undefined, given: string | undefined): string {
  const { serial, mqtt, topics = [], publish = topics } = settings ?? {};
  if (serial && given) throw usage(`${name} is a serial line, which has no topics.`);
  if (serial) return "";
  if (!mqtt) throw usage(`${name} is a log, which can only be read.`);
  const topic = given ?? (publish.length === 1 ? publish[0] : undefined);
  const within = publish.join(", ") || "none";
  // A broker hangs up on a control character or a noncharacter, which would cut off every reader.
  if (!topic || /[+#\p{Cc}\p{Noncharacter_Code_Point}]/u.test(topic))
    throw usage(`topic must name one topic, with no wildcard or control character, within: ${within}.`);
  if (publish.some((filter) => matches(filter, topic))) return topic;
  const next = `The operator can list it in streams.${name}.publish in the config.`;
  throw outOfScope("topic_not_granted", `${topic} is not among the topics of ${name} (${within}).`, next);
}

const sendEffect = (name: string): Effect => ({
  kind: "act",
  what: `send to the stream ${name}`,
  reaches: true,
  risk: "R2",
});

export const streamWrite = (deps: StreamDeps): Tool =>
  defineTool({
    name: "stream_write",
    description: "Publish a message to an MQTT stream, or send text down a serial line.",
    input: z.strictObject({
      stream: z.string().max(64),
      data: z.string().max(MAX_DATA_CHARACTERS).describe("Sent as it is. For a serial line, include the line ending."),
      topic: z.string().max(500).optional().describe("For MQTT."),
    }),
    unavailable: () => unavailable(deps),
    worksUnder: ({ streams = [], mode }) => streams.length > 0 && mode !== "plan",
    effects({ stream, topic }, { scope }) {
      const effects = streamEffects(deps, stream, scope);
      if (listed(scope.streams ?? [], stream)) topicOf(stream, deps.streams.settingsOf(stream), topic);
      return [...effects, sendEffect(stream)];
    },
    async preview({ stream, data, topic }) {
      const settings = deps.streams.settingsOf(stream);
      const to = settings?.serial ?? `${topicOf(stream, settings, topic)} at ${settings?.mqtt}`;
      return { text: `Send to ${to}:\n${oneLine(data)}`, state: to };
    },
    async run({ stream: name, data, topic }, call) {
      const stream = deps.streams.get(name);
      const to = topicOf(name, deps.streams.settingsOf(name), topic);
      await stream.settled(call.signal);
      const cursor = cursorOf(stream);
      await stream.send(data, to, () => {
        // It may have waited behind another message.
        call.signal.throwIfAborted();
        allowed(call.peek(sendEffect(name)));
        call.began();
      });
      const size = `${Buffer.byteLength(data)} bytes`;
      const done = to
        ? `The broker took ${size} for ${to}.`
        : `Sent ${size}${/[\r\n]$/.test(data) ? "" : ", with no line ending"}.`;
      return text(`${done} For what follows, call stream_read with after: "${cursor}"`);
    },
  });
