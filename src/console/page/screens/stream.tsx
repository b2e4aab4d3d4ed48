// One stream: a small chart for each number in its latest messages.
import type { OutputOf } from "../../../operator/actions.ts";
import type { Series } from "../../../operator/streams.ts";
import { Block } from "../block.tsx";
import { Badge, Code, ErrorNote, Facts, Loaded } from "../components.tsx";
import { capitalize, formatTime, labelWords, plural } from "../format.ts";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";

const TONES = { connected: "good", down: "bad", idle: "plain" } as const;

export const StreamState = ({ state }: Pick<OutputOf<"streamShow">, "state">) => (
  <Badge tone={TONES[state]}>{state === "idle" ? "Idle: no grant names it" : capitalize(state)}</Badge>
);

/** The points are spaced evenly, since a burst of messages can share one time. */
function Sparkline({ name, points }: Series) {
  const values = points.map(([, value]) => value);
  const [min, max, [time = 0, last] = []] = [Math.min(...values), Math.max(...values), points.at(-1)];
  const heights = values.map((value) => (max > min ? (100 * (max - value)) / (max - min) : 50));
  const line = heights.length > 1 ? heights : [50, 50];
  const range = `${plural(points.length, "value")}, from ${min} to ${max}`;
  return (
    <li class="card stack close">
      <div class="top">
        <Code text={name} /> <b class="last">{last}</b>
      </div>
      <svg
        class="sparkline"
        role="img"
        aria-label={`${name}: ${range}`}
        viewBox={`0 0 ${line.length - 1} 100`}
        preserveAspectRatio="none"
      >
        <polyline points={line.map((height, index) => `${index},${height}`).join(" ")} />
      </svg>
      <small>
        {range}. The last came at {formatTime(time)}.
      </small>
    </li>
  );
}

export function StreamPanel({ name }: { name: string }) {
  return (
    <Panel title={`Stream ${name}`} onClose={() => go("tools")}>
      <Loaded live={useLive("streamShow", { name }, "beat")}>
        {({ state, fault, label, series, leftOut, lines }) => (
          <>
            <Facts of={{ State: <StreamState state={state} />, Label: labelWords(label) }} />
            <ErrorNote text={fault && capitalize(fault)} />
            <ul class="fields">
              {series.map((one) => (
                <Sparkline key={one.name} {...one} />
              ))}
            </ul>
            {leftOut && <small>Its messages hold more numbers than are charted.</small>}
            <h3>Latest messages</h3>
            <Block
              label="Latest messages"
              text={lines.map(({ time, text }) => `${formatTime(time)} ${text}`).join("\n") || "None yet."}
              follows
            />
          </>
        )}
      </Loaded>
    </Panel>
  );
}
