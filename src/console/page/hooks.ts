import { useEffect, useState } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import type { PageAction, PageInput, PageOutput } from "../allowed.ts";
import type { Topic } from "../changes.ts";
import { act, announce, changes, SILENCE_MS, UNREACHABLE } from "./api.ts";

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
        const late = setTimeout(
          () => value === undefined || signal.aborted || setLive({ of, value, fault: UNREACHABLE }),
          SILENCE_MS,
        );
        try {
          value = await load(signal, value);
        } catch (error) {
          fault = messageOf(error);
        }
        clearTimeout(late);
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

export const useLive = <Name extends PageAction>(
  name: Name,
  input: PageInput<Name>,
  topic?: Topic,
): Live<PageOutput<Name>> => useLoaded([name, input], (signal) => act(name, input, signal), topic);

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

const queryNow = (): string => /\?.*/.exec(location.hash)?.[0] ?? "";

function useFragment(): string {
  const [fragment, setFragment] = useState(location.hash);
  useEffect(() => {
    const update = (): void => setFragment(location.hash);
    addEventListener("hashchange", update);
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return fragment;
}

/** The segments of a URL fragment such as `#/work/ID`. */
export const useRoute = (): string[] => useFragment().replace(/\?.*/, "").split("/").slice(1);

type Query = Record<string, string | undefined>;

/** A screen's filters. They are in the fragment, as in `#/activity?caller=ci`, so a reload or a link keeps them. */
export function useQuery(): [Query, (change: Query) => void] {
  useFragment();
  const current = (): Query => Object.fromEntries(new URLSearchParams(queryNow()));
  function change(changed: Query): void {
    const set = Object.entries({ ...current(), ...changed }).flatMap(([name, value]) => (value ? [[name, value]] : []));
    location.hash = `${location.hash.replace(/\?.*/, "") || "/"}${set.length > 0 ? "?" : ""}${new URLSearchParams(set)}`;
  }
  return [current(), change];
}

/** An address on the present screen, with its filters. */
export const hrefOf = (...route: string[]): string => `#/${route.join("/")}${queryNow()}`;

export function go(...route: string[]): void {
  location.hash = hrefOf(...route);
}
