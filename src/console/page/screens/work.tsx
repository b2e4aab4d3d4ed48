import { useEffect } from "preact/hooks";
import type { ModelUse, WorkItem } from "../../../operator/work.ts";
import { act, announce } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge, Code, Empty, Facts, Heading, Loaded, Rows } from "../components.tsx";
import { Action } from "../controls.tsx";
import { capitalize, formatDuration, formatTime, number, plural } from "../format.ts";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";

const OUTPUT_MS = 700;

const State = ({ state, open, failed }: WorkItem) => (
  <Badge tone={failed ? "bad" : state === "waiting" ? "warn" : open ? "good" : "plain"}>{capitalize(state)}</Badge>
);

const Cancel = ({ id }: WorkItem) => (
  <Action class="stop" run={async () => ((await act("workCancel", { id })) ? "Cancelled." : "It had already ended.")}>
    Cancel
  </Action>
);

const rowsOf = (items: WorkItem[]) =>
  items.map((item) => (
    <li key={item.id} class="item">
      <div>
        <a class="clipped" href={`#/work/${item.id}`}>
          <Code text={item.title} />
        </a>
        <p class="quiet">
          {item.name ? `Lasting process ${item.name}` : capitalize(item.kind)} · {item.caller} ·{" "}
          {formatTime(item.started)}
          {item.seconds !== undefined && ` · ${formatDuration(item.seconds)}`}
        </p>
      </div>
      <State {...item} />
      {item.open && <Cancel {...item} />}
    </li>
  ));

function Output({ id }: { id: string }) {
  const live = useLive("workShow", { id });
  useEffect(() => {
    // Output is not journaled, so nothing announces it.
    const timer = live.value?.open ? setInterval(announce, OUTPUT_MS, "journal") : undefined;
    return () => clearInterval(timer);
  }, [live.value?.open]);
  return (
    <Panel title={capitalize(live.value?.kind ?? "work")} onClose={() => go("work")}>
      <Loaded live={live}>
        {(item) => (
          <>
            <Facts
              of={{
                What: <Code text={item.title} />,
                Name: item.name,
                State: <State {...item} />,
                Caller: item.caller,
                Started: formatTime(item.started),
                Time: item.seconds !== undefined && formatDuration(item.seconds),
                Id: item.kind === "job" ? <a href={`#/activity/${id}`}>{id}</a> : id,
              }}
            />
            <Block label="Output" text={item.output || "No output yet."} follows />
            <div class="buttons">{item.open && <Cancel {...item} />}</div>
          </>
        )}
      </Loaded>
    </Panel>
  );
}

const Use = ({ caller, queries, tokens, limit }: ModelUse) => (
  <li class="item">
    <div>
      <b>{caller}</b>
      <p class="quiet">{queries === 1 ? "1 query" : `${number(queries)} queries`}</p>
    </div>
    {limit && <progress value={tokens} max={limit} aria-label={`The day's tokens of ${caller}`} />}
    <span>{limit ? `${number(tokens)} of ${plural(limit, "token")}` : plural(tokens, "token")}</span>
  </li>
);

export function Work({ route: [id] }: { route: string[] }) {
  const forwards = useLive("forwardList", {}).value ?? [];
  return (
    <>
      <Heading title="Work" about="Jobs, lasting processes, tasks and coding runs. Open one to follow its output." />
      <Loaded live={useLive("work", {})}>
        {({ pieces, models }) => (
          <>
            {pieces.length + forwards.length === 0 && (
              <Empty title="Nothing is running">
                Long commands, A2A tasks and coding runs appear here. To let a <a href="#/peers">peer</a> start them,
                give it the coder role and a folder.
              </Empty>
            )}
            <Rows title="Under way">{rowsOf(pieces.filter(({ open }) => open))}</Rows>
            <Rows title="Forwarded ports">
              {forwards.map(({ id, caller, target }) => (
                <li key={id} class="item">
                  <div>
                    <a href={`#/activity/${id}`}>
                      <Code text={target} />
                    </a>
                    <p class="quiet">To {caller}. It ends if you switch that caller off.</p>
                  </div>
                </li>
              ))}
            </Rows>
            <h2>Model use today (UTC)</h2>
            {models.length === 0 ? (
              <Empty title="No model was asked today" command='postern ask "Hello"'>
                Name a server under "models" in the config, then try it.
              </Empty>
            ) : (
              <ul class="card rows" aria-label="Model use">
                {models.map((use) => (
                  <Use key={use.caller} {...use} />
                ))}
              </ul>
            )}
            <Rows title="Ended">{rowsOf(pieces.filter(({ open }) => !open))}</Rows>
          </>
        )}
      </Loaded>
      {id && <Output id={id} />}
    </>
  );
}
