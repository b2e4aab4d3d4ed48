// The home's lock is a listening socket, which the kernel releases however its process dies. While the service holds
// the lock, the same socket is its control socket.
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { codeOf, Failure } from "../lib/errors.ts";
import { makeFolder, namesIn } from "../lib/fs/files.ts";
import { becomeOwner } from "../lib/fs/owner.ts";
import { randomId, sha256 } from "../trust/keys.ts";
import type { Home } from "./home.ts";

const TIMEOUT_MS = 30_000;

interface Lock {
  /** Makes this process the home's service: others now get a connection to it instead of waiting for the lock. */
  serve(onConnection: (socket: net.Socket) => void): void;
  release(): void;
}

/**
 * Takes the lock, or connects to the service that holds it. Waits while another command holds it.
 * Only a home's owner holds its lock, so root becomes that user here.
 */
export async function lockOrConnect(home: Home): Promise<{ lock: Lock } | { service: net.Socket }> {
  becomeOwner(home.dir);
  const folder = home.state("lock");
  makeFolder(folder);
  const deadline = performance.now() + TIMEOUT_MS;
  while (performance.now() < deadline) {
    const holder = await findHolder(folder);
    if (holder && (await isService(holder))) return { service: holder };
    if (!holder) {
      // Listen first and check for others second: of two processes that race, at least one sees the other.
      const name = `${randomId()}.sock`;
      const lock = await listenAs(folder, name);
      const other = lock && process.platform !== "win32" ? await findHolder(folder, name) : undefined;
      if (lock && !other) return { lock };
      other?.destroy();
      lock?.release();
    }
    await sleep(10 + Math.random() * 40);
  }
  throw new Failure("home_locked", `Another postern command has held ${home.dir} for too long. End it and try again.`);
}

/** A connection to the running service, if there is one. Takes no lock. */
export async function connectToService(home: Home): Promise<net.Socket | undefined> {
  const holder = await findHolder(home.state("lock"));
  return holder && (await isService(holder)) ? holder : undefined;
}

/** A socket path is limited to about 100 bytes, so a long one is made relative. Windows uses named pipes. */
function withAddress<T>(folder: string, name: string, use: (address: string) => T): T {
  if (process.platform === "win32") return use(`\\\\.\\pipe\\postern-${sha256(folder)}`);
  if (Buffer.byteLength(folder) < 80) return use(path.join(folder, name));
  const before = process.cwd();
  process.chdir(folder);
  try {
    return use(name);
  } finally {
    process.chdir(before);
  }
}

async function listenAs(folder: string, name: string): Promise<Lock | undefined> {
  let onConnection = (socket: net.Socket): void => void socket.destroy();
  const server = net.createServer((socket) => onConnection(socket.on("error", () => {})));
  const [temporary, file] = [`${name}.new`, path.join(folder, name)];
  try {
    withAddress(folder, temporary, (address) => server.listen(address));
    await once(server, "listening");
  } catch (error) {
    if (codeOf(error) === "EADDRINUSE") return undefined;
    throw error;
  }
  if (process.platform !== "win32") {
    // The socket gets its final name only once it listens, so one that refuses a connection is stale.
    fs.chmodSync(path.join(folder, temporary), 0o600);
    fs.renameSync(path.join(folder, temporary), file);
  }
  return {
    serve(handler) {
      onConnection = (socket) => {
        socket.write("\n");
        handler(socket);
      };
    },
    release() {
      fs.rmSync(file, { force: true });
      server.close();
    },
  };
}

async function findHolder(folder: string, own?: string): Promise<net.Socket | undefined> {
  const names = process.platform === "win32" ? ["pipe"] : namesIn(folder).filter((name) => name.endsWith(".sock"));
  for (const name of names.filter((name) => name !== own)) {
    const socket = withAddress(folder, name, (address) => net.connect(address));
    try {
      await once(socket, "connect");
      return socket.on("error", () => {});
    } catch (error) {
      if (codeOf(error) === "ECONNREFUSED") fs.rmSync(path.join(folder, name), { force: true });
      else if (codeOf(error) !== "ENOENT" && codeOf(error) !== "ECONNRESET") throw error;
    }
  }
  return undefined;
}

/** The service sends one byte to each new connection. A command that holds the lock closes the connection. */
const isService = (socket: net.Socket): Promise<boolean> =>
  new Promise((resolve, reject) => {
    const timer = setTimeout(() => {
      reject(new Failure("service_stuck", "The postern that holds this home does not answer. End it or restart it."));
      socket.destroy();
    }, TIMEOUT_MS);
    const finish = (greeting: boolean): void => {
      clearTimeout(timer);
      resolve(greeting);
    };
    socket.once("data", () => finish(true)).once("close", () => finish(false));
  });

/** Asks the running service to perform an action, over a connection to its control socket. */
export async function askService(
  socket: net.Socket,
  action: string,
  input: unknown,
  onEvent: (event: unknown) => void,
): Promise<unknown> {
  socket.write(`${JSON.stringify({ action, input })}\n`);
  try {
    for await (const line of createInterface(socket)) {
      const message = JSON.parse(line);
      if (message.failure) throw new Failure(message.failure.code, message.failure.message, message.failure.exit);
      if (!("event" in message)) return message.output;
      onEvent(message.event);
    }
  } finally {
    socket.destroy();
  }
  throw new Failure("service_gone", "The service stopped before it answered. Run the command again.");
}
