// Controls that change the device, and the line that says what came of it.
import type { ComponentChildren as Children } from "preact";
import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import { act } from "./api.ts";
import { useDoing } from "./hooks.ts";

const SAID_MS = 7000;

type Said = { text: string; failed?: boolean };

const listeners = new Set<(said: Said) => void>();

function say(text: string, failed?: boolean): void {
  // An open panel covers the page, so the latest line is the one in sight.
  [...listeners].at(-1)?.({ text, failed });
}

/** A failure stays until it is dismissed. */
export function Notice() {
  const [said, setSaid] = useState<Said>();
  useEffect(() => {
    listeners.add(setSaid);
    return () => void listeners.delete(setSaid);
  }, []);
  useEffect(() => {
    const timer = said?.failed ? undefined : setTimeout(setSaid, SAID_MS, undefined);
    return () => clearTimeout(timer);
  }, [said]);
  return (
    <div class="notice" role="status">
      {said && (
        <p class={said.failed ? "bad" : ""}>
          {said.text}
          <button type="button" onClick={() => setSaid(undefined)}>
            Dismiss
          </button>
        </p>
      )}
    </div>
  );
}

/** Resolves with what to tell the operator. */
type Work = () => Promise<string | undefined>;

function usePress(work: Work) {
  const { busy, run } = useDoing();
  const tell = (text?: string): unknown => text && say(text);
  return {
    "aria-disabled": busy,
    // The second half of a double click would land on whatever has moved under the pointer.
    onClick: ({ detail }: MouseEvent) =>
      detail < 2 && run(() => work().then(tell, (error) => say(messageOf(error), true))),
  };
}

export const Action = (props: { does: Work; kind?: string; label?: string; title?: string; children: Children }) => (
  <button type="button" class={props.kind} aria-label={props.label} title={props.title} {...usePress(props.does)}>
    {props.children}
  </button>
);

/** For what cannot be undone with one click. */
export function Confirmed({ word, warning, does }: { word: string; warning: string; does: Work }) {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button type="button" aria-expanded={asking} onClick={() => setAsking(!asking)}>
        {word}
      </button>
      {asking && (
        <p class="note warn confirm">
          {warning}
          <Action kind="danger" does={() => does().finally(() => setAsking(false))}>
            Yes, {word.toLowerCase()}
          </Action>
        </p>
      )}
    </>
  );
}

/** A kill switch, by its full name. */
export function Switch({ target, off }: { target: string; off: readonly string[] }) {
  const on = !off.includes(target);
  const name = target.replace(":", " ");
  const press = usePress(async () => {
    await act("switch", { target, on: !on });
    return `The ${name} is ${on ? "off" : "on"}.`;
  });
  return (
    <button type="button" role="switch" aria-checked={on} aria-label={name} title={on ? "On" : "Off"} {...press} />
  );
}

export const Stop = ({ stopped }: { stopped?: boolean }) => (
  <Action
    kind={stopped ? "primary" : "stop"}
    does={async () => {
      await act("switch", { target: "all", on: !!stopped });
      return stopped ? "Calls can run again." : "All running work has ended.";
    }}
  >
    {stopped ? "Resume" : "Stop everything"}
  </Action>
);
