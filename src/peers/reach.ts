// Reaches a device by the first of its addresses and hubs that works.
import http from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { WebSocket } from "ws";
import type { Home } from "../home/home.ts";
import { hubsBeside, learn, learnedOf } from "../home/route-cache.ts";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { exchange } from "../lib/http.ts";
import { withTimeout } from "../lib/timeout.ts";
import { decodeHubs } from "../protocol/cluster.ts";
import { LIMITS } from "../protocol/limits.ts";
import { type HubRoute, type Route, routeOf, urlsOf } from "../protocol/route.ts";
import { keysAfter, SUCCESSION_ROUTE, type Succession, successionsSchema } from "../protocol/succession.ts";
import { isLoopback } from "../trust/hosts.ts";
import { jwkOf, type PublicJwk } from "../trust/keys.ts";
import { dial, secure } from "./dial.ts";
import { readBody } from "./http.ts";
import { Trunk } from "./trunk.ts";

/** How long one attempt runs before the next starts in parallel (RFC 8305). */
const STAGGER_MS = 250;
/** The same for a hub that has answered no attempt in that time, and at the most for one that is only busy. */
const HUB_STAGGER = { quietMs: 1000, busyMs: 10_000 };
/** How long mDNS has to find a device, and how many of the addresses that it gives are tried. */
const LOOKUP_MS = 2000;
const MAX_FOUND_ADDRESSES = 16;
/** Under the 65 s after which a device closes an idle connection. */
const IDLE_MS = 50_000;
const MAX_AGENTS = 64;
/** To all targets together, since each takes one of the places at its hub. */
const MAX_IDLE_CONNECTIONS = 256;
const MAX_COUNTED_HUBS = 256;

/** A peer, a hub, or a device that has sent an invitation. `home` keeps the ways to it that are learned later. */
export type Target = Route & { name: string; key: PublicJwk; home?: Home };

/** There was no connection, so nothing was sent. */
export class NotConnected extends Failure {}

/** One address or hub through which a target may be reached. */
interface Candidate {
  label: string;
  timeoutMs: number;
  /** Resolves when the next should start beside it. */
  stagger(won: AbortSignal): Promise<unknown>;
  open(key: string | undefined, signal: AbortSignal): Promise<Duplex>;
}

/** What requests are addressed to. A device that is only behind a hub has no name of its own. */
export const originOf = ({ url }: Route): string => url ?? "https://postern.invalid";

const pause = (ms: number): Promise<unknown> => sleep(ms, 0, { ref: false });

/** How often each hub, by key, has answered this process. */
const hubAnswers = new Map<string, number>();

function countAnswer({ key }: HubRoute): void {
  if (hubAnswers.size >= MAX_COUNTED_HUBS && !hubAnswers.has(key)) hubAnswers.clear();
  hubAnswers.set(key, (hubAnswers.get(key) ?? 0) + 1);
}

/** A call to many devices makes each attempt slow. Trying them all at a second hub too would only double the work. */
async function hubGoesQuiet({ key }: HubRoute, won: AbortSignal): Promise<void> {
  for (let waited = 0; waited < HUB_STAGGER.busyMs && !won.aborted; waited += HUB_STAGGER.quietMs) {
    const before = hubAnswers.get(key);
    await pause(HUB_STAGGER.quietMs);
    // Answers that came while this process was busy are read first.
    await nextTurn();
    if (hubAnswers.get(key) === before) return;
  }
}

