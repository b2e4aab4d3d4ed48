// A click that was meant for one thing must not land on another that has just taken its place.
import { useLayoutEffect, useRef, useState } from "preact/hooks";

const SETTLE_MS = 1000;

/** One for each control. `byUser` says that any move was the user's own scrolling or resizing. */
const checks = new Set<(byUser: boolean) => void>();

function checkAll(byUser: boolean): void {
  for (const check of checks) check(byUser);
}

new MutationObserver(() => checkAll(false)).observe(document, { subtree: true, childList: true, characterData: true });
for (const name of ["scroll", "resize", "toggle"]) addEventListener(name, () => checkAll(true), true);

/**
 * A control is unsettled for a moment after it appears or moves, or after its `meaning` changes. For one that is
 * `urgent`, only the meaning counts.
 */
export function useSettled(meaning: unknown, urgent?: boolean) {
  const ref = useRef<HTMLButtonElement>(null);
  const state = useRef({ meaning, place: "", timer: undefined as ReturnType<typeof setTimeout> | undefined }).current;
  const [, redraw] = useState({});
  function unsettle(): void {
    clearTimeout(state.timer);
    state.timer = setTimeout(() => {
      state.timer = undefined;
      redraw({});
    }, SETTLE_MS);
    redraw({});
  }
  useLayoutEffect(() => {
    if (state.meaning !== meaning) unsettle();
    state.meaning = meaning;
  }, [meaning]);
  useLayoutEffect(() => {
    if (urgent) return;
    function check(byUser: boolean): void {
      const { x = 0, y = 0 } = ref.current?.getBoundingClientRect() ?? {};
      const place = [x, y].map(Math.round).join();
      if (place !== state.place && !byUser) unsettle();
      state.place = place;
    }
    check(false);
    checks.add(check);
    return () => void checks.delete(check);
  }, []);
  return { ref, isSettled: () => state.timer === undefined };
}
