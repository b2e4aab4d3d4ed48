import { useRef, useState } from "preact/hooks";
import type { OutputOf } from "../../../operator/actions.ts";
import type { Decision, Row } from "../../../operator/journal/activity.ts";
import { act } from "../api.ts";
import { Chart } from "../chart.tsx";
import { Button, Empty, Heading, Loaded, Risk, Verdict } from "../components.tsx";
import { Field } from "../fields.tsx";
import { formatTime, VERDICTS } from "../format.ts";
import { hrefOf, useLive, useLoaded, useQuery } from "../hooks.ts";
import { CallPanel } from "./call.tsx";

/** Past this many rows, the list starts again from the newest page. */
const MAX_ROWS = 200;
const SPANS = ["hour", "day", "week"] as const;

type Filter = { caller?: string; tool?: string; decision?: Decision };
type Page = OutputOf<"activity">;

/** Asks only for what is new, since a filter that seldom matches would read the whole journal each time. */
async function newest(filter: Filter, signal: AbortSignal, last?: Page): Promise<Page> {
  const page = await act("activity", { ...filter, since: last?.since }, signal);
  if (!last) return page;
  const top = last.rows[0]?.seq ?? 0;
  const fresh = page.rows.filter(({ seq }) => seq > top);
  if (page.cursor && fresh.length === page.rows.length) return page;
  const rows = [...fresh, ...last.rows];
  return rows.length > MAX_ROWS ? newest(filter, signal) : { ...last, rows, since: page.since };
}

function Line({ row: { time, text, call } }: { row: Row }) {
  const when = <time dateTime={time}>{formatTime(time)}</time>;
  if (!call) {
    return (
      <li class="call event">
        {when}
        <span class="what">{text}</span>
      </li>
    );
  }
  return (
    <li>
      <a class="call" href={hrefOf("activity", call.id)}>
        {when}
        <span class="clipped">{call.caller}</span>
        <span class="what clipped">
          <b>{call.tool}</b> <code>{text}</code>
        </span>
        <span>{call.risk && <Risk risk={call.risk} />}</span>
        <Verdict {...call} />
      </a>
    </li>
  );
}

function Calls({ filter, paused }: { filter: Filter; paused: boolean }) {
  const [cursors, setCursors] = useState<string[]>([]);
  const cursor = cursors.at(-1);
  const frozen = useRef(paused);
  frozen.current = paused || cursor !== undefined;
  const live = useLoaded<Page>(cursor ?? "", async (signal, last) => {
    if (last && frozen.current) return last;
    return cursor ? act("activity", { ...filter, cursor }, signal) : newest(filter, signal, last);
  });
  const filtered = Object.values(filter).some(Boolean);
  return (
    <Loaded live={live}>
      {({ rows, cursor: older }) => (
        <>
          {filtered || cursor
            ? rows.length === 0 && (
                <Empty title="Nothing matches">The journal has nothing more for these filters.</Empty>
              )
            : !older &&
              !rows.some(({ call }) => call) && (
                <div class="unused">
                  <Empty title="No calls yet" command="postern connect claude-code --role coder --write ~/app">
                    <a href="#/peers/invite">Invite a peer</a>, or connect an editor on this device. Each call appears
                    here as it happens.
                  </Empty>
                </div>
              )}
          {rows.length > 0 && (
            <ol class="card rows" aria-label="Calls and changes, newest first">
              {rows.map((row) => (
                <Line key={row.seq} row={row} />
              ))}
            </ol>
          )}
          <div class="buttons">
            {cursor && <Button onClick={() => setCursors(cursors.slice(0, -1))}>Newer</Button>}
            {older && <Button onClick={() => setCursors([...cursors, older])}>Older</Button>}
          </div>
        </>
      )}
    </Loaded>
  );
}

export function Activity({ route: [id] }: { route: string[] }) {
  const [query, setQuery] = useQuery();
  const decision = (Object.keys(VERDICTS) as Decision[]).find((one) => one === query.decision);
  const filter: Filter = { caller: query.caller, tool: query.tool, decision };
  const span = SPANS.find((one) => one === query.span) ?? "hour";
  const [paused, setPaused] = useState(false);
  const roster = useLive("roster", {}, "beat").value;
  const present = [...(roster?.callers.map(({ name }) => name) ?? []), "operator"];
  // This reads the whole journal, so it is asked again only when the callers change.
  const past = useLoaded<string[]>(
    present,
    async (signal, last) => last ?? (roster ? act("pastCallers", {}, signal) : []),
  );
  const tools = roster?.tools.map(({ name }) => name).sort() ?? [];
  const chart = useLive("activityChart", { span, caller: filter.caller, tool: filter.tool }, "beat");
  const verdicts = Object.entries(VERDICTS).map(([decision, { word }]): [string, string] => [decision, word]);
  const others = (known: string[], more: (string | undefined)[], note: string) =>
    [...new Set(more)].flatMap((name): [string, string][] =>
      name && !known.includes(name) ? [[name, roster ? `${name}${note}` : name]] : [],
    );
  const choice = (name: keyof Filter, label: string, options: (string | [string, string])[]) => (
    <Field
      name={name}
      label={label}
      value={filter[name]}
      options={[["", "All"], ...options]}
      onChange={(value) => setQuery({ [name]: value })}
    />
  );
  return (
    <>
      <Heading title="Activity" about="Every call and its verdict, as it happens." />
      <section class="card verdicts" aria-label="Chart">
        <div class="spans">
          {SPANS.map((one) => (
            <Button key={one} aria-pressed={one === span} onClick={() => setQuery({ span: one })}>
              {one}
            </Button>
          ))}
        </div>
        <Loaded live={chart}>{(value) => <Chart {...value} />}</Loaded>
      </section>
      <div class="filters">
        {choice("caller", "Caller", [
          ...present,
          ...others(present, [...(past.value ?? []), filter.caller], " (removed)"),
        ])}
        {choice("tool", "Tool", [...tools, ...others(tools, [filter.tool], "")])}
        {choice("decision", "Verdict", verdicts)}
        <Button aria-pressed={paused} onClick={() => setPaused(!paused)}>
          Pause list
        </Button>
      </div>
      <Calls key={JSON.stringify(filter)} filter={filter} paused={paused} />
      {id && <CallPanel id={id} />}
    </>
  );
}
