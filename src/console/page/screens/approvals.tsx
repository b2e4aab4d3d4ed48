import type { Waiting } from "../../../gate/approvals/approval.ts";
import { COVERS, otherSubjects } from "../../../gate/approvals/text.ts";
import { oneLine } from "../../../lib/text.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge, Chips, Empty, Facts, Heading, Loaded, Risk, Rows } from "../components.tsx";
import { Action } from "../controls.tsx";
import { capitalize, formatTime } from "../format.ts";
import { useLive, useLoaded } from "../hooks.ts";
import { deviceHref } from "../target.ts";
import { Reports } from "./reports.tsx";

/** Nothing can be approved until the preview `isWhole`. `device` is where it waits, in a list for several. */
export function WaitingCard(props: { waiting: Waiting; isWhole: boolean; fault?: string; device?: string }) {
  const { waiting, isWhole, fault, device } = props;
  const { id, caller, tool, risk, reasons, preview, more, always, label, approvedBy, needs, expires } = waiting;
  const shown = otherSubjects(waiting);
  const answer = (allow: boolean, always?: boolean) => async () => {
    const said = await act("answer", { id, allow, always }, undefined, device);
    // This card disappears, and the focus must not land on the next card's Approve button.
    document.querySelector("h1")?.focus({ preventScroll: true });
    return device ? `On ${device}: ${said}` : said;
  };
  return (
    <article class="card stack" aria-label={`${caller} wants ${tool}${device ? ` on ${device}` : ""}`}>
      <div class="top">
        <h2>
          {caller} <span class="quiet">wants</span> {tool}{" "}
          {device && (
            <>
              <span class="quiet">on</span> <a href={deviceHref(device, "approvals")}>{device}</a>
            </>
          )}
        </h2>
        <Risk risk={risk} />
        {label.level !== "internal" && <Badge>{label.level}</Badge>}
        <small>
          {id} · expires {formatTime(expires)}
        </small>
      </div>
      <Block label="What it would do" text={preview} diff={/^--- .*\n\+\+\+ /.test(preview)} header={2} />
      {!isWhole && <p class="note warn">{fault ?? `Loading the other ${more} characters.`}</p>}
      <Facts
        of={{
          On: shown.length > 0 && <Chips items={shown} />,
          "Held because": reasons.map((reason) => <p key={reason}>{capitalize(oneLine(reason))}</p>),
          "Approved by": `${approvedBy.join(", ") || "Nobody yet"} (${approvedBy.length} of ${needs})`,
          "Always would allow": always && capitalize(always),
        }}
      />
      <div class="buttons">
        {isWhole && (
          <Action class="primary" run={answer(true)}>
            Approve
          </Action>
        )}
        {isWhole && always && (
          <Action run={answer(true, true)} title={`For this caller and this tool: ${always}`}>
            Always allow
          </Action>
        )}
        <Action class="stop" run={answer(false)}>
          Deny
        </Action>
      </div>
    </article>
  );
}

/** A listing has only the start of a long preview. */
function Card(waiting: Waiting) {
  const { id, more } = waiting;
  const { value, fault } = useLoaded<Waiting>(
    id,
    async (signal, last) => last ?? (more ? act("approvalShow", { id }, signal) : waiting),
  );
  const preview = value?.preview ?? waiting.preview;
  return <WaitingCard waiting={{ ...waiting, preview }} isWhole={!more || !!value} fault={fault} />;
}

export function Approvals() {
  const rules = useLive("ruleList", {}, "beat").value ?? [];
  return (
    <>
      <Heading
        title="Approvals"
        about="Calls that wait for an answer. While this page is open, callers wait for it too."
      />
      <Loaded live={useLive("approvals", {}, "approvals")}>
        {(waiting) =>
          waiting.length > 0 ? (
            waiting.map((one) => <Card key={one.id} {...one} />)
          ) : (
            <Empty title="No call is waiting">
              A call waits here when its risk is above what its caller's mode allows. To be asked about every change,
              set a <a href="#/peers">peer's</a> mode to ask.
            </Empty>
          )
        }
      </Loaded>
      <Reports />
      <Rows title="Always allowed">
        {rules.map(({ id, caller, tool, subjects, covers }) => (
          <li key={id} class="item">
            <div>
              <b>{caller}</b> {tool} <Chips items={subjects} /> {covers && <small>{COVERS[covers]}</small>}
            </div>
            <Action run={() => act("ruleRemove", { id }).then(() => "That will ask again.")}>Forget</Action>
          </li>
        ))}
      </Rows>
    </>
  );
}
