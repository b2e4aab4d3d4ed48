import { useState } from "preact/hooks";
import { quoted } from "../../../lib/text.ts";
import type { OutputOf } from "../../../operator/actions.ts";
import type { ListedCaller } from "../../../operator/grants/inventory.ts";
import type { Invited } from "../../../operator/pairing/invitations.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Button, Chips, ErrorNote, Facts, Warnings } from "../components.tsx";
import { Action } from "../controls.tsx";
import { Field, Form, type Values } from "../fields.tsx";
import { go, useLive } from "../hooks.ts";
import { notify } from "../notices.ts";
import { Panel } from "../panel.tsx";
import { changesIn, GrantFields } from "./grant-form.tsx";

const back = (): void => go("peers");

function Invitation({ invitation, id, kid, route, powers, warnings }: Invited) {
  const state = useLive("invitationState", { id }).value;
  const line = `postern join ${powers?.tools.includes("hub_link") ? "--hub " : ""}${quoted(invitation)}`;
  const port = !route.hubs && /^https?:\/\/(?:127\.[\d.]+|\[::1\]|localhost):(\d+)/.exec(route.url ?? "")?.[1];
  const ended = state?.usedBy ? `It has joined, with the fingerprint ${state.usedBy}.` : "The invitation has ended.";
  return (
    <>
      <p>Run this on the other device. It works once, for whoever has it, so send it privately.</p>
      <Block label="The invitation" text={line} follows />
      <div class="buttons">
        <Action class="primary" run={() => navigator.clipboard.writeText(line).then(() => "Copied.")}>
          Copy
        </Action>
      </div>
      <Warnings of={warnings} />
      <Facts
        of={{
          Fingerprint: <Chips items={[kid]} />,
          "From elsewhere": port && <Chips items={[`ssh -N -L ${port}:127.0.0.1:${port} USER@THIS-DEVICE`]} />,
        }}
      />
      <p class="note" role="status">
        {state?.open === false ? ended : "Waiting for it to join. The invitation stays good if you close this."}
      </p>
    </>
  );
}

export function InvitePanel({ roles, ...listed }: OutputOf<"callerList">) {
  // The panel covers the list, so the operator has seen it only as it was.
  const [{ callers, invitations }] = useState(listed);
  const [invited, setInvited] = useState<Invited>();
  async function invite(values: Values): Promise<void> {
    const { name = "", valid = "", listen } = values;
    const seen = {
      invitation: invitations.find((one) => one.name === name)?.id,
      grant: callers.find((one) => one.name === name)?.versions.grant,
    };
    setInvited(await act("invite", { name, valid, seen, listen: listen || undefined, flags: changesIn(values).flags }));
  }
  return (
    <Panel title="Invite a peer" onClose={back}>
      {invited ? (
        <Invitation {...invited} />
      ) : (
        <Form word="Make the invitation" run={invite}>
          <Field name="name" label="Name" required />
          <GrantFields roles={roles} />
          <Field name="valid" label="Invitation lasts" value="1h" hint="Such as 30m or 7d." required />
          <Field name="listen" label="Open this device at" hint="Such as 0.0.0.0, with TLS. Empty: no change." />
        </Form>
      )}
    </Panel>
  );
}

function GrantForm({ caller, roles, reload }: { caller: ListedCaller; roles: string[]; reload(): void }) {
  // The form is compared with the grant that it was filled from.
  const [{ name, kid, grant, versions }] = useState(caller);
  const [warnings, setWarnings] = useState<string[]>();
  async function save(values: Values): Promise<void> {
    const saved = await act("grant", { name, edit: !!grant, seen: versions.grant, ...changesIn(values, grant) });
    if (saved.warnings.length > 0) return setWarnings(saved.warnings);
    notify(`The grant of ${name} is signed.`);
    back();
  }
  if (warnings) {
    return (
      <>
        <p role="alert">The grant is signed, and in force. Some of it may not be what you meant:</p>
        <Warnings of={warnings} />
      </>
    );
  }
  return (
    <>
      {JSON.stringify(caller.versions.grant) !== JSON.stringify(versions.grant) && (
        <p class="note warn buttons confirm stale" role="status">
          This grant was {caller.grant ? "changed" : "revoked"} after you opened the form.
          <Button onClick={reload}>Start again</Button>
        </p>
      )}
      <Form word="Sign the grant" run={save}>
        <GrantFields grant={grant} roles={roles} token={!kid} />
      </Form>
    </>
  );
}

export function GrantPanel({ caller, roles }: { caller?: ListedCaller; roles: string[] }) {
  const [attempt, setAttempt] = useState(0);
  return (
    <Panel title={caller ? `Grant for ${caller.name}` : "Grant"} onClose={back}>
      {caller ? (
        <GrantForm
          key={`${caller.name} ${attempt}`}
          caller={caller}
          roles={roles}
          reload={() => setAttempt(attempt + 1)}
        />
      ) : (
        <ErrorNote text="That caller was removed, or never existed." />
      )}
    </Panel>
  );
}