/** Its addresses, then its hubs, and last mDNS. */
function candidatesFor(target: Target): Candidate[] {
  const { home, hubs = [] } = target;
  const urls = urlsOf(target);
  const { movedTo } = urls.length > 0 ? learnedOf(home, target.key.x) : {};
  const direct = [...new Set([movedTo ?? [], urls].flat())].map(
    (url): Candidate => ({
      label: `at ${url}`,
      timeoutMs: LIMITS.connectMs,
      stagger: () => pause(STAGGER_MS),
      open: (key, signal) => dialDevice(target, url, key, signal),
    }),
  );
  const known = hubs.map((hub) => ({ hub, via: hub }));
  const learned = hubs.flatMap((hub) => hubsBeside(home, hub, target.key.kid).map((via) => ({ hub, via })));
  const carried = [...known, ...learned]
    .filter(
      ({ via }, index, all) => index === all.findIndex((one) => one.via.key === via.key && one.via.url === via.url),
    )
    .map(
      ({ hub, via }): Candidate => ({
        label: `through the hub ${via.url}`,
        timeoutMs: 3 * LIMITS.connectMs,
        stagger: (won) => hubGoesQuiet(via, won),
        open: async (key, signal) =>
          (await throughTrunk(hub, via, target, key, signal)) ?? throughHub(hub, via, target, key, signal),
      }),
    );
  const found: Candidate = {
    label: "by mDNS",
    timeoutMs: LOOKUP_MS + LIMITS.connectMs,
    stagger: async () => {},
    open: (key, signal) => lookUp(target, key, signal),
  };
  const isOnNetwork = urls.some((url) => url.startsWith("https:") && !isLoopback(new URL(url).hostname));
  return [...direct, ...carried, ...(isOnNetwork ? [found] : [])];
}

/** At an address that pairing did not give, only the key itself counts. That address is then tried first next time. */
async function dialDevice(target: Target, url: string, key: string | undefined, signal: AbortSignal): Promise<Duplex> {
  const hasMoved = !urlsOf(target).includes(url);
  const socket = await dial(new URL(url), key, hasMoved || target.tls === "pinned", signal);
  if (key) learn(target.home, key, "movedTo", hasMoved ? url : undefined);
  return socket;
}

/** Tries each new address that mDNS gives for the key, since the first may come from an impostor. */
async function lookUp(target: Target, key: string | undefined, signal: AbortSignal): Promise<Duplex> {
  const { discover } = await import("./discover.ts");
  const attempts: Promise<Duplex>[] = [];
  const done = new AbortController();
  signal.addEventListener("abort", () => done.abort());
  if (signal.aborted) done.abort();
  return new Promise((resolve, reject) => {
    const tryAddress = ({ url }: { url: string }): void => {
      if (urlsOf(target).includes(url) || attempts.length >= MAX_FOUND_ADDRESSES) return;
      const attempt = dialDevice(target, url, key, done.signal);
      attempts.push(attempt);
      attempt.then(
        (socket) => {
          if (done.signal.aborted) socket.destroy();
          else resolve(socket);
          done.abort();
        },
        () => {},
      );
    };
    withTimeout(LOOKUP_MS, done.signal, (signal) => discover(signal, tryAddress, target.key.kid))
      .catch(() => {})
      .then(() => Promise.any(attempts))
      .catch(({ errors }: AggregateError) => errors[0])
      .then((error) => reject(error instanceof Error ? error : new Failure("not_found", "no new address", 3)));
  });
}

/** Keeps what `via`, which is `hub` or another of its cluster, says of that cluster. */
export function learnHubs(home: Home | undefined, hub: HubRoute, via: HubRoute, said: string | undefined): void {
  const hubs = said === undefined ? [] : decodeHubs(said, via);
  if (hubs.length > 0) learn(home, hub.key, "hubs", hubs);
  else if (said === undefined && via.key === hub.key) learn(home, hub.key, "hubs", undefined);
}

/** Opens a WebSocket at `via`, which is `hub` or another of its cluster. `token` is given the key that it has now. */
export async function openAtHub(
  { home, hub, via }: { home?: Home; hub: HubRoute; via: HubRoute },
  route: string,
  token: (key: PublicJwk) => string,
  signal: AbortSignal,
): Promise<{ ws: WebSocket; socket: Socket }> {
  const { upgrade } = await import("./websocket.ts");
  const target = { ...routeOf(via), name: "the hub", key: jwkOf(via.key), home };
  return withNewestKey(target, async (newest) => {
    const socket = (await connect(newest, signal)) as Socket;
    countAnswer(via);
    const onHubs = (said: string | undefined): void => {
      countAnswer(via);
      learnHubs(home, hub, via, said);
    };
    return { socket, ws: await upgrade(socket, new URL(route, originOf(via)), token(newest.key), signal, onHubs) };
  });
}

