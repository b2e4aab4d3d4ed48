// One connector: how it runs, who holds it, and each definition that it offers.
import { useEffect, useState } from "preact/hooks";
import type { Health, Item } from "../../../connectors/setup/report.ts";
import { oneLine, quoted } from "../../../lib/text.ts";
import type { Reviewed } from "../../../operator/connectors/connectors.ts";
import type { ListedTool } from "../../../operator/grants/inventory.ts";
import { act } from "../api.ts";
import { Block } from "../block.tsx";
import { Badge, Button, Chips, ErrorNote, Facts, Loaded, Risk, Warnings } from "../components.tsx";
import { Action, ConfirmButton } from "../controls.tsx";
import { capitalize, plural } from "../format.ts";
import { go, useLive } from "../hooks.ts";
import { Panel } from "../panel.tsx";
import { Login } from "./login.tsx";

const STATES = { new: "Not approved", changed: "Changed, and off", gone: "No longer offered" };

const isWaiting = ({ state }: Item): boolean => state === "new" || state === "changed";

const versionOf = ({ digest, items }: Reviewed): string => [digest, ...items.map(({ state }) => state)].join();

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
  const live = useLive("connectorShow", { name });
  // Health is live, but the definitions stay as they were shown, so that an approval covers what the operator has read.
  const [shown, setShown] = useState<Reviewed>();
  useEffect(() => setShown((before) => before ?? live.value), [live.value]);
  const read = shown ?? live.value;
  async function approveShown(): Promise<string> {
    const said = await approve(read as Reviewed);
    await act("connectorShow", { name }).then(setShown, () => {});
    return said;
  }
  async function check(): Promise<string> {
    const report = await act("connectorShow", { name, check: true });
    setShown(report);
    return `Checked ${name}: it is ${report.health.state}.`;
  }
  const holders = holdersOf(tools).map((holder) => {
    const held = tools.filter((tool) => tool.holders.includes(holder)).map((tool) => tool.name);
    return [holder, <Chips key={holder} items={held} />] as const;
  });
  async function remove(): Promise<string> {
    await act("connectorRemove", { name, digest: read?.digest });
    go("tools");
    return `${name} is removed.`;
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
            {report.health.login && <Login name={name} status={report.health.login} onReport={setShown} />}
            {versionOf(report) !== versionOf(read ?? report) && (
              <p class="note warn buttons confirm stale" role="status">
                Its definitions or their approval have changed since you opened this.
                <Button onClick={() => setShown(report)}>Show them</Button>
              </p>
            )}
            <Report {...(read ?? report)} />
          </>
        )}
      </Loaded>
      <div class="buttons foot">
        {read?.items.some(isWaiting) && (
          <Action key={read.digest} class="primary" run={approveShown}>
            Approve
          </Action>
        )}
        <Action run={check}>Check now</Action>
        <ConfirmButton
          word="Remove"
          warning="This deletes its settings, its approvals and what it has stored."
          run={remove}
        />
      </div>
    </Panel>
  );
}
