// Reaches a device by the first of its addresses and hubs that works.
import http from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { exchange } from "../lib/http.ts";
import { withTimeout } from "../lib/timeout.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type Route, routeOf, urlsOf } from "../protocol/route.ts";
import { keysAfter, SUCCESSION_ROUTE, type Succession, successionsSchema } from "../protocol/succession.ts";
import { jwkOf, type PublicJwk } from "../trust/keys.ts";
import { dial, secure } from "./dial.ts";
import { readBody } from "./http.ts";

/** How long one attempt runs before the next starts in parallel (RFC 8305). */
const STAGGER_MS = 250;
/** Under the 65 s after which a device closes an idle connection. */
const IDLE_MS = 50_000;
const MAX_AGENTS = 64;

/** A peer, a hub, or a device that has sent an invitation. */
export type Target = Route & { name: string; key: PublicJwk };

/** There was no connection, so nothing was sent. */
export class NotConnected extends Failure {}

/** One address or hub through which a target may be reached. */
interface Candidate {
  label: string;
  timeoutMs: number;
  open(key: string | undefined, signal: AbortSignal): Promise<Duplex>;
}

/** What requests are addressed to. A device that is only behind a hub has no name of its own. */
export const originOf = ({ url }: Route): string => url ?? "https://postern.invalid";

const candidatesFor = (target: Target): Candidate[] => [
  ...urlsOf(target).map(
    (url): Candidate => ({
      label: `at ${url}`,
      timeoutMs: LIMITS.connectMs,
      open: (key, signal) => dial(new URL(url), key, target.tls === "pinned", signal),
    }),
  ),
  ...(target.hubs ?? []).map(
    (hub): Candidate => ({
      label: `through the hub ${hub.url}`,
      timeoutMs: 3 * LIMITS.connectMs,
      open: (key, signal) => throughHub({ ...hub, name: "the hub", key: jwkOf(hub.key) }, target, key, signal),
    }),
  ),
];

async function throughHub(hub: Target, target: Target, key: string | undefined, signal: AbortSignal): Promise<Duplex> {
  const { streamOf, upgrade } = await import("./websocket.ts");
  const outer = await withNewestKey(hub, (newest) => connect(newest, signal)).catch((error) => {
    // The hub's key is not the device's: a change of it must not be taken for one.
    const changed = "the hub does not have the key that your invitation gave for it: ask for a new invitation";
    const why = codeOf(error) === "key_changed" ? changed : messageOf(error).replace(/\.(\n.*)?$/s, "");
    throw new Failure("hub_unreachable", why, 3);
  });
  const url = new URL(`/hub/to/${target.key.kid}`, originOf(hub));
  const inner = await secure(streamOf(await upgrade(outer, url, target.ticket ?? "", signal)), { key }, signal);
  // An idle connection must not keep a command from ending, and only the outer socket can say so.
  return Object.assign(inner, { ref: () => (outer as Socket).ref(), unref: () => (outer as Socket).unref() });
}

/** A connection to the holder of the target's key. If this fails, nothing was sent. */
export async function connect(target: Target, signal?: AbortSignal): Promise<Duplex> {
  const candidates = candidatesFor(target);
  const won = new AbortController();
  const abandon = (): void => won.abort();
  signal?.addEventListener("abort", abandon);
  let turn: Promise<unknown> = Promise.resolve();
  const attempts = candidates.map((candidate) => {
    const started = turn;
    const attempt = started.then(async () => {
      won.signal.throwIfAborted();
      const socket = await withTimeout(candidate.timeoutMs, won.signal, (signal) =>
        candidate.open(target.key.x, signal),
      );
      if (won.signal.aborted) socket.destroy();
      won.signal.throwIfAborted();
      abandon();
      return socket;
    });
    turn = started.then(() => Promise.race([attempt, sleep(STAGGER_MS, 0, { ref: false })]).catch(() => {}));
    return attempt;
  });
  try {
    return await Promise.any(attempts);
  } catch (error) {
    throw unreachable(target, candidates, (error as AggregateError).errors);
  } finally {
    signal?.removeEventListener("abort", abandon);
  }
}

const agents = new Map<string, http.Agent>();

/** Keeps connections to a target for reuse. A request gets one only after its key was checked. */
export function agentFor(target: Target): http.Agent {
  const id = JSON.stringify([target.name, target.key.x, routeOf(target)]);
  const agent =
    agents.get(id) ??
    Object.assign(new http.Agent({ keepAlive: true, timeout: IDLE_MS }), {
      protocol: new URL(originOf(target)).protocol,
      defaultPort: originOf(target).startsWith("https:") ? 443 : 80,
      createConnection(_: unknown, done: (error: unknown, socket?: Duplex) => void): void {
        connect(target).then((socket) => done(null, socket), done);
      },
    });
  agents.delete(id);
  agents.set(id, agent);
  if (agents.size > MAX_AGENTS) agents.delete(agents.keys().next().value ?? "");
  return agent;
}

export const keyChanged = (name: string, where: string): Failure =>
  new Failure(
    "key_changed",
    `The device ${where} does not have the key that is pinned for ${name}. Someone may be posing as it. ` +
      `If its key was really replaced, run \`postern peer remove ${name}\` and pair again.`,
    3,
  );

function unreachable({ name }: Target, candidates: Candidate[], errors: unknown[]): Failure {
  const codes = errors.map(codeOf);
  const reasons = candidates.map(({ label }, index) => {
    const why = codes[index] === "ABORT_ERR" ? "no answer in time" : messageOf(errors[index]) || codes[index];
    return `${label} (${why})`;
  });
  const impostor = candidates[codes.indexOf("key_changed")];
  if (impostor) return keyChanged(name, impostor.label);
  const advice = errors.every((error) => error instanceof Failure)
    ? ""
    : "\nCheck that postern is serving there, and that no firewall is in the way.";
  const code = codes.includes("certificate_untrusted") ? "certificate_untrusted" : "peer_unreachable";
  return new NotConnected(code, `${name} cannot be reached ${reasons.join(", nor ")}.${advice}`, 3);
}

/** Fetches the key rotations that follow the pinned key. They are signed, so the request is anonymous and unpinned. */
export async function successionsOf(target: Target): Promise<Succession[] | undefined> {
  const found = new AbortController();
  const url = new URL(SUCCESSION_ROUTE, originOf(target));
  const ask = async (candidate: Candidate, signal: AbortSignal): Promise<Succession[]> => {
    const socket = (await candidate.open(undefined, signal)) as Socket;
    const response = await exchange(url, { headers: { host: url.host }, createConnection: () => socket, signal });
    const { successions } = successionsSchema.parse(JSON.parse(String(await readBody(response, LIMITS.pairingBytes))));
    if (keysAfter(target.key, successions).length === 0) throw new Error("They do not start at the pinned key.");
    return successions;
  };
  const asking = candidatesFor(target).map((candidate) =>
    withTimeout(candidate.timeoutMs, found.signal, (signal) => ask(candidate, signal)),
  );
  return Promise.any(asking)
    .catch(() => undefined)
    .finally(() => found.abort());
}

/** Does something with a target, and again with its new key if it has rotated the one that we know. */
export async function withNewestKey<T>(target: Target, use: (target: Target) => Promise<T>): Promise<T> {
  try {
    return await use(target);
  } catch (error) {
    const key = codeOf(error) === "key_changed" && keysAfter(target.key, (await successionsOf(target)) ?? []).at(-1);
    if (!key) throw error;
    return use({ ...target, key });
  }
}
