import { type ComponentChildren as Children, createContext } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { oneLine } from "../../lib/text.ts";
import { Notice, Stop } from "./controls.tsx";

/** The kill switches that are off. */
export const Off = createContext<readonly string[]>([]);

/** A modal panel at the side. It covers the page's Stop button, so it has its own. */
export function Panel({ title, onClose, children }: { title: string; onClose(): void; children: Children }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => void setTimeout(() => opener?.focus());
  }, []);
  return (
    <dialog ref={dialog} aria-label={oneLine(title)} onClose={onClose}>
      <div class="top">
        <button type="button" aria-label="Close" onClick={onClose}>
          ←
        </button>
        <h2>{oneLine(title)}</h2>
        <Stop stopped={useContext(Off).includes("all")} />
      </div>
      <div class="stack">{children}</div>
      <Notice />
    </dialog>
  );
}
