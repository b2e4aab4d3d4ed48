// Carries a taint from one device to the next: stores the posture that each reports, and sends it to all the others.
// This binds only those who call through it. A device cannot make a client tell.
import { createParser } from "eventsource-parser";
import { readPlace } from "../home/fleet.ts";
import type { Home } from "../home/home.ts";
import { peerNames, readPeer, rootOf } from "../home/pins.ts";
import { forgetTaint, readTaints, storeTaint, type Taint } from "../home/taints.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { carriedText, joinMarkings, POSTURE_COMMENT, POSTURE_HEADER, parseCarried } from "../protocol/carried.ts";
import type { Need } from "../protocol/compatibility.ts";
import { LIMITS } from "../protocol/limits.ts";
import type { Marking } from "../protocol/propagation.ts";
import type { Permissions } from "../trust/grant.ts";
import { PUBLIC } from "../trust/labels/labels.ts";
import { fanOut } from "./fan-out.ts";
import { MAX_ANSWER_BYTES, type Outgoing } from "./http.ts";
import { fetchOf, type Remote, remoteNamed } from "./remote.ts";
import type { Send } from "./signing-fetch.ts";

const CARRIES_TAINT: Need = { protocol: 2, for: "for a taint to cross to or from it" };

/** Advice names this many of the devices that a taint comes from, and else says `@all`. */
const MAX_NAMED = 3;

/** A bridge sends these by itself, and they hold nothing of the editor's. They must not undo a reset. */
const BRIDGE_METHODS = ["server/discover", "tools/list", "subscriptions/listen"];

const holdsData = ({ method, headers }: Outgoing): boolean =>
  method !== "GET" && !BRIDGE_METHODS.includes(headers["mcp-method"] ?? "");

interface ClientOptions {
  /** Narrows what it may do there. */
  only?: Partial<Permissions>;
  /** What it reads goes on to other devices, so one that is too old to report a taint is refused. */
  amongOthers?: boolean;
}

/** As `remoteNamed`, for a person or an editor. The service does not use this: each of its callers has a posture. */
export function clientRemote(home: Home, name: string, { only, amongOthers }: ClientOptions = {}): Remote {
  const remote = remoteNamed(home, name, only);
  const root = rootOf(readPeer(home, name));

  function store(header: string | undefined, earlier: Taint[]): void {
    const posture = header === undefined ? undefined : parseCarried(header);
    try {
      storeTaint(home, root, name, posture, earlier);
    } catch (error) {
      // With one device there is nowhere to carry it.
      if (peerNames(home).length === 1 && !readPlace(home)) return;
      const why = `The answer of ${name} is withheld, since its taint cannot be saved in ${home.dir}`;
      throw new Failure("posture_failed", `${why} (${messageOf(error)}). Make that writable, or free some space.`);
    }
  }

  function sendOnce(message: Outgoing, checked: boolean, onRefused?: (code?: string) => void): ReturnType<Send> {
    const all = readTaints(home);
    const earlier = all.filter((taint) => taint.root === root);
    const carried = holdsData(message) ? all.filter((taint) => taint.root !== root) : [];
    const header = carried.length > 0 && { [POSTURE_HEADER]: headerOf(carried, checked) };
    return remote.send({
      ...message,
      headers: { ...message.headers, ...header },
      needs: header || amongOthers ? CARRIES_TAINT : undefined,
      onAnswer(headers, refused) {
        store(headers[POSTURE_HEADER], earlier);
        onRefused?.(refused);
      },
    });
  }

  // A device that a request would taint refuses it at first, since the posture may have been reset meanwhile.
  const send: Send = async (message) => {
    // Only a signed refusal shows that nothing ran.
    let refused: string | undefined;
    try {
      return await sendOnce(message, false, (code) => (refused = code));
    } catch (error) {
      if (refused !== "posture_unchecked") throw error;
    }
    await recheck(home);
    return sendOnce(message, true);
  };

  const responseOf: Remote["responseOf"] = (answer) => {
    const response = remote.responseOf(answer);
    if (answer.body) return response;
    return new Response(response.body?.pipeThrough(watching((text) => store(text, []))), response);
  };
  return { ...remote, send, responseOf, fetch: fetchOf({ send, responseOf }) };
}

function headerOf(taints: Taint[], checked: boolean): string {
  const all = taints.reduce<Marking>((sum, { posture }) => joinMarkings(sum, posture), { label: PUBLIC });
  const names = [...new Set(taints.map(({ device }) => device ?? "@all"))];
  const from = names.length > MAX_NAMED || names.includes("@all") ? "@all" : names.join(",");
  return carriedText({ label: all.label, untrusted: !!all.untrusted, from, checked });
}

/** Passes a stream on, and reports each rise in the posture before the data that follows it. */
function watching(onPosture: (header: string) => void): TransformStream<Uint8Array, Uint8Array> {
  const parser = createParser({
    maxBufferSize: MAX_ANSWER_BYTES,
    onComment: (text) => text.startsWith(POSTURE_COMMENT) && onPosture(text.slice(POSTURE_COMMENT.length)),
  });
  return new TransformStream({
    transform(chunk, controller) {
      parser.feed(Buffer.from(chunk).toString("latin1"));
      controller.enqueue(chunk);
    },
  });
}

/** For a damaged report, whose file's name still has the device's key. A pin that cannot be read may be that device's. */
const nameOf = (home: Home, root: string): string | undefined =>
  peerNames(home).find((name) => (attempt(() => rootOf(readPeer(home, name))) ?? root) === root);

/** By home: the recheck that is under way. The devices of one call share it. */
const rechecks = new Map<string, Promise<unknown>>();

/** Asks each device that has reported a taint again. One that does not answer keeps it. */
function recheck(home: Home): Promise<unknown> {
  const running = rechecks.get(home.dir);
  if (running) return running;
  const taints = readTaints(home).map((taint) => ({ ...taint, device: taint.device ?? nameOf(home, taint.root) }));
  for (const taint of taints) if (!taint.device) forgetTaint(taint);
  const asking = fanOut([...new Set(taints.flatMap(({ device }) => device ?? []))], async (name) => {
    const peer = attempt(() => readPeer(home, name), "usage");
    const remote = peer && clientRemote(home, name);
    await withTimeout(LIMITS.connectMs, undefined, async (signal) =>
      remote?.fetch(remote.url("/.well-known/agent-card.json"), { signal }),
    );
    // A key that the operator has removed can never report a reset, so its taint ends with its pin.
    for (const taint of taints) if (taint.device === name && taint.root !== (peer && rootOf(peer))) forgetTaint(taint);
  }).finally(() => rechecks.delete(home.dir));
  rechecks.set(home.dir, asking);
  return asking;
}
