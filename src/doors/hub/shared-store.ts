// A map that the hubs of a cluster share, in a NATS key-value bucket. Each hub reads its own copy, in memory.
//
// NATS takes seconds to elect a leader, and can lose writes that it has acknowledged. So each change is also published
// as a plain message, which needs no leader, and each hub writes again whatever of its own the bucket turns out to lack.
import { setTimeout as sleep } from "node:timers/promises";
import { type KV, Kvm } from "@nats-io/kv";
import {
  type ConnectionOptions,
  connect,
  credsAuthenticator,
  type NatsConnection,
  nkeyAuthenticator,
} from "@nats-io/transport-node";
import * as z from "zod";
import { attempt, messageOf } from "../../lib/errors.ts";

const BUCKET = "postern";
const CHANGES_SUBJECT = "postern.changes";
const MAX_BUCKET_BYTES = 256 << 20;
const MAX_KEYS = 1_000_000;
const MAX_WRITES_AT_ONCE = 64;
/** How often the bucket is compared with the copy, and how long to wait after a failure. */
const CHECK_MS = 1000;
const CLOSE_MS = 2000;

const changeSchema = z.object({ key: z.string(), value: z.string().optional() });

/** A value of the store, unless it is absent or not of that form. */
export const parsed = <T>(schema: z.ZodType<T>, text: string | undefined): T | undefined =>
  text === undefined ? undefined : attempt(() => schema.parse(JSON.parse(text)));

export interface StoreDeps {
  servers: string[];
  credentials?: string;
  /** Only this hub writes such a key, so one that it has not set is left from an earlier run, and is deleted. */
  isOwn(key: string): boolean;
  onChange(key: string, value: string | undefined): void;
  onFault(fault: string | undefined): void;
}

export class SharedStore {
  /** What this hub has set, and what it last heard of the rest. It stays while NATS is down. */
  readonly entries = new Map<string, string>();
  /** Whether the whole bucket has been read at least once. */
  hasRead = false;
  readonly #wanted = new Map<string, string>();
  /** The keys whose value in the bucket may differ from the wanted one. */
  readonly #unsaved = new Set<string>();
  readonly #closed = new AbortController();
  #connection: NatsConnection | undefined;
  /** Absent until all of it has been read. A deleted key is in `stored`, without a value. */
  #bucket: { kv: KV; stored: Map<string, string | undefined> } | undefined;
  #saving: Promise<void> | undefined;

  constructor(private readonly deps: StoreDeps) {
    void this.#run();
  }

