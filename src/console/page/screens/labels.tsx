// The label rules, and what each covers now.
import type { OutputOf } from "../../../operator/actions.ts";
import type { RuleSummary } from "../../../operator/labels/labels.ts";
import { act } from "../api.ts";
import { Badge, Chips, Code, Empty, Loaded, Rows, Warnings } from "../components.tsx";
import { labelWords, plural } from "../format.ts";
import { go, useLoaded } from "../hooks.ts";
import { Panel } from "../panel.tsx";

/** Counting walks the granted folders, so it is repeated only this often. */
const RECOUNT_MS = 30_000;
const MAX_SHOWN = 20;

function Rule({ path, unit, files, examples = [], partial, alsoAt = [], missing, notes = [], ...label }: RuleSummary) {
  return (
    <li class="item">
      <div class="stack close">
        <div class="top">
          <Code text={path ?? `The log of ${unit}`} /> <Badge>{labelWords(label)}</Badge>
          {files === 0 && <Badge tone="warn">Covers nothing{missing && ": there is no such path"}</Badge>}
          {!!files && (
            <small>
              Covers {partial && "at least "}
              {plural(files, "file")}
            </small>
          )}
        </div>
        {examples.length > 0 && <Chips items={examples} />}
        <Warnings
          of={[...alsoAt.map((place) => `It also covers ${place}, by a link, a rename or a slip of typing.`), ...notes]}
        />
      </div>
    </li>
  );
}

const history = (word: string) => (one: { repository: string; files: string[] }) => (
  <li key={`${word} ${one.repository}`} class="item">
    <div class="stack close">
      <div class="top">
        <Code text={one.repository} /> <Badge>{word}</Badge>
      </div>
      <Chips items={one.files.slice(0, MAX_SHOWN)} />
    </div>
  </li>
);

export function LabelsPanel() {
  const live = useLoaded<OutputOf<"labelList"> & { at: number }>(
    "labels",
    async (signal, last) =>
      last && performance.now() - last.at < RECOUNT_MS
        ? last
        : { ...(await act("labelList", {}, signal)), at: performance.now() },
    "beat",
  );
  return (
    <Panel title="Labels" onClose={() => go("tools")}>
      <Loaded live={live}>
        {({ rules, builtIn, closed, accepted }) => (
          <>
            {rules.length === 0 && (
              <Empty title="No rules yet" command="postern label add ~/app/customers --level confidential">
                A caller reads a labelled file only if its clearance covers that.
              </Empty>
            )}
            <Rows title="Rules">
              {rules.map((rule, index) => (
                <Rule key={index} {...rule} />
              ))}
            </Rows>
            {builtIn.length > 0 && (
              <>
                <h2>Secret by the built-in rules: {plural(builtIn.length, "file")}</h2>
                <Chips items={builtIn.slice(0, MAX_SHOWN)} />
              </>
            )}
            <Rows title="git histories with labelled files">
              {[...closed.map(history("Closed")), ...accepted.map(history("Accepted"))]}
            </Rows>
            <small>
              This is counted every {RECOUNT_MS / 1000} s, and long lists are cut. See more with: postern label list
            </small>
          </>
        )}
      </Loaded>
    </Panel>
  );
}
