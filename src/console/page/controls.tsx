// Controls that change the device, and the notice that reports the outcome.
import { type ComponentChildren as Children, createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import { act } from "./api.ts";
import { Button } from "./components.tsx";
import { useAsyncAction } from "./hooks.ts";
import { currentNotice, notices, notify } from "./notices.ts";
import { useSettled } from "./settled.ts";

// "Cancelled." would be misread on whatever a link opens next.
addEventListener("click", ({ target }) => (target as Element).closest("a") && !currentNotice()?.failed && notify());

export function Notice() {
  const [message, setMessage] = useState(currentNotice);
  useEffect(() => {
    const update = (): void => setMessage(currentNotice());
    notices.addEventListener("change", update);
    update();
    return () => notices.removeEventListener("change", update);
  }, []);
  return (
    <div class="notice" role="status">
      {message && (
        <p class={message.failed ? "bad" : ""}>
          {message.text}
          <Button onClick={() => notify()}>Dismiss</Button>
        </p>
      )}
    </div>
  );
}

/** Resolves with what to tell the operator. */
type Work = () => Promise<string | undefined>;

export function usePress(work: Work, meaning?: unknown, urgent?: boolean) {
  const { busy, run } = useAsyncAction();
  const { ref, isSettled } = useSettled(meaning, urgent);
  const tell = (text?: string): unknown => text && notify(text);
  return {
    ref,
    "aria-disabled": busy || !isSettled(),
    // The second half of a double click would land on whatever has moved under the pointer.
    onClick: ({ detail }: MouseEvent) =>
      detail < 2 && isSettled() && run(() => work().then(tell, (error) => notify(messageOf(error), true))),
  };
}

export const Action = ({ run, ...button }: { run: Work; class?: string; title?: string; children: Children }) => (
  <button type="button" {...button} {...usePress(run)} />
);

/** For what cannot be undone with one click. Give it the version that it acts on as its `key`, and it asks anew when that moves. */
export function ConfirmButton({ word, warning, run }: { word: string; warning: string; run: Work }) {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <Button aria-expanded={asking} onClick={() => setAsking(!asking)}>
        {word}
      </Button>
      {asking && (
        <p class="note warn buttons confirm">
          {warning}
          <Action class="danger" run={() => run().finally(() => setAsking(false))}>
            Yes, {word.toLowerCase()}
          </Action>
        </p>
      )}
    </>
  );
}

/** The kill switches that are off, each with its version. */
export const Off = createContext<Record<string, string | undefined>>({});

/** A kill switch, by its full name. */
export function Switch({ target }: { target: string }) {
  const seen = useContext(Off)[target];
  const on = !seen;
  const name = target.replace(":", " ");
  const press = usePress(async () => {
    await act("switch", { target, on: !on, seen });
    return `The ${name} is ${on ? "off" : "on"}.`;
  }, seen);
  return (
    <button type="button" role="switch" aria-checked={on} aria-label={name} title={on ? "On" : "Off"} {...press} />
  );
}

export function Stop() {
  const stopped = useContext(Off).all;
  async function toggle(): Promise<string> {
    await act("switch", { target: "all", on: !!stopped, seen: stopped });
    return stopped ? "Calls can run again." : "All running work has ended.";
  }
  return (
    <button type="button" class={stopped ? "primary" : "stop"} {...usePress(toggle, stopped, true)}>
      {stopped ? "Resume" : "Stop everything"}
    </button>
  );
}
