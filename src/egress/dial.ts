import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import type { EffectVerdict } from "../trust/effects.ts";
import type { Connection } from "./connection.ts";

/** RFC 8305 section 5: how long an address has to itself before the next one is tried beside it. */
const HEAD_START_MS = 250;
const MAX_ADDRESSES = 4;

export interface Dialled {
  socket: net.Socket;
  verdict: EffectVerdict;
}

/** Alternates the families, so that a broken IPv6 route costs one head start. */
function inTurn(addresses: readonly string[]): string[] {
  const family = net.isIP(addresses[0] ?? "");
  const first = addresses.filter((address) => net.isIP(address) === family);
  const second = addresses.filter((address) => net.isIP(address) !== family);
  return addresses.flatMap((_, index) => [first[index] ?? [], second[index] ?? []].flat());
}

/** Connects to whichever address answers first. Node can do that too, but not with a journal record before each try. */
export async function dial(connection: Connection, addresses: readonly string[]): Promise<Dialled> {
  const sockets: net.Socket[] = [];
  const attempts: Promise<Dialled & { address: string }>[] = [];
  for (const address of inTurn(addresses).slice(0, MAX_ADDRESSES)) {
    const verdict = await connection.judge(address);
    const socket = net.connect({ host: address, port: connection.effect.port, noDelay: true });
    sockets.push(socket);
    attempts.push(connection.ready(socket, "connect").then(() => ({ socket, verdict, address })));
    if (await Promise.race([Promise.any(attempts).catch(() => false), sleep(HEAD_START_MS, false)])) break;
  }
  const winner = await Promise.any(attempts).catch(({ errors }: AggregateError) => Promise.reject(errors.at(-1)));
  for (const socket of sockets) if (socket !== winner.socket) socket.destroy();
  connection.effect = { ...connection.effect, address: winner.address };
  return winner;
}
