import type { ComponentChildren as Children } from "preact";
import { useContext, useLayoutEffect, useRef } from "preact/hooks";
import { oneLine } from "../../lib/text.ts";
import { Button, ErrorNote, Lost } from "./components.tsx";
import { Notice, Stop } from "./controls.tsx";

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
        <Button aria-label="Close" onClick={onClose}>
          ←
        </Button>
        <h2>{oneLine(title)}</h2>
        <Stop />
      </div>
      <div class="stack">
        <ErrorNote text={useContext(Lost)} />
        {children}
      </div>
      <Notice />
    </dialog>
  );
}
