// Carries a taint from one device to the next: stores the posture that each reports, and sends it to all the others.
// This binds only those who call through it. A device cannot make a client tell.
import fs from "node:fs";
import path from "node:path";
import { createParser } from "eventsource-parser";
import { editorHome, machineHome, THIS_DEVICE } from "../home/editors.ts";
import { readPlace } from "../home/fleet.ts";
import type { Home } from "../home/home.ts";
import { peerNames, readPeer, rootOf } from "../home/pins.ts";
import { editorOf, editorRoot, forgetTaint, readTaints, storeTaint, type Taint } from "../home/taints.ts";
import { attempt, Failure, messageOf } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import {
  carriedText,
  joinMarkings,
  OWN_MACHINE,
  POSTURE_COMMENT,
  POSTURE_HEADER,
  parseCarried,
} from "../protocol/carried.ts";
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
export function clientRemote(own: Home, name: string, { only, amongOthers }: ClientOptions = {}): Remote {
  const remote = remoteNamed(own, name, only);
  // An editor's entry for the machine that it runs on shares its taints with the entries for that machine's peers.
  const home = name === THIS_DEVICE ? machineHome(own) : own;
  const root = home === own ? remote.root : editorRoot(path.basename(own.dir));
  /** Two editors on this machine are two callers of one device, which keeps their postures apart. */
  const isElsewhere = (taint: Taint): boolean => (home === own ? taint.root !== root : !editorOf(taint.root));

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
    const carried = holdsData(message) ? all.filter(isElsewhere) : [];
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
  // The caller's name on each, for the advice.
  const editors = new Set(taints.flatMap(({ root }) => editorOf(root) ?? []));
  const devices = new Map(
    taints.flatMap(({ root, device = "@all", posture }) => (editorOf(root) ? [] : [[device, posture.as ?? "@all"]])),
  );
  const sources = [
    ...[...editors].slice(0, MAX_NAMED).map((editor) => [OWN_MACHINE, editor]),
    ...(devices.size > MAX_NAMED || devices.has("@all") ? [["@all", "@all"]] : devices),
  ];
  const [from, as] = [0, 1].map((part) => sources.map((source) => source[part]).join(","));
  return carriedText({ label: all.label, untrusted: !!all.untrusted, from, as, checked });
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

/** The device that has reported a taint, unless it is no longer pinned. `device` is its name at that time. */
function sourceOf(home: Home, root: string, device = nameOf(home, root)): Remote | undefined {
  const editor = editorOf(root);
  if (editor) {
    const own = editorHome(home, editor);
    return fs.existsSync(own.dir) ? clientRemote(own, THIS_DEVICE) : undefined;
  }
  const peer = device === undefined ? undefined : attempt(() => readPeer(home, device), "usage");
  return peer && rootOf(peer) === root ? clientRemote(home, peer.name) : undefined;
}

/** By home: the recheck that is under way. The devices of one call share it. */
const rechecks = new Map<string, Promise<unknown>>();

/** Asks each device that has reported a taint again. One that does not answer keeps it. */
function recheck(home: Home): Promise<unknown> {
  const running = rechecks.get(home.dir);
  if (running) return running;
  const taints = readTaints(home);
  const asking = fanOut([...new Set(taints.map(({ root }) => root))], async (root) => {
    const remote = sourceOf(home, root, taints.find((taint) => taint.root === root)?.device);
    // A key that the operator has removed can never report a reset, so its taint ends with its pin.
    if (!remote) return void taints.filter((taint) => taint.root === root).forEach(forgetTaint);
    await withTimeout(LIMITS.connectMs, undefined, (signal) =>
      remote.fetch(remote.url("/.well-known/agent-card.json"), { signal }),
    );
  }).finally(() => rechecks.delete(home.dir));
  rechecks.set(home.dir, asking);
  return asking;
}
