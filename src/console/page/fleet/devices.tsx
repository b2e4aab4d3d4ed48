import type { FleetView } from "../../fleet/fleet.ts";
import { act } from "../api.ts";
import { Badge, Button, Chips, Empty, Heading, Rows, Warnings } from "../components.tsx";
import { Action } from "../controls.tsx";
import { Field } from "../fields.tsx";
import { formatTime, number, plural, someOf } from "../format.ts";
import { useQuery } from "../hooks.ts";
import { deviceHref, scope } from "../target.ts";

const ROWS_IN_A_PAGE = 50;
const MAX_VERSIONS_SHOWN = 5;

type Device = FleetView["devices"][number];

const GROUPS: Record<string, [string, (device: Device) => boolean]> = {
  connected: ["Connected", ({ state }) => state === "connected"],
  away: ["Not connected", ({ state }) => state !== "connected"],
  behind: ["Behind the log", ({ log }) => log === "behind"],
  faults: ["With a fault", ({ faults, failure }) => faults.length > 0 || !!failure],
};

function Contact({ state, lastContact }: Pick<Device, "state" | "lastContact">) {
  if (state === "connected") return <Badge tone="good">Connected</Badge>;
  if (state === "connecting") return <Badge>Connecting</Badge>;
  return (
    <>
      <Badge tone="bad">{state === "offline" ? "Offline" : "Refuses"}</Badge>{" "}
      {state === "offline" && lastContact && <small>last {formatTime(lastContact)}</small>}
    </>
  );
}

function Log({ log, seq }: { log: Device["log"]; seq?: number }) {
  if (log !== "behind") return <i>{log && { checking: "Checking the log", newest: "Newest log" }[log]}</i>;
  return <Badge tone="warn">{seq === undefined ? "Log unconfirmed" : `Behind, at entry ${seq}`}</Badge>;
}

function Row(device: Device) {
  const { name, tags, state, version, upgrade, stopped, waiting, faults, failure } = device;
  const isLive = state === "connected";
  return (
    <li class="device">
      <div class="chips">
        <a href={deviceHref(name)}>{name}</a> <Chips items={tags} />
        {isLive && stopped && <Badge tone="bad">Stopped</Badge>}
        {waiting > 0 && <Badge tone="warn">{waiting} waiting</Badge>}
      </div>
      <span>
        <Contact {...device} />
      </span>
      <span>
        {version ?? <i>Version unknown</i>} {upgrade && <Badge tone="warn">Upgrading</Badge>}
      </span>
      <span>
        <Log {...device} />
      </span>
      <Warnings of={failure ? [...faults, `Its last upgrade was given up. ${failure}`] : faults} />
    </li>
  );
}

/** From what the devices report, so it shows an upgrade whoever started it. */
function Upgrade({ devices }: FleetView) {
  const named = (test: (device: Device) => unknown): string[] => devices.filter(test).map(({ name }) => name);
  const versions = [...new Set(devices.flatMap(({ version, upgrade }) => [version ?? [], upgrade?.to ?? []].flat()))];
  const steps = Object.entries({
    Restarting: named(({ upgrade, state }) => upgrade && (!upgrade.onTrial || state !== "connected")),
    "On trial": named(({ upgrade, state }) => upgrade?.onTrial && state === "connected"),
    "Gave its last upgrade up": named(({ failure }) => failure),
  }).filter(([, names]) => names.length > 0);
  if (versions.length < 2 && steps.length === 0) return null;
  versions.sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
  return (
    <section class="card stack close" aria-label="Upgrade">
      <h2>{devices.some(({ upgrade }) => upgrade) ? "An upgrade is under way" : "Versions"}</h2>
      {versions.slice(0, MAX_VERSIONS_SHOWN).map((one) => {
        const kept = named(({ version, upgrade }) => version === one && !upgrade?.onTrial).length;
        return (
          <p key={one} class="top">
            <progress value={kept} max={devices.length} aria-label={`Devices that run ${one}`} />
            {number(kept)} of {number(devices.length)} run {one}
          </p>
        );
      })}
      {steps.map(([step, names]) => (
        <p key={step}>
          <i>{step}:</i> {someOf(names)}
        </p>
      ))}
      <small>To start one, or to go on with one that has halted: postern fleet upgrade FILE --to {scope.target}</small>
    </section>
  );
}

export function Devices(view: FleetView) {
  const { devices, fleet } = view;
  const [{ name: typed = "", tag, group = "", page }, setQuery] = useQuery();
  const found = devices.filter(
    (one) => one.name.includes(typed.trim()) && (!tag || one.tags.includes(tag)) && (GROUPS[group]?.[1](one) ?? true),
  );
  const pages = Math.ceil(found.length / ROWS_IN_A_PAGE);
  const at = Math.max(0, Math.min(Math.floor(Number(page)) || 0, pages - 1));
  const tags = [...new Set([...devices.flatMap(({ tags }) => tags), ...(tag ? [tag] : [])])].sort();
  const groups = Object.entries(GROUPS).map(
    ([key, [words, test]]) => [key, `${words} (${number(devices.filter(test).length)})`] as const,
  );
  const filter = (name: string) => ({ name, onChange: (value: string) => setQuery({ [name]: value, page: "" }) });
  const connected = `${number(devices.filter(({ state }) => state === "connected").length)} of ${number(devices.length)} connected.`;
  const current = devices.filter(({ log }) => log === "newest").length;
  return (
    <>
      <Heading
        title="Devices"
        about={
          fleet
            ? `${connected} ${number(current)} confirmed at entry ${fleet.seq}, the newest of the fleet's log.`
            : connected
        }
      >
        {fleet && (
          <Action class="button" run={() => act("fleetCheck", {}).then(() => "Asking each device again.")}>
            Check now
          </Action>
        )}
      </Heading>
      <Upgrade {...view} />
      <div class="filters">
        <Field {...filter("name")} label="Name" value={typed} />
        <Field {...filter("tag")} label="Tag" value={tag} options={[["", "All"], ...tags]} />
        <Field {...filter("group")} label="State" value={group} options={[["", "All"], ...groups]} />
      </div>
      {found.length === 0 ? (
        <Empty title="Nothing matches">None of {plural(devices.length, "device")} fits these filters.</Empty>
      ) : (
        <ul class="card rows" aria-label="Devices">
          {found.slice(at * ROWS_IN_A_PAGE, (at + 1) * ROWS_IN_A_PAGE).map((device) => (
            <Row key={device.name} {...device} />
          ))}
        </ul>
      )}
      {pages > 1 && (
        <div class="top">
          {at > 0 && <Button onClick={() => setQuery({ page: `${at - 1}` })}>Previous</Button>}
          {at < pages - 1 && <Button onClick={() => setQuery({ page: `${at + 1}` })}>Next</Button>}
          <small>
            Page {at + 1} of {pages}
          </small>
        </div>
      )}
      <Rows title="Hubs">
        {(fleet?.hubs ?? []).map(({ name, online, contact, version, faults, current, seq }) => (
          <li key={name} class="device">
            <b>{name}</b>
            <span>
              <Contact state={online ? "connected" : "offline"} lastContact={contact} />
            </span>
            <span>{version}</span>
            <span>
              <Log log={current ? "newest" : "behind"} seq={seq} />
            </span>
            <Warnings of={faults} />
          </li>
        ))}
      </Rows>
    </>
  );
}
