// One call: its four layers, its risk, and what would change the verdict.

import { oneLine } from "../../../lib/text.ts";
import type { OutputOf } from "../../../operator/actions.ts";
import { act } from "../api.ts";
import { Badge, Chips, Facts, Loaded, Risk, Verdict } from "../components.tsx";
import { capitalize, formatTime, RISK_WORDS, VERDICTS } from "../format.ts";
import { go, useLoaded } from "../hooks.ts";
import { Panel } from "../panel.tsx";
import { CallChanges } from "./changes.tsx";

type Story = OutputOf<"callStory">;

const ASKS = {
  scope: "Does its grant cover this?",
  policy: "Does the device's policy let it?",
  mode: "May this risk run unasked?",
  posture: "Does what it has read close this?",
};

/** Advice often ends in a command, which one click selects. */
function Next({ text }: { text: string }) {
  const [, words = text, command] = /^(.*?:) (postern .*)$/.exec(text) ?? [];
  return (
    <p class="note">
      <b>What would change it</b> {words} {command && <code>{command}</code>}
    </p>
  );
}

/** The gate words its reasons for the caller, so "you" in one is not the operator. */
const Told = ({ text }: { text: string }) => (
  <p>
    <i>The caller was told:</i> {oneLine(text)}
  </p>
);

function Layers({ layers, decision: verdict }: Story) {
  return (
    <ol class="card rows layers">
      {layers.map(({ layer, decision, reason, next }) => {
        const approved = decision === "ask" && verdict === "allow";
        const word = approved ? "Approved" : { allow: "Passed", ask: "Asks", deny: "Denies" }[decision];
        return (
          <li key={layer}>
            <b>{capitalize(layer)}</b>
            <Badge tone={VERDICTS[approved ? "allow" : decision].tone}>{word}</Badge>
            {reason ? <Told text={reason} /> : <p class="quiet">{ASKS[layer]}</p>}
            {next && !approved && <Next text={oneLine(next)} />}
          </li>
        );
      })}
    </ol>
  );
}

function Refusals({ refusals = [], stopped }: Story) {
  if (refusals.length === 0) return null;
  return (
    <>
      <h3>{stopped ? "It ran, and was stopped" : "It ran, and was refused on the way"}</h3>
      <ol class="card rows layers">
        {refusals.map(({ layer, reason, next }) => (
          <li key={reason}>
            <b>{capitalize(layer)}</b>
            <Badge tone={VERDICTS.deny.tone}>Refused</Badge>
            <Told text={reason} />
            <Next text={oneLine(next)} />
          </li>
        ))}
      </ol>
    </>
  );
}

export function CallPanel({ id }: { id: string }) {
  // Finding an old call reads every later journal record, so a call that cannot change is loaded only once.
  const live = useLoaded<Story>(id, async (signal, last) => (last?.over ? last : act("callStory", { id }, signal)));
  return (
    <Panel title="Call" onClose={() => go("activity")}>
      <Loaded live={live}>
        {(story) => (
          <>
            <Facts
              of={{
                Verdict: (
                  <>
                    {story.refusals?.length ? (
                      <Badge tone="bad">{story.stopped ? "Stopped" : "Refused on the way"}</Badge>
                    ) : (
                      <Verdict {...story} />
                    )}{" "}
                    {story.decision === "ask" && !story.over && <a href="#/approvals">See the approvals</a>}
                  </>
                ),
                Caller: story.caller,
                Tool: <Chips items={[story.tool]} />,
                Risk:
                  story.decision === "deny" && story.effects.length === 0 ? (
                    <i>It was turned away before it was scored</i>
                  ) : (
                    <>
                      <Risk risk={story.risk} /> {RISK_WORDS[story.risk]}
                    </>
                  ),
                Effects: story.effects.length > 0 && <Chips items={story.effects} />,
                Id: <code>{id}</code>,
              }}
            />
            <Refusals {...story} />
            {story.mayHaveChanged && (
              <>
                <h3>What it changed</h3>
                <CallChanges id={id} version={story.lines.at(-1)?.seq} />
              </>
            )}
            <h3>{story.refusals?.length ? "The four layers, when it began" : "The four layers"}</h3>
            <Layers {...story} />
            <h3>In the journal</h3>
            <ol class="story">
              {story.lines.map(({ seq, time, text }) => (
                <li key={seq}>
                  <time dateTime={time}>{formatTime(time)}</time> <code>{text}</code>
                </li>
              ))}
            </ol>
          </>
        )}
      </Loaded>
    </Panel>
  );
}
