import { useState } from "preact/hooks";
import type { ListedCaller } from "../../../operator/grants/inventory.ts";
import type { Invited } from "../../../operator/pairing/invitations.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Chips, Facts, Warnings } from "../components.tsx";
import { Action } from "../controls.tsx";
import { Field, Form, type Values } from "../fields.tsx";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";
import { changesIn, GrantFields } from "./grant-form.tsx";

const back = (): void => go("peers");

function Invitation({ invitation, id, kid, route, powers, warnings }: Invited) {
  const state = useLive("invitationState", { id }).value;
  const line = `postern join ${powers?.tools.includes("hub_link") ? "--hub " : ""}${invitation}`;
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

export function InvitePanel({ roles }: { roles: string[] }) {
  const [invited, setInvited] = useState<Invited>();
  async function invite(values: Values): Promise<void> {
    const { name = "", valid = "", listen } = values;
    setInvited(await act("invite", { name, valid, listen: listen || undefined, flags: changesIn(values).flags }));
  }
  return (
    <Panel title="Invite a peer" onClose={back}>
      {invited ? (
        <Invitation {...invited} />
      ) : (
        <Form word="Make the invitation" run={invite}>
          <Field name="name" label="Name" required />
          <GrantFields roles={roles} />
          <Field name="valid" label="Invitation lasts" value="1h" required />
          <Field name="listen" label="Open this device at" hint="Such as 0.0.0.0, with TLS. Empty: no change." />
        </Form>
      )}
    </Panel>
  );
}

export function GrantPanel({ caller, roles }: { caller: ListedCaller; roles: string[] }) {
  // The form is compared with the grant that it was filled from.
  const [{ name, grant }] = useState(caller);
  const [warnings, setWarnings] = useState<string[]>();
  async function save(values: Values): Promise<void> {
    const saved = await act("grant", { name, edit: !!grant, ...changesIn(values, grant) });
    if (saved.warnings.length > 0) setWarnings(saved.warnings);
    else back();
  }
  return (
    <Panel title={`Grant for ${name}`} onClose={back}>
      {warnings ? (
        <>
          <p role="alert">The grant is signed, and in force. Some of it may not be what you meant:</p>
          <Warnings of={warnings} />
        </>
      ) : (
        <Form word="Sign the grant" run={save}>
          <GrantFields grant={grant} roles={roles} />
        </Form>
      )}
    </Panel>
  );
}
