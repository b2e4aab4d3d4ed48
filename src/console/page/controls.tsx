// Controls that change the device, and the notice that reports the outcome.
import { type ComponentChildren as Children, createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import { act } from "./api.ts";
import { Button } from "./components.tsx";
import { useAsyncAction } from "./hooks.ts";

const NOTICE_MS = 7000;

type Message = { text: string; failed?: boolean };

const listeners = new Set<(message: Message) => void>();

function notify(text: string, failed?: boolean): void {
  // An open panel covers the page, so the Notice that was mounted last is the visible one.
  [...listeners].at(-1)?.({ text, failed });
}

/** A failure stays until it is dismissed. */
export function Notice() {
  const [message, setMessage] = useState<Message>();
  useEffect(() => {
    listeners.add(setMessage);
    return () => void listeners.delete(setMessage);
  }, []);
  useEffect(() => {
    const timer = message?.failed ? undefined : setTimeout(setMessage, NOTICE_MS, undefined);
    return () => clearTimeout(timer);
  }, [message]);
  return (
    <div class="notice" role="status">
      {message && (
        <p class={message.failed ? "bad" : ""}>
          {message.text}
          <Button onClick={() => setMessage(undefined)}>Dismiss</Button>
        </p>
      )}
    </div>
  );
}

/** Resolves with what to tell the operator. */
type Work = () => Promise<string | undefined>;

function usePress(work: Work) {
  const { busy, run } = useAsyncAction();
  const tell = (text?: string): unknown => text && notify(text);
  return {
    "aria-disabled": busy,
    // The second half of a double click would land on whatever has moved under the pointer.
    onClick: ({ detail }: MouseEvent) =>
      detail < 2 && run(() => work().then(tell, (error) => notify(messageOf(error), true))),
  };
}

export const Action = ({ run, ...button }: { run: Work; class?: string; title?: string; children: Children }) => (
  <Button {...button} {...usePress(run)} />
);

/** For what cannot be undone with one click. */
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

/** The kill switches that are off. */
export const Off = createContext<readonly string[]>([]);

/** A kill switch, by its full name. */
export function Switch({ target }: { target: string }) {
  const on = !useContext(Off).includes(target);
  const name = target.replace(":", " ");
  const press = usePress(async () => {
    await act("switch", { target, on: !on });
    return `The ${name} is ${on ? "off" : "on"}.`;
  });
  return <Button role="switch" aria-checked={on} aria-label={name} title={on ? "On" : "Off"} {...press} />;
}

export function Stop() {
  const stopped = useContext(Off).includes("all");
  async function toggle(): Promise<string> {
    await act("switch", { target: "all", on: stopped });
    return stopped ? "Calls can run again." : "All running work has ended.";
  }
  return (
    <Action class={stopped ? "primary" : "stop"} run={toggle}>
      {stopped ? "Resume" : "Stop everything"}
    </Action>
  );
}
