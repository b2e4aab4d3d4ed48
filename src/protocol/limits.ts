const KIB = 1024;
const MIB = 1024 * KIB;

/** The limits of the protocol. A mechanism keeps its own beside its code. */
export const LIMITS = {
  bodyBytes: 8 * MIB,
  jsonDepth: 64,
  /** Values and keys in all, and keys in one object: of a request, and of a model's, connector's or peer's answer. */
  requestJson: { values: 200_000, keys: 10_000 },
  answerJson: { values: 500_000, keys: 50_000 },
  /** The memory charged to a caller for each JSON value or key that is parsed. */
  bytesPerValue: 128,
  /** What a tool's reply aims for. Editors cut longer ones, and not always at the end. */
  replyBytes: 12_000,
  epochMs: 60_000,
  /** How long after sending a client may sign again on `epoch_stale`. Past that the nonce may be forgotten. */
  resignMs: 30_000,
  /** Messages that one pinned key, with its sub-grants, may send in one epoch. */
  noncesPerEpoch: 500_000,
  /** What one pinned key may have in flight: requests, and the bytes of their bodies and unread answers. */
  requestsPerKey: 256,
  bytesPerKey: 64 * MIB,
  /** The same bytes for all keys together, and what each key may still hold once that is reached. */
  bytesInAll: 256 * MIB,
  bytesAssured: 2 * MIB,
  subgrantDepth: 4,
  /** A join, or a list of successions. */
  pairingBytes: 16 * KIB,
  /** For a connection and its TLS handshake, and for a device to accept a caller at its hub. */
  connectMs: 5000,
  hubPingMs: 20_000,
  hubMessageBytes: 64 * KIB,
  /** For each device at a hub: callers' connections at once, and tickets. */
  hubConnections: 64,
  hubTickets: 1024,
  /** Channels on a caller's trunk to a hub, and on a device's link. Few there, since a removal queues behind them. */
  trunkChannels: 512,
  linkChannels: 4,
  /** How many devices may hand one piece of work on. */
  hops: 4,
} as const;
