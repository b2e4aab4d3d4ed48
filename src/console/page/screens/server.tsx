// One connector: how it runs, who holds it, and each definition that it offers.
import { useState } from "preact/hooks";
import type { Health, Item } from "../../../connectors/setup/report.ts";
import { oneLine, quoted } from "../../../lib/text.ts";
import type { Reviewed } from "../../../operator/connectors/connectors.ts";
import type { ListedTool } from "../../../operator/grants/inventory.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge, Chips, ErrorNote, Facts, Loaded, Risk, Warnings } from "../components.tsx";
import { Action, ConfirmButton } from "../controls.tsx";
import { capitalize, plural } from "../format.ts";
import { go, useLoaded } from "../hooks.ts";
import { Panel } from "../panel.tsx";

const STATES = { new: "Not approved", changed: "Changed, and off", gone: "No longer offered" };

const isWaiting = ({ state }: Item): boolean => state === "new" || state === "changed";

export const holdersOf = (tools: ListedTool[]): string[] => [...new Set(tools.flatMap(({ holders }) => holders))];

export const HealthBadge = ({ state }: Health) => (
  <Badge tone={state === "failing" ? "bad" : state === "running" ? "good" : "plain"}>{capitalize(state)}</Badge>
);

const Definition = ({ kind, name, state, risk, description, parameters, warnings, difference }: Item) => (
  <li class="stack">
    <div class="top">
      <b>{name}</b>
      <Risk risk={risk} />
      {kind !== "tool" && <Badge>{kind}</Badge>}
      {state !== "approved" && <Badge tone={state === "changed" ? "warn" : "plain"}>{STATES[state]}</Badge>}
    </div>
    <Warnings of={warnings.map((warning) => `It ${warning}`)} />
    <Block
      label={`The definition of ${name}`}
      text={(difference ?? [description, ...parameters.map((line) => `  ${oneLine(line)}`)]).join("\n")}
      diff={!!difference}
    />
  </li>
);

/** Definitions that await approval or have warnings come first. */
export function Report({ settings, notes, items }: Reviewed) {
  const { command, url, read, write, toolFolders, hosts, env, secrets, label, untrusted } = settings;
  const some = (list: string[]) => list.length > 0 && <Chips items={list} />;
  const weight = (item: Item): number => Number(isWaiting(item)) * 2 + Math.sign(item.warnings.length);
  return (
    <>
      <Facts
        of={{
          [url ? "URL" : "Runs"]: <Chips items={[url ?? command?.map(quoted).join(" ") ?? ""]} />,
          Reads: some([...read, ...toolFolders]),
          Writes: some(write),
          Hosts: command && <Chips items={hosts} none={settings.perCaller ? "Those of each caller" : "None"} />,
          Sends: some(items.flatMap((item) => (item.requests ?? []).map((line) => `${item.name}: ${line}`))),
          [url ? "Headers" : "Variables"]: some(Object.keys({ ...env, ...secrets })),
          Label: `${label}${untrusted ? ", untrusted" : ""}${settings.ownAccount ? ", your own account" : ""}`,
        }}
      />
      <Warnings of={notes} />
      <h3>{plural(items.length, "definition")}</h3>
      <ul class="stack definitions">
        {items
          .toSorted((a, b) => weight(b) - weight(a))
          .map((item) => (
            <Definition key={item.name} {...item} />
          ))}
      </ul>
    </>
  );
}

/** The digest makes the approval fail if the server has changed since the report was read. */
export async function approve({ name, digest }: Reviewed): Promise<string> {
  const { items, waiting } = await act("connectorApprove", { name, digest });
  if (waiting) return `A second person must first answer ${waiting}. Then approve it again.`;
  return `Approved ${plural(items.length, "definition")}. A grant can now name ${name}_*.`;
}

export function ServerPanel({ name, tools }: { name: string; tools: ListedTool[] }) {
  // Not reloaded in the background, so that an approval covers what the operator has read.
  const [reading, setReading] = useState(0);
  const live = useLoaded<Reviewed>(
    [name, reading],
    async (signal, last) => last ?? act("connectorShow", { name }, signal),
  );
  const thenRead = (work: () => Promise<string>) => () => work().finally(() => setReading(reading + 1));
  const holders = holdersOf(tools).map((holder) => {
    const held = tools.filter((tool) => tool.holders.includes(holder)).map((tool) => tool.name);
    return [holder, <Chips key={holder} items={held} />] as const;
  });
  async function remove(): Promise<undefined> {
    await act("connectorRemove", { name });
    go("tools");
  }
  return (
    <Panel title={`Server ${name}`} onClose={() => go("tools")}>
      <h3>Held by</h3>
      {holders.length > 0 ? (
        <Facts of={Object.fromEntries(holders)} />
      ) : (
        <p class="quiet">
          Nobody. Add {name}_* to the tools of a <a href="#/peers">peer's grant</a>.
        </p>
      )}
      <Loaded live={live}>
        {(report) => (
          <>
            <h3>
              Health <HealthBadge {...report.health} />
            </h3>
            <ErrorNote text={report.health.fault} />
            {report.health.output.length > 0 && (
              <Block label="What it printed" text={report.health.output.join("\n")} follows />
            )}
            <Report {...report} />
          </>
        )}
      </Loaded>
      <div class="buttons foot">
        {live.value?.items.some(isWaiting) && (
          <Action class="primary" run={thenRead(() => approve(live.value as Reviewed))}>
            Approve
          </Action>
        )}
        <Action run={thenRead(() => act("connectorShow", { name, check: true }).then(() => `Checked ${name}.`))}>
          Check now
        </Action>
        <ConfirmButton
          word="Remove"
          warning="This deletes its settings, its approvals and what it has stored."
          run={remove}
        />
      </div>
    </Panel>
  );
}
