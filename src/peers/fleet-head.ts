// Has a member's calls carry the head of its fleet's log, so that an entry spreads even if the hubs hold it back.
import { FleetStore, headField, readPlace } from "../home/fleet.ts";
import type { Home } from "../home/home.ts";
import { askService, lockOrConnect } from "../home/lock.ts";
import type { Peer } from "../home/pins.ts";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { sendLog } from "./fleet.ts";
import type { Recover, Send } from "./signing-fetch.ts";

/** A peer that lacks an entry, or does not know the caller's key yet, is given the log before the call is tried again. */
export const remindingOfLog =
  (home: Home, recover: Recover): Recover =>
  async (code, self, peer) => {
    if (code === "key_changed" || !peer.fleet) return recover(code, self, peer);
    const answer = await sendLog(new FleetStore(home), peer).catch(() => undefined);
    if (answer?.records?.entries.length) void take(home, answer.records);
    if (!answer?.records) return code === "key_unknown" ? recover(code, self, peer) : undefined;
    return (code === "key_unknown" && (await recover(code, self, peer).catch(() => undefined))) || [self, peer];
  };

/** The peers' heads that are being fetched, so that a call to many devices fetches each once. */
const fetching = new Set<string>();

export const carryingHead =
  (home: Home, peer: Peer, send: Send): Send =>
  async (message) => {
    const place = peer.fleet && readPlace(home);
    if (!place?.member) return send(message);
    const answer = await send({ ...message, headers: { ...message.headers, "postern-fleet": headField(place) } });
    // A peer answers with its own head only if that is newer.
    const theirs = answer.incoming.headers["postern-fleet"];
    const id = `${home.dir} ${theirs}`;
    if (theirs !== undefined && !fetching.has(id)) {
      fetching.add(id);
      sendLog(new FleetStore(home), peer)
        .then(({ records }) => records && take(home, records))
        .catch(() => {})
        .finally(() => fetching.delete(id));
    }
    return answer;
  };

/** No call waits for this, because its own process may hold the lock. */
async function take(home: Home, records: Parameters<FleetStore["offer"]>[0]): Promise<void> {
  try {
    const holder = await lockOrConnect(home);
    if ("service" in holder) await askService(holder.service, "fleetOffer", records, () => {});
    else await new FleetStore(home).offer(records).finally(holder.lock.release);
  } catch (error) {
    log("warn", `The fleet's newest entries are not saved. ${messageOf(error)}`);
  }
}
