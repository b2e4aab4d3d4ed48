import type { OutputOf } from "../../../operator/actions.ts";
import type { ListedCaller } from "../../../operator/grants/inventory.ts";
import type { Permissions } from "../../../trust/grant.ts";
import { act } from "../api.ts";
import { Badge, Chips, Code, Empty, Facts, Heading, Loaded, Rows } from "../components.tsx";
import { Action, ConfirmButton, Switch } from "../controls.tsx";
import { capitalize, formatTime, number, plural } from "../format.ts";
import { useLive } from "../hooks.ts";
import { CallerChanges } from "./changes.tsx";
import { HELD, LIMITS, otherFacts } from "./grant-form.tsx";
import { GrantPanel, InvitePanel } from "./peer-panels.tsx";

/** Where the form's name for a field is not the grant's. */
const TERMS: Record<string, string> = { commands: "Programs", devices: "Device nodes" };

function grantFacts(grant: Permissions) {
  const { mode, clearance, compartments, expires, limits } = grant;
  const capped = Object.entries(LIMITS).flatMap(([key, [label]]) => {
    const limit = limits[key as keyof typeof LIMITS];
    return limit === undefined ? [] : `${label}: ${number(limit)}`;
  });
  return {
    ...Object.fromEntries(
      (["tools", "read", "write", ...HELD] as const).map((key) => [
        TERMS[key] ?? capitalize(key),
        !!grant[key]?.length && <Chips items={grant[key]} />,
      ]),
    ),
    ...otherFacts(grant),
    Mode: mode,
    Clearance: [clearance, ...compartments].join(", "),
    Limits: capped.length > 0 && <Chips items={capped} />,
    Expires: expires ? formatTime(expires) : "Never",
  };
}

const Invitation = ({
  id,
  name,
  expires,
  powers,
  approver,
  operator,
}: OutputOf<"callerList">["invitations"][number]) => (
  <li class="item">
    <div>
      <b>{name}</b> {approver && <Badge tone="warn">{operator ? "Operator" : "Approver"}</Badge>}
      <p class="quiet">Open until {formatTime(expires)}</p>
      {powers && (
        <details>
          <summary>What it grants</summary>
          <Facts of={{ ...grantFacts(powers), Expires: undefined }} />
        </details>
      )}
    </div>
    <Action run={() => act("invitationWithdraw", { id, name }).then(() => `The invitation for ${name} is withdrawn.`)}>
      Withdraw
    </Action>
  </li>
);

function Card(caller: ListedCaller) {
  const { name, kid, status, grant, posture, readings, versions, lastCall, calls, denied, refusals, unused } = caller;
  const { label, tainted, untrusted, searched } = posture;
  const refused = Object.entries(refusals).map(([code, count]) => `${code} × ${number(count)}`);
  const resets = () =>
    act("postureReset", { name, seen: versions.posture }).then(() => `The posture of ${name} is clean.`);
  const revokes = () => act("revoke", { name, seen: versions.grant }).then(() => `${name} holds nothing now.`);
  return (
    <article class="card stack" aria-label={name}>
      <div class="top">
        <h2>{name}</h2>
        {!kid && <Badge>Token</Badge>}
        {caller.operator && <Badge tone="warn">Operator</Badge>}
        {status !== "on" && <Badge tone="warn">{capitalize(status)}</Badge>}
        <Switch target={`caller:${name}`} />
      </div>
      {caller.operator && <p>This key can run every operator's command here. Activity shows what it has done.</p>}
      <div class="halves">
        {grant ? <Facts of={grantFacts(grant)} /> : <p class="quiet">It is known here, and may call nothing.</p>}
        <Facts
          of={{
            Posture: (
              <span class="chips">
                {tainted && <Badge tone="bad">Tainted: {[label.level, ...label.compartments].join(", ")}</Badge>}
                {untrusted && <Badge tone="warn">Untrusted</Badge>}
                {searched && <Badge>Searched</Badge>}
                {!tainted && !untrusted && !searched && <Badge tone="good">Clean</Badge>}
              </span>
            ),
            "It has read":
              (tainted || untrusted || searched) &&
              readings.map(({ what, label, untrusted, call, from }, index) => (
                <p key={index}>
                  <Code text={what} /> ({untrusted ? "untrusted" : label.level}
                  {from && `, on ${from}`}) {call && !from && <a href={`#/activity/${call}`}>See the call</a>}
                </p>
              )),
            "Last contact": lastCall ? formatTime(lastCall) : !caller.operator && "Never",
            Calls: calls > 0 && `${number(calls)}, of which ${number(denied)} denied`,
            Refusals: <Chips items={refused} none="None since the start" />,
            "Never used": unused.length > 0 && (
              <details>
                <summary>{plural(unused.length, "power")}</summary>
                <Chips items={unused} />
              </details>
            ),
            Fingerprint: kid && <code class="quiet">{kid}</code>,
          }}
        />
      </div>
      <div class="buttons">
        <a class="button" href={`#/peers/grant/${encodeURIComponent(name)}`}>
          {grant ? "Edit grant" : "Give a grant"}
        </a>
        <a class="button" href={`#/peers/changes/${encodeURIComponent(name)}`}>
          Changes
        </a>
        {(tainted || untrusted || searched) && (
          <ConfirmButton
            key={versions.posture}
            word="Reset posture"
            warning="Its jobs end, its sandbox's home and /tmp are emptied, and its ways out open again. Do this once its agent has forgotten what it read."
            run={resets}
          />
        )}
        {grant && (
          <ConfirmButton
            key={JSON.stringify(versions.grant)}
            word="Revoke"
            warning={`Its grant is withdrawn, and its running work ends.${caller.operator ? " It stops being an operator." : ""}`}
            run={revokes}
          />
        )}
      </div>
    </article>
  );
}

export function Peers({ route: [kind, name] }: { route: string[] }) {
  return (
    <>
      <Heading title="Peers" about="Who may call this device, with what, and what each has done with it.">
        <a class="button primary" href="#/peers/invite">
          Invite
        </a>
      </Heading>
      <Loaded live={useLive("callerList", {})}>
        {({ callers, invitations, roles }) => {
          const named = callers.find((caller) => encodeURIComponent(caller.name) === name);
          return (
            <>
              {callers.length === 0 && (
                <Empty title="Nobody is admitted yet">
                  <a href="#/peers/invite">Make an invitation</a>, and run its one line on the other device. It joins
                  with just the grant that you choose.
                </Empty>
              )}
              <Rows title="Open invitations">
                {invitations.map((one) => (
                  <Invitation key={one.id} {...one} />
                ))}
              </Rows>
              {invitations.length > 0 && callers.length > 0 && <h2>Admitted</h2>}
              {callers.map((caller) => (
                <Card key={caller.name} {...caller} />
              ))}
              {kind === "changes" && name && <CallerChanges name={named?.name ?? name} />}
              {kind === "invite" && <InvitePanel {...{ callers, invitations, roles }} />}
              {kind === "grant" && <GrantPanel caller={named} roles={roles} />}
            </>
          );
        }}
      </Loaded>
    </>
  );
}
