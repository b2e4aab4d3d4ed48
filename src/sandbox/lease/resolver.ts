// A sandbox's name server. It looks nothing up: each granted name gets a made-up address, so that a connection to that
// address tells which name was meant. The real lookup happens outside, once the gate has allowed the connection.
import type dgram from "node:dgram";

export const NAME_SERVER = "127.0.0.53";

/** A rule such as `*.example.com` covers any number of names. */
const MAX_NAMES = 4096;
/** A query that comes while this many are being answered is dropped, and its sender asks again. */
const MAX_PENDING_QUERIES = 64;
const MAX_QUERY_BYTES = 512;
const TTL_S = 5;
/** RFC 1035 section 4.1.1. */
const RCODE = { ok: 0, serverFailure: 2, noSuchName: 3 };
const HOST_NAME = /^(?:[a-z\d_-]+\.)*[a-z][a-z\d_-]*$/;

export class Resolver {
  /** By address. They lie in 240.0.0.0/4, which is reserved (RFC 1112), so no real host has one. */
  readonly names = new Map<string, string>();
  readonly #addresses = new Map<string, string>();
  #pending = 0;

  /** `admits` says whether a name is granted. `port` is the one that the query came from. */
  constructor(private readonly admits: (name: string, port: number) => Promise<boolean>) {}

  serve(socket: dgram.Socket): void {
    socket.on("error", () => {});
    socket.on("message", async (query, { address, port }) => {
      if (this.#pending >= MAX_PENDING_QUERIES || query.length > MAX_QUERY_BYTES) return;
      this.#pending++;
      try {
        socket.send(await this.#answer(query, port), port, address);
      } catch {
        // It was no query, or the sandbox has ended.
      } finally {
        this.#pending--;
      }
    });
  }

  async #answer(query: Buffer, port: number): Promise<Buffer> {
    const { default: dns } = await import("dns-packet");
    const { id, questions: [question] = [] } = dns.decode(query);
    if (!question) throw new Error("There is no question.");
    const reply = (code: number, address?: string): Buffer =>
      dns.encode({
        id,
        type: "response",
        flags: dns.RECURSION_DESIRED | dns.RECURSION_AVAILABLE | code,
        questions: [question],
        answers: address ? [{ type: "A", name: question.name, ttl: TTL_S, data: address }] : [],
      });
    const name = question.name.toLowerCase();
    if (!HOST_NAME.test(name)) return reply(RCODE.noSuchName);
    // A program asks for A and AAAA together, and one refusal is enough.
    if (question.type !== "A") return reply(RCODE.ok);
    if (!(await this.admits(name, port))) return reply(RCODE.noSuchName);
    const address = this.#addressOf(name);
    return reply(address ? RCODE.ok : RCODE.serverFailure, address);
  }

  #addressOf(name: string): string | undefined {
    if (!this.#addresses.has(name) && this.names.size < MAX_NAMES) {
      const number = this.names.size + 1;
      const address = `240.1.${number >> 8}.${number & 255}`;
      this.names.set(address, name);
      this.#addresses.set(name, address);
    }
    return this.#addresses.get(name);
  }
}
