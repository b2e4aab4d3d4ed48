// The page's requests to the device.
import { visible } from "../../lib/text.ts";
import type { InputOf, OutputOf } from "../../operator/actions.ts";
import type { Allowed } from "../allowed.ts";
import type { Topic } from "../changes.ts";

const RETRY_MS = 2000;
const UNREACHABLE = "The device does not answer. Check the service and the tunnel.";

/** The device has no session for this page, and will not have one again. */
class SignedOut extends Error {}

/** The session is kept in `sessionStorage`, which belongs to one tab and, unlike a cookie, to one port. */
async function request(route: string, init: RequestInit, secret = sessionStorage.getItem("session")) {
  const headers = { authorization: `Bearer ${secret}` };
  const response = await fetch(route, { ...init, headers }).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (response.ok) return response;
  const { detail } = await response.json();
  throw response.status === 401 ? new SignedOut(detail) : new Error(visible(detail));
}

/** Trades the link's secret, if the address has one, for a session. A screen's address starts with `#/`. */
export async function signIn(): Promise<void> {
  const secret = /^#([\w-]+)$/.exec(location.hash)?.[1];
  if (!secret) return;
  history.replaceState(null, "", "/");
  sessionStorage.setItem("session", await (await request("/session", { method: "POST" }, secret)).json());
}

/** Invisible characters in the answer's strings are escaped here, so that no screen can forget to. */
export async function act<Name extends Allowed>(
  name: Name,
  input: InputOf<Name>,
  signal?: AbortSignal,
): Promise<OutputOf<Name>> {
  const response = await request(`/do/${name}`, { method: "POST", body: JSON.stringify(input), signal });
  return JSON.parse(await response.text(), (_, value) => (typeof value === "string" ? visible(value) : value));
}

/** Emits an event, named after the topic, for each change. */
export const changes = new EventTarget();

export const announce = (topic: Topic): void => void changes.dispatchEvent(new Event(topic));

/** Follows the device's changes, and reconnects, until it throws SignedOut. */
export async function follow(onConnected: (connected: boolean) => void): Promise<never> {
  for (; ; await new Promise((resolve) => setTimeout(resolve, RETRY_MS))) {
    try {
      const reader = (await request("/changes", {})).body?.pipeThrough(new TextDecoderStream()).getReader();
      onConnected(true);
      for (let read = await reader?.read(); read?.value; read = await reader?.read()) {
        for (const topic of new Set(read.value.trim().split("\n"))) announce(topic as Topic);
      }
    } catch (error) {
      if (error instanceof SignedOut) throw error;
    }
    onConnected(false);
  }
}
