// What calls have changed in the granted folders, and how to take that back.
import { useState } from "preact/hooks";
import type { OutputOf } from "../../../operator/actions.ts";
import type { Selection } from "../../../operator/undo.ts";
import type { Item } from "../../../undo/report.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge, Button, Code, Loaded } from "../components.tsx";
import { Action } from "../controls.tsx";
import { Field } from "../fields.tsx";
import { capitalize, formatTime, number, plural } from "../format.ts";
import { go, useLive, useLoaded, useQuery } from "../hooks.ts";
import { Panel } from "../panel.tsx";

const PAGE_SIZE = 50;
const HOUR_MS = 3_600_000;
const SPANS = { "10 minutes": HOUR_MS / 6, hour: HOUR_MS, day: 24 * HOUR_MS, week: 168 * HOUR_MS };

const DID = { changed: "Changed", made: "Made", removed: "Removed" };
const WILL = { changed: "Restore", made: "Bring back", removed: "Remove" };
const UNDID = { changed: "Restored", made: "Brought back", removed: "Removed" };
const TONES = { changed: "plain", made: "good", removed: "bad" } as const;

type Undone = OutputOf<"undo">;

/** The start of a long list, and a button for more of it. */
function usePage<T>(all: readonly T[]) {
  const [count, setCount] = useState(PAGE_SIZE);
  const more = all.length > count && (
    <li>
      <Button onClick={() => setCount(4 * count)}>Show more of {number(all.length)}</Button>
    </li>
  );
  return [all.slice(0, count), more] as const;
}

function Files({ files, words }: { files: Item[]; words: typeof DID }) {
  const [shown, more] = usePage(files);
  return (
    <ul class="files">
      {shown.map(({ path, what, type, uncovered, build, protected: isProtected }) => (
        <li key={path}>
          <Badge tone={TONES[what]}>{words[what]}</Badge> <Code text={type === "folder" ? `${path}/` : path} />{" "}
          {type === "git" && <Badge>git's state</Badge>} {isProtected && <Badge tone="warn">Protected</Badge>}{" "}
          {uncovered && <Badge tone="bad">No copy was kept</Badge>} {build && <Badge>Left out of undo</Badge>}
        </li>
      ))}
      {more}
    </ul>
  );
}

function Left({ left, leftOut }: Undone) {
  const [shown, more] = usePage([...left, ...leftOut.map((path) => ({ path, why: "undo leaves out build folders" }))]);
  return (
    <ul class="files">
      {shown.map(({ path, why }) => (
        <li key={path}>
          <Badge tone="warn">Left</Badge> <Code text={path} /> <span class="quiet">({why})</span>
        </li>
      ))}
      {more}
    </ul>
  );
}

function Preview({ of, onDone, onClose }: { of: Selection; onDone(done: Undone): void; onClose(): void }) {
  const [{ force, attempt }, setAsked] = useState({ force: false, attempt: 0 });
  // It is not reloaded in the background, so that the undo covers what the operator has read.
  const live = useLoaded<Undone>(
    [of, force, attempt],
    async (signal, last) => last ?? act("undo", { ...of, force, dryRun: true }, signal),
  );
  async function undo(seen: string): Promise<string> {
    const done = await act("undo", { ...of, force, seen }).finally(() => setAsked({ force, attempt: attempt + 1 }));
    onDone(done);
    const left = done.left.length > 0 ? `, and left ${number(done.left.length)}` : "";
    return `Undid ${plural(done.files.length, "path")}${left}.`;
  }
  return (
    <section class="card stack" aria-label="Preview of the undo">
      <Loaded live={live}>
        {(plan) => (
          <>
            <b>{plan.files.length > 0 ? "An undo would do this" : "An undo would change nothing"}</b>
            <Files files={plan.files} words={WILL} />
            <Left {...plan} />
            {force && <p class="note warn">This also takes back what was changed later, whoever changed it.</p>}
          </>
        )}
      </Loaded>
      <div class="buttons">
        {!!live.value?.files.length && (
          <Action class="danger" run={() => undo((live.value as Undone).version)}>
            Yes, undo
          </Action>
        )}
        {live.value?.left.some(({ forcible }) => forcible) && (
          <Button onClick={() => setAsked({ force: true, attempt })}>Include what changed since</Button>
        )}
        <Button onClick={onClose}>Leave it</Button>
      </div>
    </section>
  );
}

/** A button, then a preview, then the outcome. That is a change too, and has an Undo of its own. */
function Undo({ of, word }: { of: Selection; word: string }) {
  const [step, setStep] = useState<"preview" | Undone>();
  if (step === "preview") return <Preview of={of} onDone={setStep} onClose={() => setStep(undefined)} />;
  if (!step) {
    return (
      <div class="buttons">
        <Button onClick={() => setStep("preview")}>{word}</Button>
      </div>
    );
  }
  return (
    <>
      <section class="card stack" aria-label="What the undo did">
        <b>What the undo did</b>
        <Files files={step.files} words={UNDID} />
        <Left {...step} />
      </section>
      {step.id && <Undo of={{ id: step.id }} word="Take the undo back" />}
    </>
  );
}

/** One call's files, its diff and its Undo. The diff is costly, so it is loaded anew only when `version` changes. */
export function CallChanges({ id, version }: { id: string; version: unknown }) {
  const live = useLoaded<OutputOf<"changes">>(
    [id, version],
    async (signal, last) => last ?? act("changes", { id }, signal),
  );
  if (live.fault) return <p class="quiet">{live.fault}</p>;
  return (
    <Loaded live={live}>
      {(changes) => (
        <>
          {changes.toReversed().map(({ id: own, files, diff }) => (
            <div key={own} class="stack">
              <Files files={files} words={DID} />
              {diff && <Block label="The diff" text={diff} diff past />}
            </div>
          ))}
          <Undo of={{ id }} word="Undo" />
        </>
      )}
    </Loaded>
  );
}

function Change({ id, time, kind, files }: OutputOf<"changes">[number]) {
  const [open, setOpen] = useState(false);
  return (
    <li class="card stack">
      <div class="top">
        <b>{capitalize(kind)}</b> <time dateTime={time}>{formatTime(time)}</time>
        <Button class="last" aria-expanded={open} onClick={() => setOpen(!open)}>
          Diff
        </Button>
      </div>
      {open ? <CallChanges id={id} version={time} /> : <Files files={files} words={DID} />}
    </li>
  );
}

export function CallerChanges({ name }: { name: string }) {
  const [query, setQuery] = useQuery();
  const [span, ago] = Object.entries(SPANS).find(([words]) => words === query.last) ?? ["hour", HOUR_MS];
  const of = { caller: name, ago };
  const live = useLive("changes", of, "beat");
  const [shown, more] = usePage(live.value ?? []);
  return (
    <Panel title={`Changes by ${name}`} onClose={() => go("peers")}>
      <Field
        name="last"
        label="In the last"
        value={span}
        options={Object.keys(SPANS)}
        onChange={(last) => setQuery({ last })}
      />
      <Loaded live={live}>
        {(changes) =>
          changes.length === 0 ? (
            <p class="quiet">No changes of {name} are kept from that time.</p>
          ) : (
            <>
              <Undo key={span} of={of} word="Undo all of these" />
              <ol class="stack" aria-label="Changes, newest first">
                {shown.map((change) => (
                  <Change key={change.id} {...change} />
                ))}
                {more}
              </ol>
            </>
          )
        }
      </Loaded>
    </Panel>
  );
}
