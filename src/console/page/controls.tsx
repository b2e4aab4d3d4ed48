// Controls that change the device, and the notice that reports the outcome.
import type { ComponentChildren as Children } from "preact";
import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import { act } from "./api.ts";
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
          <button type="button" onClick={() => setMessage(undefined)}>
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
  const { busy, run } = useAsyncAction();
  const tell = (text?: string): unknown => text && notify(text);
  return {
    "aria-disabled": busy,
    // The second half of a double click would land on whatever has moved under the pointer.
    onClick: ({ detail }: MouseEvent) =>
      detail < 2 && run(() => work().then(tell, (error) => notify(messageOf(error), true))),
  };
}

export const Action = (props: { run: Work; kind?: string; label?: string; title?: string; children: Children }) => (
  <button type="button" class={props.kind} aria-label={props.label} title={props.title} {...usePress(props.run)}>
    {props.children}
  </button>
);

/** For what cannot be undone with one click. */
export function ConfirmButton({ word, warning, run }: { word: string; warning: string; run: Work }) {
  const [asking, setAsking] = useState(false);
  return (
    <>
      <button type="button" aria-expanded={asking} onClick={() => setAsking(!asking)}>
        {word}
      </button>
      {asking && (
        <p class="note warn confirm">
          {warning}
          <Action kind="danger" run={() => run().finally(() => setAsking(false))}>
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
    run={async () => {
      await act("switch", { target: "all", on: !!stopped });
      return stopped ? "Calls can run again." : "All running work has ended.";
    }}
  >
    {stopped ? "Resume" : "Stop everything"}
  </Action>
);
