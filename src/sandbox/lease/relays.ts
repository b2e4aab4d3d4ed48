// A wider grant takes a new sandbox, while jobs go on in the earlier one, which has a loopback of its own. So that
// later commands still reach those jobs' servers, their ports are relayed from the new sandbox's loopback.
import type net from "node:net";
import { pipeline } from "node:stream/promises";

interface Source {
  connect(port: number): Promise<net.Socket>;
}

export class Relays {
  readonly #open = new Map<number, { source: Source; servers: net.Server[] }>();

  /** `listen` takes a port on the new sandbox's loopback, where it can. */
  constructor(private readonly listen: (port: number, take: (socket: net.Socket) => void) => Promise<net.Server[]>) {}

  has(port: number): boolean {
    return this.#open.has(port);
  }

  /** Relays these ports and no others. */
  async keep(wanted: ReadonlyMap<number, Source>): Promise<void> {
    for (const [port, { source, servers }] of this.#open) {
      if (wanted.get(port) === source) continue;
      for (const server of servers) server.close();
      this.#open.delete(port);
    }
    const missing = [...wanted].filter(([port]) => !this.#open.has(port));
    const opening = missing.map(async ([port, source]) => {
      const servers = await this.listen(port, (socket) => relay(socket, source, port));
      if (servers.length > 0) this.#open.set(port, { source, servers });
    });
    await Promise.all(opening);
  }
}

async function relay(client: net.Socket, source: Source, port: number): Promise<void> {
  try {
    const server = await source.connect(port);
    server.allowHalfOpen = true;
    await Promise.all([pipeline(client, server), pipeline(server, client)]);
  } catch {
    client.destroy();
  }
}
