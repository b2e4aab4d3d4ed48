import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import type { InputOf, OutputOf } from "../../operator/actions.ts";
import type { Allowed } from "../allowed.ts";
import type { Topic } from "../changes.ts";
import { act, announce, changes } from "./api.ts";

export interface Live<T> {
  value?: T;
  fault?: string;
}

/**
 * Loads now, and again after each change to the topic, one request at a time. `load` is given its last result.
 * A new `key` starts afresh.
 */
export function useLoaded<T>(
  key: unknown,
  load: (signal: AbortSignal, last?: T) => Promise<T>,
  topic: Topic = "journal",
): Live<T> {
  const of = JSON.stringify(key);
  const [live, setLive] = useState<Live<T> & { of?: string }>({});
  useEffect(() => {
    const unmounted = new AbortController();
    const { signal } = unmounted;
    let [busy, due, value]: [boolean, boolean, T?] = [false, false];
    async function refresh(): Promise<void> {
      due = true;
      if (busy) return;
      for (busy = true; due && !signal.aborted; ) {
        due = false;
        let fault: string | undefined;
        try {
          value = await load(signal, value);
        } catch (error) {
          fault = messageOf(error);
        }
        if (!signal.aborted) setLive({ of, value, fault });
      }
      busy = false;
    }
    for (const name of [topic, "beat"]) changes.addEventListener(name, refresh, { signal });
    void refresh();
    return () => unmounted.abort();
  }, [of]);
  return live.of === of ? live : {};
}

export const useLive = <Name extends Allowed>(name: Name, input: InputOf<Name>, topic?: Topic): Live<OutputOf<Name>> =>
  useLoaded([name, input], (signal) => act(name, input, signal), topic);

/** Runs one action at a time for a control or a form, and keeps its error. */
export function useAsyncAction(): { busy: boolean; fault?: string; run(work: () => Promise<unknown>): Promise<void> } {
  const [state, setState] = useState<{ busy: boolean; fault?: string }>({ busy: false });
  return {
    ...state,
    async run(work) {
      if (state.busy) return;
      setState({ busy: true });
      const fault = await work().then(() => undefined, messageOf);
      setState({ busy: false, fault });
      announce("beat");
    },
  };
}

const routeNow = (): string[] => location.hash.split("/").slice(1);

/** The segments of a URL fragment such as `#/work/ID`. */
export function useRoute(): string[] {
  const [route, setRoute] = useState(routeNow);
  useEffect(() => addEventListener("hashchange", () => setRoute(routeNow())), []);
  return route;
}

export function go(...route: string[]): void {
  location.hash = `/${route.join("/")}`;
}
