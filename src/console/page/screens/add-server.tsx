// Three clicks: open, inspect, save. Nothing is saved before its warnings were shown.
import { useState } from "preact/hooks";
import type { Reviewed } from "../../../operator/connectors/connectors.ts";
import type { ConnectorFlags } from "../../../operator/connectors/settings.ts";
import { act } from "../api.ts";
import { Button } from "../components.tsx";
import { Action } from "../controls.tsx";
import { Field, Form, itemsOf, linesOf, More, type Values } from "../fields.tsx";
import { plural } from "../format.ts";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";
import { LEVELS } from "./grant-form.tsx";
import { approve, Report } from "./server.tsx";

function pairsOf(text?: string): Record<string, string> {
  const pairs = linesOf(text).map((line) => /^([^=]+)=(.*)$/.exec(line)?.slice(1));
  if (pairs.includes(undefined)) throw new Error("Each variable and each secret needs the form NAME=VALUE.");
  return Object.fromEntries(pairs as string[][]);
}

async function flagsOf({ template, target = "", read, write, hosts, env, secrets, label }: Values) {
  const isUrl = /^https?:/i.test(target);
  const given = (list: string[]): string[] | undefined => (list.length > 0 ? list : undefined);
  return {
    template: template || undefined,
    url: isUrl ? target : undefined,
    command: target && !isUrl ? await act("connectorWords", { line: target }) : undefined,
    read: given(linesOf(read)),
    write: given(linesOf(write)),
    hosts: given(itemsOf(hosts)),
    env: pairsOf(env),
    secrets: pairsOf(secrets),
    label: LEVELS.find((level) => level === label),
  } satisfies ConnectorFlags;
}

export function AddServer() {
  const templates = useLive("connectorTemplates", {}, "beat").value ?? [];
  const [template, setTemplate] = useState("");
  const [found, setFound] = useState<{ flags: ConnectorFlags; report: Reviewed }>();

  const { about, install, needs, flags = [], cost } = templates.find(({ name }) => name === template) ?? {};
  const hint = about && `${about}. Needs: ${[install, needs, ...flags].filter(Boolean).join("; ")}. Cost: ${cost}`;

  async function inspect(values: Values): Promise<void> {
    const flags = await flagsOf(values);
    setFound({ flags, report: await act("connectorAdd", { name: values.name ?? "", flags, dryRun: true }) });
  }
  async function save(flags: ConnectorFlags, report: Reviewed): Promise<string> {
    await act("connectorAdd", { name: report.name, flags });
    return approve(report).finally(() => go("tools", "server", report.name));
  }
  const warnings = found ? [found.report.notes, ...found.report.items.map((item) => item.warnings)].flat().length : 0;
  return (
    <Panel title="Add a server" onClose={() => go("tools")}>
      <div hidden={!!found}>
        <Form word="Inspect" run={inspect}>
          <Field name="name" label="Name" hint="It starts each of its tools' names." required />
          <Field
            name="template"
            label="Template"
            value={template}
            options={[["", "None"], ...templates.map(({ name }) => name)]}
            hint={hint}
            onChange={setTemplate}
          />
          <Field
            name="target"
            label="Command or URL"
            hint="Inspecting runs the command in a sandbox, or calls the URL. Nothing is saved yet."
            required={!template}
            wide
          />
          <Field name="read" label="Folders it reads" hint="One whole path a line." lines />
          <Field name="write" label="Folders it writes" lines />
          <More title="Network, variables and label">
            <Field name="hosts" label="Hosts" hint="Without any, it has no network." />
            <Field name="label" label="Label of its answers" options={[["", "Default"], ...LEVELS]} />
            <Field name="env" label="Variables or headers" hint="NAME=VALUE, one a line." lines />
            <Field name="secrets" label="Secrets" hint="NAME=SECRET, for one stored with: postern secret set" lines />
          </More>
        </Form>
      </div>
      {found && (
        <>
          <p class={warnings > 0 ? "note warn" : "note"} role="alert">
            <b>{warnings > 0 ? plural(warnings, "warning") : "No warnings"}</b> Nothing is saved yet. Models will read
            these definitions as they stand here.
          </p>
          <Report {...found.report} />
          <div class="buttons foot">
            <Action class="primary" run={() => save(found.flags, found.report)}>
              Save and approve
            </Action>
            <Button onClick={() => setFound(undefined)}>Back</Button>
          </div>
        </>
      )}
    </Panel>
  );
}