  /** Takes effect here at once, and is written as soon as NATS allows. Without a value it deletes one of its own. */
  set(key: string, value: string | undefined): void {
    if (this.#wanted.get(key) === value) return;
    if (value === undefined) this.#wanted.delete(key);
    else this.#wanted.set(key, value);
    if (this.entries.get(key) !== value)
      attempt(() => this.#connection?.publish(CHANGES_SUBJECT, JSON.stringify({ key, value })));
    this.#apply(key, value);
    this.#unsaved.add(key);
    this.#save().catch(() => {});
  }

  /** Deletes another hub's keys. If that hub is running, it writes them again. */
  async erase(keys: string[]): Promise<void> {
    const kv = this.#bucket?.kv;
    if (!kv) throw new Error("NATS cannot be reached");
    for (const key of keys) {
      await kv.delete(key);
      this.#apply(key, undefined);
    }
  }

  async close(): Promise<void> {
    await Promise.race([this.#save().catch(() => {}), sleep(CLOSE_MS, 0, { ref: false })]);
    this.#closed.abort();
    await this.#connection?.close();
  }

  async #run(): Promise<void> {
    const { signal } = this.#closed;
    while (!signal.aborted) {
      try {
        if (!this.#connection || this.#connection.isClosed()) this.#connection = await this.#connect();
        if (!signal.aborted) await this.#follow(this.#connection);
      } catch (error) {
        if (!signal.aborted) this.deps.onFault(messageOf(error));
        await sleep(CHECK_MS, 0, { signal }).catch(() => {});
      }
    }
    await this.#connection?.close();
  }

  async #connect(): Promise<NatsConnection> {
    const { servers, credentials } = this.deps;
    const connection = await connect({
      servers,
      name: "postern",
      // The client takes "tls://" for a plain address, and would go on without TLS if the server offered none.
      tls: servers.some((url) => url.startsWith("tls:")) ? {} : undefined,
      ...loginOf(credentials?.trim()),
      // Its own lookup would pass over /etc/hosts.
      resolve: false,
      timeout: 3000,
      pingInterval: 2000,
      maxPingOut: 2,
      reconnectTimeWait: 500,
      maxReconnectAttempts: -1,
    });
    connection.subscribe(CHANGES_SUBJECT, {
      callback: (error, message) => {
        const change = error ? undefined : parsed(changeSchema, message.string());
        if (change && !this.#decides(change.key)) this.#apply(change.key, change.value);
      },
    });
    return connection;
  }

  /** Reads the bucket and follows it. Returns when it has to be read anew, because it may have lost something. */
  async #follow(connection: NatsConnection): Promise<void> {
    const replicas = connection.info?.cluster ? 3 : 1;
    const kv = await new Kvm(connection).create(BUCKET, { history: 1, replicas, max_bytes: MAX_BUCKET_BYTES });
    const first = await stateOf(kv);
    const stored = new Map<string, string | undefined>();
    const watch = await kv.watch();
    let revision = 0;
    const checkRead = (): void => {
      if (!this.#bucket && stored.size >= first.keys) this.#reconcile(kv, stored);
    };
    const reading = (async () => {
      checkRead();
      for await (const entry of watch) {
        const { key } = entry;
        const value = entry.operation === "PUT" ? entry.string() : undefined;
        revision = entry.revision;
        if (stored.size < MAX_KEYS || stored.has(key)) stored.set(key, value);
        if (this.#decides(key)) this.#unsaved.add(key);
        else this.#apply(key, value);
        checkRead();
      }
    })().catch(() => {});
    try {
      for (let last = first; ; ) {
        const before = revision;
        await sleep(CHECK_MS, 0, { signal: this.#closed.signal });
        const isBehind = !this.#bucket || (last.revision > first.revision && revision < last.revision);
        if (isBehind && revision === before) return;
        const keys = stored.size;
        last = await stateOf(kv);
        if (last.incarnation !== first.incarnation || last.keys < keys) return;
        await this.#save();
        if (this.#bucket) this.deps.onFault(undefined);
      }
    } finally {
      watch.stop();
      await reading;
      this.#bucket = undefined;
    }
  }

  /** Forgets what the bucket no longer has, and writes what it lacks. */
  #reconcile(kv: KV, stored: Map<string, string | undefined>): void {
    [this.#bucket, this.hasRead] = [{ kv, stored }, true];
    for (const key of this.entries.keys()) {
      if (this.#decides(key)) this.#unsaved.add(key);
      else if (!stored.has(key)) this.#apply(key, undefined);
    }
    this.#save().catch(() => {});
  }

  #save(): Promise<void> {
    this.#saving ??= this.#writeUnsaved().finally(() => {
      this.#saving = undefined;
    });
    return this.#saving;
  }

  async #writeUnsaved(): Promise<void> {
    while (this.#bucket && this.#unsaved.size > 0) {
      const { kv, stored } = this.#bucket;
      const keys = [...this.#unsaved];
      for (let start = 0; start < keys.length; start += MAX_WRITES_AT_ONCE) {
        const writes = keys.slice(start, start + MAX_WRITES_AT_ONCE).map(async (key) => {
          const value = this.#wanted.get(key);
          if (stored.get(key) !== value) {
            await (value === undefined ? kv.delete(key) : kv.put(key, value));
            stored.set(key, value);
          }
          if (this.#wanted.get(key) === value) this.#unsaved.delete(key);
        });
        await Promise.all(writes);
      }
    }
  }

  #decides(key: string): boolean {
    return this.#wanted.has(key) || this.deps.isOwn(key);
  }

  #apply(key: string, value: string | undefined): void {
    if (this.entries.get(key) === value) return;
    if (value === undefined) this.entries.delete(key);
    else if (this.entries.size < MAX_KEYS || this.entries.has(key)) this.entries.set(key, value);
    else return;
    this.deps.onChange(key, value);
  }
}

/** `incarnation` changes when the bucket is made anew or gets another leader, which is when writes can be lost. */
async function stateOf(kv: KV): Promise<{ incarnation: string; keys: number; revision: number }> {
  const { created, cluster, state } = (await kv.status()).streamInfo;
  if (cluster && !cluster.leader) throw new Error("its key-value store has no leader");
  return { incarnation: `${created} ${cluster?.leader}`, keys: state.messages, revision: state.last_seq };
}

/** The secret is the text of a `.creds` file, an NKey seed, `USER:PASSWORD`, or a token. */
function loginOf(secret: string | undefined): Partial<ConnectionOptions> {
  if (secret === undefined) return {};
  if (secret.includes("BEGIN NATS USER JWT")) return { authenticator: credsAuthenticator(Buffer.from(`${secret}\n`)) };
  if (/^SU[A-Z2-7]{56}$/.test(secret)) return { authenticator: nkeyAuthenticator(Buffer.from(secret)) };
  const [user, ...password] = secret.split(":");
  return password.length > 0 ? { user, pass: password.join(":") } : { token: secret };
}
