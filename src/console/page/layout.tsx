// The header and footer around every screen, and the screens of one device.
import type { ComponentChildren as Children } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { act } from "./api.ts";
import { ErrorNote, Lost } from "./components.tsx";
import { Action, Notice, Off, Stop } from "./controls.tsx";
import { capitalize } from "./format.ts";
import { useLive, useRoute } from "./hooks.ts";
import { Activity } from "./screens/activity.tsx";
import { Approvals } from "./screens/approvals.tsx";
import { Peers } from "./screens/peers.tsx";
import { Tools } from "./screens/tools.tsx";
import { Work } from "./screens/work.tsx";
import { openCommand, openedDevice, scope } from "./target.ts";

interface FrameProps {
  name: string;
  screens: string[];
  screen: string;
  waiting: number;
  /** What to say while the page has lost its source. It replaces the `faults`. */
  lost?: string;
  faults: string[];
  stop: Children;
  version?: string;
  onClosed(): void;
  children: Children;
}

export function Frame({ name, screens, screen, waiting, lost, faults, stop, version, onClosed, children }: FrameProps) {
  const shown = useRef(screen);
  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${capitalize(screen)} · ${name || "postern"}`;
    if (shown.current !== screen) document.querySelector("h1")?.focus();
    shown.current = screen;
  }, [screen, waiting, name]);
  const shut = () => act("consoleClose", {}).then(onClosed) as Promise<undefined>;
  return (
    <>
      <header>
        <div class="bar">
          <span class="brand">
            <img src="/icon.svg" alt="" width="24" height="24" />
            {scope.isFleet && openedDevice ? <a href="/#/devices">All devices</a> : <b>postern</b>}{" "}
            <span class="quiet clipped">{name}</span>
          </span>
          <nav aria-label="Screens">
            {screens.map((one) => (
              <a key={one} href={`#/${one}`} aria-current={one === screen ? "page" : undefined}>
                {capitalize(one)} {one === "approvals" && waiting > 0 && <span class="count">{waiting}</span>}
              </a>
            ))}
          </nav>
          {stop}
        </div>
      </header>
      <main class="stack">
        {(lost ? [lost] : faults).map((fault) => (
          <ErrorNote key={fault} text={fault} />
        ))}
        <Lost.Provider value={lost}>{children}</Lost.Provider>
      </main>
      <footer>
        <small>postern {version}</small>
        <Action run={shut}>Shut the console</Action>
      </footer>
      <Notice />
    </>
  );
}

const SCREENS = Object.entries({ activity: Activity, approvals: Approvals, tools: Tools, peers: Peers, work: Work });

export function Layout({ connected, onClosed }: { connected: boolean; onClosed(): void }) {
  const [wanted, ...route] = useRoute();
  const [screen, Screen] = SCREENS.find(([name]) => name === wanted) ?? ["activity", Activity];
  const status = useLive("status", {});
  const off = useLive("switchVersions", {}).value ?? {};
  const { name = "", waiting = 0, reports = [], faults = [], service } = status.value ?? {};
  const next = connected && scope.target ? status.fault : `Check the tunnel, or get a new link with: ${openCommand()}`;
  return (
    <Off.Provider value={off}>
      <Frame
        name={openedDevice ?? scope.target ?? name}
        screens={SCREENS.map(([name]) => name)}
        screen={screen}
        waiting={waiting + reports.filter(({ kind }) => kind === "escalation").length}
        lost={
          connected && !status.fault ? undefined : `The device does not answer, so this may be out of date. ${next}`
        }
        faults={faults}
        stop={<Stop />}
        version={service?.version}
        onClosed={onClosed}
      >
        <ErrorNote text={off.all && "Everything is stopped. Every call is denied until you resume."} />
        <Screen route={route} />
      </Frame>
    </Off.Provider>
  );
}
