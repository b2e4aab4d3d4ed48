// The page's requests to the device.
import { visible } from "../../lib/text.ts";
import type { PageAction, PageInput, PageOutput } from "../allowed.ts";
import type { Topic } from "../changes.ts";
import { unconfirmed } from "./fallbacks.ts";
import { currentNotice, notify } from "./notices.ts";
import { openedDevice, scope } from "./target.ts";

const RETRY_MS = 2000;
const MAX_READS = 4;
const MAX_READS_OF_A_DEVICE = 2;
const CONFIRM_MS = 4000;
/** The device sends a beat every 2 s. */
export const SILENCE_MS = 8000;
export const UNREACHABLE = "The device does not answer. Check the service and the tunnel.";

/** The device has no session for this page, and will not have one again. */
class SignedOut extends Error {}

/** A request got no answer, so it may or may not have been carried out. */
class Unanswered extends Error {}

const unanswered = (): Promise<never> => Promise.reject(new Unanswered(UNREACHABLE));

let signOut: (error: SignedOut) => void;
/** Resolves once any request finds the session gone. */
export const signedOut = new Promise<SignedOut>((resolve) => {
  signOut = resolve;
});

/** The session is kept in `sessionStorage`, which belongs to one tab and, unlike a cookie, to one port. */
async function request(route: string, init: RequestInit, secret = sessionStorage.getItem("session")) {
  const headers = { authorization: `Bearer ${secret}` };
  const response = await fetch(route, { ...init, headers }).catch(unanswered);
  if (response.ok) return response;
  const { detail } = await response.json().catch(unanswered);
  if (response.status !== 401) throw new (response.status === 502 ? Unanswered : Error)(visible(detail));
  signOut(new SignedOut(detail));
  throw await signedOut;
}

/** Trades the link's secret, if the address has one, for a session, and learns the scope. A screen's address starts with `#/`. */
export async function signIn(): Promise<void> {
  const secret = /^#([\w-]+)$/.exec(location.hash)?.[1];
  if (secret) {
    history.replaceState(null, "", "/");
    sessionStorage.setItem("session", await (await request("/session", { method: "POST" }, secret)).json());
  }
  Object.assign(scope, await (await request("/target", {})).json());
}

/** Runs `work` once one of `count` locks, which all tabs share, is free. */
function inLane<T>(name: string, count: number, work: () => Promise<T>): Promise<T> {
  const begun = new AbortController();
  return new Promise((resolve, reject) => {
    function begin(): unknown {
      if (begun.signal.aborted) return undefined;
      begun.abort();
      return work().then(resolve, reject);
    }
    for (let lane = 0; lane < count; lane++)
      navigator.locks.request(`${name} ${lane}`, { signal: begun.signal }, begin).catch(() => {});
  });
}

/**
 * A browser gives one address six connections. Reads share four, so that a device that hangs cannot take the ones for
 * the stream and for a change. One device among several gets only some of those, so that it cannot hide the others.
 */
function asRead<T>(device: string | undefined, read: () => Promise<T>): Promise<T> {
  const shared = (): Promise<T> => inLane("read", MAX_READS, read);
  if (!scope.isFleet) return shared();
  // The fleet's own view asks no device.
  return device ? inLane(`device ${device}`, MAX_READS_OF_A_DEVICE, shared) : read();
}

/**
 * Invisible characters in the answer's strings are escaped here, so that no screen can forget to. A change whose
 * answer is late is reported as not confirmed, until that comes. Only the page's own reloads have a `signal`.
 * `on` is the device, in a console for several.
 */
export async function act<Name extends PageAction>(
  name: Name,
  input: PageInput<Name>,
  signal?: AbortSignal,
  on = openedDevice,
): Promise<PageOutput<Name>> {
  const doubt = unconfirmed(name, input, on);
  const route = `/do/${name}${on ? `?${new URLSearchParams({ on })}` : ""}`;
  const late = doubt ? setTimeout(notify, CONFIRM_MS, doubt, true) : undefined;
  try {
    const init = { method: "POST", body: JSON.stringify(input), signal };
    const send = async (): Promise<string> => (await request(route, init)).text().catch(unanswered);
    const text = await (signal ? asRead(on, send) : send());
    return JSON.parse(text, (_, value) => (typeof value === "string" ? visible(value) : value));
  } catch (error) {
    throw doubt && error instanceof Unanswered ? new Error(doubt) : error;
  } finally {
    clearTimeout(late);
    if (doubt && currentNotice()?.text === doubt) notify();
  }
}

/** Emits an event, named after the topic, for each change. */
export const changes = new EventTarget();

export const announce = (topic: Topic): void => void changes.dispatchEvent(new Event(topic));

type News = Topic | "lost";

/** Reads the device's stream of changes, and reconnects, until the session ends. */
async function readChanges(tell: (news: News) => void): Promise<void> {
  for (; ; await new Promise((resolve) => setTimeout(resolve, RETRY_MS))) {
    const silent = new AbortController();
    const watch = () => setTimeout(() => silent.abort(), SILENCE_MS);
    let timer = watch();
    try {
      const { body } = await request("/changes", { signal: silent.signal });
      const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
      for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
        clearTimeout(timer);
        timer = watch();
        for (const topic of new Set(read.value.trim().split("\n"))) tell(topic as Topic);
      }
    } catch (error) {
      if (error instanceof SignedOut) return;
    } finally {
      clearTimeout(timer);
    }
    tell("lost");
  }
}

/** A browser gives one address six connections, so one tab at a time holds the stream, and tells the others. */
export function follow(onConnected: (connected: boolean) => void): void {
  const tabs = new BroadcastChannel("changes");
  let silence: ReturnType<typeof setTimeout> | undefined;
  function hear(news: News): void {
    clearTimeout(silence);
    onConnected(news !== "lost");
    if (news === "lost") return;
    silence = setTimeout(onConnected, SILENCE_MS, false);
    announce(news);
  }
  tabs.onmessage = ({ data }) => hear(data);
  hear("beat");
  void navigator.locks.request("changes", () =>
    readChanges((news) => {
      tabs.postMessage(news);
      hear(news);
    }),
  );
}
