// A stream's latest messages, and the numbers in them.
import type { Secrets } from "../home/secrets.ts";
import { usage } from "../lib/errors.ts";
import { clip, didYouMean, oneLine } from "../lib/text.ts";
import type { Streams } from "../streams/streams.ts";
import { numbersOf } from "../streams/summary.ts";

const MAX_MESSAGES = 200;
const MAX_CHARACTERS = 128 * 1024;
const MAX_SERIES = 12;
const MAX_LINES = 20;
const MAX_LINE_LENGTH = 300;

export interface Series {
  name: string;
  /** Oldest first. */
  points: [time: number, value: number][];
}

export const actions = {
  /** One series for each topic and field. `leftOut` says that there were more series than are returned. */
  streamShow({ streams, secrets }: { streams: Streams; secrets: Secrets }, { name }: { name: string }) {
    const state = streams.states().find((one) => one.name === name);
    if (!state) throw usage(`No stream is named ${oneLine(clip(name, 40))}. ${didYouMean(name, streams.names())}`);
    const ring = streams.running(name)?.ring;
    const series = new Map<string, Series["points"]>();
    const lines: { time: number; text: string }[] = [];
    let [count, characters, leftOut] = [0, 0, false];
    while (ring && count < Math.min(MAX_MESSAGES, ring.end - ring.first) && characters < MAX_CHARACTERS) {
      const { time, isNote, ...message } = ring.at(ring.end - ++count);
      const [topic, text] = [secrets.redact(message.topic), secrets.redact(message.text)];
      characters += topic.length + text.length;
      if (count <= MAX_LINES) lines.unshift({ time, text: clip(oneLine(`${topic} ${text}`.trim()), MAX_LINE_LENGTH) });
      for (const [field, value] of isNote ? [] : numbersOf(text).filter(([, value]) => Number.isFinite(value))) {
        const key = clip(`${topic} ${field}`.trim() || "value", MAX_LINE_LENGTH);
        if (!series.has(key) && series.size < MAX_SERIES) series.set(key, []);
        leftOut ||= !series.has(key);
        series.get(key)?.push([time, value]);
      }
    }
    const sorted = [...series.keys()]
      .sort()
      .map((key): Series => ({ name: key, points: series.get(key)?.reverse() ?? [] }));
    return { ...state, label: streams.labelOf(name), series: sorted, leftOut, lines };
  },
};
