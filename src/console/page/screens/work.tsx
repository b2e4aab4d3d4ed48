import { useEffect } from "preact/hooks";
import type { ModelUse, WorkItem } from "../../../operator/work.ts";
import { act, announce } from "../api.ts";
import { Action } from "../controls.tsx";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";
import { Badge, Code, Empty, Facts, Heading, Loaded } from "../parts.tsx";
import { Block } from "../text.tsx";
import { capital, counted, lasting, moment, number } from "../words.ts";

const OUTPUT_MS = 700;

const State = ({ state, open, failed }: WorkItem) => (
  <Badge tone={failed ? "bad" : state === "waiting" ? "warn" : open ? "good" : "plain"}>{capital(state)}</Badge>
);

const Cancel = ({ id }: WorkItem) => (
  <Action kind="stop" does={async () => ((await act("workCancel", { id })) ? "Cancelled." : "It had already ended.")}>
    Cancel
  </Action>
);

function Pieces({ title, pieces }: { title: string; pieces: WorkItem[] }) {
  if (pieces.length === 0) return null;
  return (
    <>
      <h2>{title}</h2>
      <ul class="card rows" aria-label={title}>
        {pieces.map((piece) => (
          <li key={piece.id} class="item">
            <div>
              <a class="clipped" href={`#/work/${piece.id}`}>
                <Code text={piece.title} />
              </a>
              <p class="quiet">
                {capital(piece.kind)} · {piece.caller} · {moment(piece.started)}
                {piece.seconds !== undefined && ` · ${lasting(piece.seconds)}`}
              </p>
            </div>
            <State {...piece} />
            {piece.open && <Cancel {...piece} />}
          </li>
        ))}
      </ul>
    </>
  );
}

function Output({ id }: { id: string }) {
  const live = useLive("workShow", { id });
  useEffect(() => {
    // Output is not journaled, so nothing announces it.
    const timer = live.value?.open ? setInterval(announce, OUTPUT_MS, "journal") : undefined;
    return () => clearInterval(timer);
  }, [live.value?.open]);
  return (
    <Panel title={capital(live.value?.kind ?? "work")} onClose={() => go("work")}>
      <Loaded live={live}>
        {(piece) => (
          <>
            <Facts
              of={{
                What: <Code text={piece.title} />,
                State: <State {...piece} />,
                Caller: piece.caller,
                Started: moment(piece.started),
                Time: piece.seconds !== undefined && lasting(piece.seconds),
                Id: piece.kind === "job" ? <a href={`#/activity/${id}`}>{id}</a> : id,
              }}
            />
            <Block label="Output" text={piece.output || "No output yet."} follows />
            <div class="buttons">{piece.open && <Cancel {...piece} />}</div>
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
    <span>{limit ? `${number(tokens)} of ${counted(limit, "token")}` : counted(tokens, "token")}</span>
  </li>
);

export function Work({ route: [id] }: { route: string[] }) {
  return (
    <>
      <Heading title="Work" about="Jobs, tasks and coding runs. Open one to follow its output." />
      <Loaded live={useLive("work", {})}>
        {({ pieces, models }) => (
          <>
            {pieces.length === 0 && (
              <Empty title="Nothing is running">
                Long commands, A2A tasks and coding runs appear here. To let a <a href="#/peers">peer</a> start them,
                give it the coder role and a folder.
              </Empty>
            )}
            <Pieces title="Under way" pieces={pieces.filter(({ open }) => open)} />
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
            <Pieces title="Ended" pieces={pieces.filter(({ open }) => !open)} />
          </>
        )}
      </Loaded>
      {id && <Output id={id} />}
    </>
  );
}
