// The screens of a console for several devices.
import { useErrorBoundary } from "preact/hooks";
import type { FleetView } from "../../fleet/fleet.ts";
import { act } from "../api.ts";
import { Button, Empty, ErrorNote, Heading, Loaded, Warnings } from "../components.tsx";
import { ConfirmButton, usePress } from "../controls.tsx";
import { number, plural, someOf } from "../format.ts";
import { useLive, useLoaded, useQuery, useRoute } from "../hooks.ts";
import { Frame } from "../layout.tsx";
import { WaitingCard } from "../screens/approvals.tsx";
import { scope } from "../target.ts";
import { Devices } from "./devices.tsx";
import { People } from "./people.tsx";

/** Each card asks its device for the call. */
const CARDS_IN_A_PAGE = 10;

type Switched = Awaited<ReturnType<typeof act<"fleetStop">>>;

/** Only a switch that all have confirmed counts as done. */
function outcomeOf({ devices, missed }: Switched, done: string, command: string): string {
  if (missed.length === 0) return `${done} ${plural(devices, "device")}.`;
  const names = (stale: boolean) =>
    missed.flatMap(({ device, code }) => ((code === "switch_changed") === stale ? device : []));
  const [stale, silent] = [names(true), names(false)];
  const words = [
    `${done} ${number(devices - missed.length)} of ${plural(devices, "device")}.`,
    stale.length > 0 && `Stopped again after you saw it, and left so: ${someOf(stale)}.`,
    silent.length > 0 &&
      `Not confirmed: ${someOf(silent)}. To try again, run: postern --on ${silent.length > 5 ? scope.target : silent.join()} ${command}`,
  ];
  throw new Error(words.filter(Boolean).join(" "));
}

function StopAll() {
  const stop = async () => outcomeOf(await act("fleetStop", {}), "Stopped", "switch off all");
  return (
    <button type="button" class="stop" {...usePress(stop, undefined, true)}>
      Stop all devices
    </button>
  );
}

function Stopped({ devices }: FleetView) {
  const seen = Object.fromEntries(
    devices.flatMap(({ name, state, stopped }) => (state === "connected" && stopped ? [[name, stopped]] : [])),
  );
  const names = Object.keys(seen);
  if (names.length === 0) return null;
  return (
    <div class="note bad buttons confirm stale" role="alert">
      Stopped, so that every call is denied: {someOf(names)}
      <ConfirmButton
        key={JSON.stringify(seen)}
        word="Resume"
        warning={`Calls can run again on ${plural(names.length, "device")}.`}
        run={async () => outcomeOf(await act("fleetResume", { seen }), "Resumed", "switch on all")}
      />
    </div>
  );
}

/** A device's stream is not signed, so all that a card shows comes from the device's signed answer. */
function Call({ device, id, approvals }: FleetView["waiting"][number]) {
  const [broken] = useErrorBoundary();
  const { value, fault } = useLoaded<Parameters<typeof WaitingCard>[0]["waiting"]>(
    [device, id],
    async (signal, last) =>
      last?.approvedBy.length === approvals ? last : act("approvalShow", { id }, signal, device),
    "fleet",
  );
  if (value && !broken) return <WaitingCard waiting={value} isWhole device={device} />;
  if (fault || broken) return <ErrorNote text={`A call waits on ${device}. ${fault ?? "It cannot be shown."}`} />;
  return <p class="card loading quiet">Loading…</p>;
}

function Approvals({ waiting, devices }: FleetView) {
  const [query, setQuery] = useQuery();
  const shown = Number(query.calls) || CARDS_IN_A_PAGE;
  const unwatched = devices.flatMap(({ name, state }) => (state === "connected" ? [] : name));
  return (
    <>
      <Heading
        title="Approvals"
        about="Calls that wait on any of the devices, oldest first. While this page is open, callers wait for it too."
      />
      <Warnings
        of={unwatched.length > 0 ? [`Not connected, so calls may wait there unseen: ${someOf(unwatched)}`] : []}
      />
      {waiting.slice(0, shown).map((call) => (
        <Call key={`${call.device} ${call.id}`} {...call} />
      ))}
      {waiting.length === 0 && (
        <Empty title={unwatched.length > 0 ? "No call is waiting on the connected devices" : "Nothing is waiting"}>
          A call waits here when its risk is above what its caller's mode allows.
        </Empty>
      )}
      <div class="buttons">
        {waiting.length > shown && (
          <Button onClick={() => setQuery({ calls: `${shown + CARDS_IN_A_PAGE}` })}>
            Show more of {number(waiting.length)}
          </Button>
        )}
      </div>
    </>
  );
}

const SCREENS = Object.entries({ devices: Devices, approvals: Approvals, people: People });

export function FleetLayout({ connected, onClosed }: { connected: boolean; onClosed(): void }) {
  const [wanted] = useRoute();
  const [screen, Screen] = SCREENS.find(([name]) => name === wanted) ?? ["devices", Devices];
  const live = useLive("fleetView", {}, "fleet");
  const { fleet, waiting = [], faults = [] } = live.value ?? {};
  const lost = `The console does not answer, so this may be out of date. Get a new link with: postern --on ${scope.target} console`;
  return (
    <Frame
      name={[fleet?.name, scope.target].filter(Boolean).join(" ")}
      screens={SCREENS.map(([name]) => name)}
      screen={screen}
      waiting={waiting.length}
      lost={connected && !live.fault ? undefined : lost}
      faults={faults}
      stop={<StopAll />}
      onClosed={onClosed}
    >
      <Loaded live={live}>
        {(view) => (
          <>
            <Stopped {...view} />
            <Screen {...view} />
          </>
        )}
      </Loaded>
    </Frame>
  );
}