/** By the hub's key and addresses, since an address that an authority vouches for need not show that key. */
const trunks = new Map<string, Trunk>();

/** Undefined if it does not work. A WebSocket of its own may, and a hub gives its reason for refusing that. */
async function throughTrunk(
  hub: HubRoute,
  via: HubRoute,
  { home, key: { kid }, ticket = "" }: Target,
  key: string | undefined,
  signal: AbortSignal,
): Promise<Duplex | undefined> {
  const id = JSON.stringify([via.key, via.tls, urlsOf(via)]);
  if (trunks.size >= MAX_COUNTED_HUBS && !trunks.has(id)) trunks.clear();
  const trunk = trunks.get(id) ?? new Trunk();
  trunks.set(id, trunk);
  const channel = await trunk.channelTo(kid, ticket, () =>
    withTimeout(LIMITS.connectMs, undefined, (signal) =>
      openAtHub({ home, hub, via }, `/hub/trunk/${kid}`, () => ticket, signal),
    ),
  );
  if (!channel) return undefined;
  try {
    const inner = await withTimeout(LIMITS.connectMs, signal, (signal) => secure(channel, { key }, signal));
    countAnswer(via);
    return Object.assign(inner, { ref: channel.ref, unref: channel.unref });
  } catch {
    channel.destroy();
    signal.throwIfAborted();
    return undefined;
  }
}

async function throughHub(
  hub: HubRoute,
  via: HubRoute,
  { home, key: { kid }, ticket = "" }: Target,
  key: string | undefined,
  signal: AbortSignal,
): Promise<Duplex> {
  const { streamOf } = await import("./websocket.ts");
  const { ws, socket } = await openAtHub({ home, hub, via }, `/hub/to/${kid}`, () => ticket, signal).catch((error) => {
    // The hub's key is not the device's: a change of it must not be taken for one.
    const changed = "the hub does not have the key that your invitation gave for it: ask for a new invitation";
    if (codeOf(error) === "key_changed") throw new Failure("hub_unreachable", changed, 3);
    if (error instanceof NotConnected)
      throw new Failure("hub_unreachable", error.message.replace(/\.(\n.*)?$/s, ""), 3);
    throw error;
  });
  const inner = await secure(streamOf(ws), { key }, signal);
  countAnswer(via);
  // An idle connection must not keep a command from ending, and only the outer socket can say so.
  return Object.assign(inner, { ref: () => socket.ref(), unref: () => socket.unref() });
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
    turn = started.then(() => Promise.race([attempt, candidate.stagger(won.signal)]).catch(() => {}));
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
/** The oldest first. */
const idle = new Set<Duplex>();

/** Keeps its idle connections in `idle`, and closes the oldest of those when there are too many. */
class Agent extends http.Agent {
  override keepSocketAlive(socket: Duplex): unknown {
    idle.add(socket);
    const [oldest = socket] = idle;
    if (idle.size > MAX_IDLE_CONNECTIONS && idle.delete(oldest)) oldest.destroy();
    return super.keepSocketAlive(socket);
  }

  override reuseSocket(socket: Duplex, request: http.ClientRequest): void {
    idle.delete(socket);
    super.reuseSocket(socket, request);
  }
}

/** Keeps connections to a target for reuse. A request gets one only after its key was checked. */
export function agentFor(target: Target): http.Agent {
  const id = JSON.stringify([target.home?.dir, target.name, target.key.x, routeOf(target)]);
  const agent =
    agents.get(id) ??
    Object.assign(new Agent({ keepAlive: true, timeout: IDLE_MS }), {
      protocol: new URL(originOf(target)).protocol,
      defaultPort: originOf(target).startsWith("https:") ? 443 : 80,
      createConnection(_: unknown, done: (error: unknown, socket?: Duplex) => void): void {
        connect(target).then(
          (socket) =>
            done(
              null,
              socket.once("close", () => idle.delete(socket)),
            ),
          done,
        );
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
