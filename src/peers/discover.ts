// Looks for devices by mDNS. Anyone on the network can claim anything, so a result is only an address to try.
import { setTimeout as sleep } from "node:timers/promises";
import type { Answer, SrvAnswer, StringAnswer, TxtAnswer } from "dns-packet";
import { Failure, messageOf } from "../lib/errors.ts";
import { type Network, neighbourTest, networks, openSocket, SERVICE, subtypeOf } from "./mdns.ts";

const MAX_FOUND = 4096;
/** Of one packet. A device sends far fewer. */
const MAX_RECORDS = 64;
/** A device answers at most once a second, and a packet may be lost. */
const QUERY_INTERVAL_MS = 1000;

export interface Found {
  name: string;
  kid: string;
  url: string;
}

/**
 * Reports each address once, until the signal aborts. With `kid`, it asks only for the device that has or had that
 * key. Fails if there is no network to ask on.
 */
export async function discover(signal: AbortSignal, onFound: (found: Found) => void, kid?: string): Promise<void> {
  const name = kid ? subtypeOf(kid) : SERVICE;
  const seen = new Set<string>();
  const faults = new Map<Network, unknown>();
  const sockets = networks().map((network) => {
    const isNeighbour = neighbourTest(network);
    const socket = openSocket(network).on("error", (error) => faults.set(network, error));
    return socket.on("response", ({ answers = [], additionals = [] }, sender) => {
      if (!isNeighbour(sender.address)) return;
      for (const found of foundIn([...answers, ...additionals].slice(0, MAX_RECORDS), name, isNeighbour)) {
        const id = `${found.kid} ${found.url}`;
        if (seen.has(id) || seen.size >= MAX_FOUND) continue;
        seen.add(id);
        onFound(found);
      }
    });
  });
  try {
    while (!signal.aborted && faults.size < sockets.length) {
      for (const socket of sockets) socket.query([{ name, type: "PTR" }]);
      await sleep(QUERY_INTERVAL_MS, 0, { signal }).catch(() => {});
    }
  } finally {
    for (const socket of sockets) socket.destroy();
  }
  if (faults.size < sockets.length) return;
  const [fault] = faults.values();
  const why = fault
    ? `The mDNS port cannot be opened (${messageOf(fault)}). Stop the program that holds UDP port 5353 for itself.`
    : "This machine has no network address. Connect it to the devices' network.";
  throw new Failure("no_network", why, 3);
}

/** Only neighbours' addresses count, so an answer cannot point at loopback or at a host behind a router. */
function foundIn(records: Answer[], service: string, isNeighbour: (address: string) => boolean): Found[] {
  // A TTL of 0 is a goodbye.
  const named = <T extends Answer>(name: string, ...types: T["type"][]): T[] =>
    records.filter(
      (record): record is T =>
        types.includes(record.type) &&
        record.name.toLowerCase() === name.toLowerCase() &&
        "ttl" in record &&
        record.ttl !== 0,
    );
  return named<StringAnswer>(service, "PTR").flatMap(({ data: instance }) => {
    const [server] = named<SrvAnswer>(instance, "SRV");
    const strings = [named<TxtAnswer>(instance, "TXT")[0]?.data ?? []].flat().map(String);
    const text = (key: string): string => strings.find((one) => one.startsWith(`${key}=`))?.slice(key.length + 1) ?? "";
    if (!server || !/^[\w-]{43}$/.test(text("kid"))) return [];
    return named<StringAnswer>(server.data.target, "A", "AAAA")
      .filter(({ data }) => isNeighbour(data))
      .map(({ type, data }) => ({
        name: text("name"),
        kid: text("kid"),
        url: `https://${type === "A" ? data : `[${data}]`}:${server.data.port}`,
      }));
  });
}
