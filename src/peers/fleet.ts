// Exchanges a fleet's log with a hub or a device.
import type { FleetStore } from "../home/fleet.ts";
import { Failure } from "../lib/errors.ts";
import { isSignedBy, proofBy, type Records, signerOf } from "../protocol/fleet.ts";
import {
  answerTo,
  inPages,
  MAX_SYNC_BYTES,
  SYNC_ROUTE,
  type SyncAnswer,
  type SyncRequest,
  syncAnswerSchema,
  syncTo,
} from "../protocol/fleet-sync.ts";
import { type Identity, randomToken } from "../trust/keys.ts";
import type { MembershipLog } from "../trust/membership.ts";
import { post } from "./pairing.ts";
import { learnHubs, type Target, withNewestKey } from "./reach.ts";

interface SyncOptions extends Partial<Records> {
  /** Of the enrolments that are here, to ask for the other end's. */
  digest?: string;
  /** For each request. */
  timeoutMs?: number;
}

/** Gives the other end what it lacks of a log, and returns what it has beyond. `options` has records to send first. */
export function exchangeLog(
  target: Target,
  log: MembershipLog,
  sender: Identity,
  options: SyncOptions = {},
): Promise<SyncAnswer> {
  const { entries = [], enrolments = [], digest, timeoutMs } = options;
  const [first = []] = inPages(entries, MAX_SYNC_BYTES / 2);
  return withNewestKey(target, async (newest) => {
    async function ask(entries: Records["entries"], head = log.head): Promise<SyncAnswer> {
      const nonce = randomToken();
      const signature = proofBy(sender, syncTo(newest.key.kid, nonce));
      const request: SyncRequest = {
        fleet: log.id,
        head,
        entries,
        enrolments,
        digest,
        from: sender.jwk.x,
        nonce,
        signature,
      };
      const answer = syncAnswerSchema.safeParse(await post(newest, SYNC_ROUTE, request, timeoutMs)).data;
      if (answer && isSignedBy(newest.key.x, answerTo(nonce), answer.status)) return answer;
      throw new Failure("key_changed", `The answer is not signed by the key that is pinned for ${target.name}.`, 3);
    }

    let answer = await ask(first);
    if (answer.records) return answer;
    for (const page of inPages(log.after(answer.status.head), MAX_SYNC_BYTES / 2)) answer = await ask(page);
    // It has refused an entry. Its own log tells why, such as that the signer was removed.
    return answer.records || answer.status.version === undefined ? answer : ask([], []);
  });
}

/** Deriving one takes a millisecond, and a person's machine may ask thousands of devices. */
let lastSigner: { secret: string; signer: Identity } | undefined;

/** As a member, which sends its own enrolment if it is a device. Nothing is taken from the answer. */
export async function sendLog(fleet: FleetStore, target: Target, options: SyncOptions = {}): Promise<SyncAnswer> {
  const member = fleet.place?.member;
  if (!member) throw new Failure("fleet_missing", "This machine is no member of a fleet.", 2);
  const own = fleet.devices.enrolments.get(member.key);
  if (lastSigner?.secret !== member.secret) lastSigner = { secret: member.secret, signer: signerOf(member.secret) };
  const answer = await exchangeLog({ ...target, home: fleet.home }, fleet.log, lastSigner.signer, {
    ...options,
    enrolments: own && [own],
  });
  const hub = fleet.log.state.hubs.find(({ key }) => key === target.key.x);
  if (hub) learnHubs(fleet.home, hub, hub, answer.status.cluster);
  return answer;
}

/** As `sendLog`, and takes what the other end has beyond. For the holder of the home's lock. */
export async function syncLog(fleet: FleetStore, target: Target, options?: SyncOptions): Promise<SyncAnswer["status"]> {
  const { records, status } = await sendLog(fleet, target, options);
  if (records) await fleet.offer(records);
  return status;
}
