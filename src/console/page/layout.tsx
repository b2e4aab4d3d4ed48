// The header and footer around every screen.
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

const SCREENS = Object.entries({ activity: Activity, approvals: Approvals, tools: Tools, peers: Peers, work: Work });

const DISCONNECTED =
  "The device does not answer, so this may be out of date. Check the tunnel, or get a new link with: postern console";

export function Layout({ connected, onClosed }: { connected: boolean; onClosed(): void }) {
  const [wanted, ...route] = useRoute();
  const [screen, Screen] = SCREENS.find(([name]) => name === wanted) ?? ["activity", Activity];
  const status = useLive("status", {});
  const { name = "", waiting: calls = 0, reports = [], off = [], faults = [], service } = status.value ?? {};
  const waiting = calls + reports.filter(({ kind }) => kind === "escalation").length;
  const lost = connected && !status.fault ? undefined : DISCONNECTED;
  const stopped = off.includes("all");
  const shown = useRef(screen);
  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${capitalize(screen)} · ${name || "postern"}`;
    if (shown.current !== screen) document.querySelector("h1")?.focus();
    shown.current = screen;
  }, [screen, waiting, name]);
  const shut = () => act("consoleClose", {}).then(onClosed) as Promise<undefined>;
  return (
    <Off.Provider value={off}>
      <header>
        <div class="bar">
          <span class="brand">
            <img src="/icon.svg" alt="" width="24" height="24" />
            <b>postern</b> <span class="quiet clipped">{name}</span>
          </span>
          <nav aria-label="Screens">
            {SCREENS.map(([one]) => (
              <a key={one} href={`#/${one}`} aria-current={one === screen ? "page" : undefined}>
                {capitalize(one)} {one === "approvals" && waiting > 0 && <span class="count">{waiting}</span>}
              </a>
            ))}
          </nav>
          <Stop />
        </div>
      </header>
      <main class="stack">
        <ErrorNote text={stopped ? "Everything is stopped. Every call is denied until you resume." : undefined} />
        {(lost ? [lost] : faults).map((fault) => (
          <ErrorNote key={fault} text={fault} />
        ))}
        <Lost.Provider value={lost}>
          <Screen route={route} />
        </Lost.Provider>
      </main>
      <footer>
        <small>postern {service?.version}</small>
        <Action run={shut}>Shut the console</Action>
      </footer>
      <Notice />
    </Off.Provider>
  );
}
