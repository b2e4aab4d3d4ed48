// What stands around every screen.
import { useEffect, useRef } from "preact/hooks";
import { act } from "./api.ts";
import { Action, Notice, Stop } from "./controls.tsx";
import { useLive, useRoute } from "./hooks.ts";
import { Off } from "./panel.tsx";
import { Fault } from "./parts.tsx";
import { Activity } from "./screens/activity.tsx";
import { Approvals } from "./screens/approvals.tsx";
import { Peers } from "./screens/peers.tsx";
import { Tools } from "./screens/tools.tsx";
import { Work } from "./screens/work.tsx";
import { capital } from "./words.ts";

const SCREENS = Object.entries({ activity: Activity, approvals: Approvals, tools: Tools, peers: Peers, work: Work });

const LOST =
  "The device does not answer, so this may be out of date. Check the tunnel, or get a new link with: postern console";

export function Shell({ connected, onShut }: { connected: boolean; onShut(): void }) {
  const [wanted, ...route] = useRoute();
  const [screen, Screen] = SCREENS.find(([name]) => name === wanted) ?? ["activity", Activity];
  const { name = "", waiting = 0, off = [], faults = [], service } = useLive("status", {}).value ?? {};
  const stopped = off.includes("all");
  const shown = useRef(screen);
  useEffect(() => {
    document.title = `${waiting > 0 ? `(${waiting}) ` : ""}${capital(screen)} · ${name || "postern"}`;
    if (shown.current !== screen) document.querySelector("h1")?.focus();
    shown.current = screen;
  }, [screen, waiting, name]);
  // The port may be gone before its answer has left.
  const shut = () => act("consoleClose", {}).then(onShut, onShut) as Promise<undefined>;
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
                {capital(one)} {one === "approvals" && waiting > 0 && <span class="count">{waiting}</span>}
              </a>
            ))}
          </nav>
          <Stop stopped={stopped} />
        </div>
      </header>
      <main class="stack">
        <Fault text={stopped ? "Everything is stopped. Every call is denied until you resume." : undefined} />
        {(connected ? faults : [LOST]).map((fault) => (
          <Fault key={fault} text={fault} />
        ))}
        <Screen route={route} />
      </main>
      <footer>
        <small>postern {service?.version}</small>
        <Action does={shut}>Shut the console</Action>
      </footer>
      <Notice />
    </Off.Provider>
  );
}
