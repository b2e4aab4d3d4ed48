// Announces this device by mDNS, and answers those who look for it.
//
// Its names hold part of its key's id, so no other device has them, and there is no conflict to probe for.
import type { Answer, Question } from "dns-packet";
import { messageOf } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { labelOf, MDNS_PORT, type Network, neighbourTest, networks, openSocket, SERVICE, subtypeOf } from "./mdns.ts";

const TTL_SECONDS = 120;
/** RFC 6762, section 6: a record is multicast at most once a second. */
const MIN_INTERVAL_MS = 1000;
/** Direct answers in that time, to simple resolvers such as `dig`. */
const MAX_DIRECT_ANSWERS = 10;
const MAX_NAME_CHARACTERS = 60;

export interface Announcement {
  name: string;
  /** The id of its key, and then those of the keys that it had before. */
  kids: [string, ...string[]];
  /** The address that it listens on, which may be a wildcard. */
  address: string;
  port: number;
}

export class Announcer {
  /** By all that each says, so that any change replaces it. */
  readonly #responders = new Map<string, () => Promise<void>>();

  /** Call it often: it also follows the machine's addresses. Without an announcement, it withdraws the last. */
  async update(announcement: Announcement | undefined): Promise<void> {
    const wanted = new Map<string, () => () => Promise<void>>();
    for (const network of announcement ? networks() : []) {
      const records = recordsOf(announcement as Announcement, network);
      if (records) wanted.set(JSON.stringify([network, records]), () => respond(network, records));
    }
    for (const [id, stop] of this.#responders) if (!wanted.has(id) && this.#responders.delete(id)) await stop();
    for (const [id, start] of wanted) if (!this.#responders.has(id)) this.#responders.set(id, start());
  }
}

interface Records {
  /** Sent together, whichever of them was asked for, so that one answer is enough to connect. */
  always: Answer[];
  onRequest: Answer[];
}

/** Undefined if the device does not listen on that network. */
function recordsOf({ name, kids, address, port }: Announcement, network: Network): Records | undefined {
  const isAll = address === "::" || (address === "0.0.0.0" && network.family === "IPv4");
  const own = network.addresses.filter((one) => !one.scopeid && (isAll || one.address === address));
  if (own.length === 0) return undefined;
  const label = labelOf(kids[0]);
  const instance = `${name.replace(/[^\w-]+/g, "-").slice(0, 40)}-${label.slice(0, 12)}.${SERVICE}`;
  const host = `postern-${label}.local`;
  const pointer = (from: string, data = instance): Answer => ({ type: "PTR", name: from, data, ttl: TTL_SECONDS });
  const unique = { ttl: TTL_SECONDS, flush: true };
  const text = ["txtvers=1", `name=${[...name].slice(0, MAX_NAME_CHARACTERS).join("")}`, `kid=${kids[0]}`];
  const type = network.family === "IPv4" ? "A" : "AAAA";
  return {
    always: [
      pointer(SERVICE),
      { type: "SRV", name: instance, data: { target: host, port }, ...unique },
      { type: "TXT", name: instance, data: text, ...unique },
      ...own.map((one): Answer => ({ type, name: host, data: one.address, ...unique })),
    ],
    onRequest: [pointer("_services._dns-sd._udp.local", SERVICE), ...kids.map((kid) => pointer(subtypeOf(kid)))],
  };
}

const isAnswerTo = ({ name, type }: Question, record: Answer): boolean =>
  name.toLowerCase() === record.name.toLowerCase() && [record.type, "ANY"].includes(type);

/** Returns a function that says goodbye and stops. */
function respond(network: Network, { always, onRequest }: Records): () => Promise<void> {
  const socket = openSocket(network);
  const isNeighbour = neighbourTest(network);
  const due = new Set<Answer>();
  let timer: NodeJS.Timeout | undefined;
  let direct = { since: -Infinity, count: 0 };

  function send(): void {
    timer = due.size > 0 ? setTimeout(send, MIN_INTERVAL_MS) : undefined;
    if (due.size > 0) socket.respond([...due]);
    due.clear();
  }

  function queue(records: Answer[]): void {
    for (const record of records) due.add(record);
    // The random wait keeps a network's devices from all answering at once.
    timer ??= setTimeout(send, 20 + 100 * Math.random());
  }

  socket.on("error", (error) => log("warn", `This device is not announced on ${network.name}. ${messageOf(error)}`));
  socket.on("query", ({ id, questions = [] }, sender) => {
    const asked = [...always, ...onRequest].filter((record) => questions.some((one) => isAnswerTo(one, record)));
    if (asked.length === 0 || !isNeighbour(sender.address)) return;
    const answers = [...new Set([...asked, ...always])];
    if (sender.port === MDNS_PORT) return queue(answers);
    // RFC 6762, section 6.7: a simple resolver gets an ordinary DNS answer.
    if (performance.now() - direct.since > MIN_INTERVAL_MS) direct = { since: performance.now(), count: 0 };
    if (++direct.count > MAX_DIRECT_ANSWERS || sender.port === 0) return;
    const question = questions.filter((one) => isAnswerTo(one, asked[0] as Answer)).slice(0, 1);
    const plain = answers.map((record) => ({ ...record, ttl: 10, flush: false }));
    socket.respond({ id, questions: question, answers: plain } as { answers: Answer[] }, sender);
  });
  // RFC 6762, section 8.3: two announcements, a second apart.
  queue(always);
  const again = setTimeout(() => queue(always), MIN_INTERVAL_MS);

  return async () => {
    for (const one of [timer, again]) clearTimeout(one);
    socket.removeAllListeners("query");
    const goodbye = always.map((record) => ({ ...record, ttl: 0 }));
    await new Promise((resolve) => socket.respond(goodbye, resolve));
    socket.destroy();
  };
}
