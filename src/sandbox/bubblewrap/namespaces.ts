// Opens sockets inside a running sandbox's network, for the service. Node cannot enter a namespace, so a child process
// that nsenter has put there opens each socket and passes it back.
//
// The sandbox's default route leads over a veth pair into a second, empty namespace: its gateway. Every address is
// local there, so a listener accepts whatever was dialled on its port, and takes no port from the sandbox's own servers.
// Nothing leads out of the gateway.
import type { ChildProcess } from "node:child_process";
import type dgram from "node:dgram";
import { once } from "node:events";
import fs from "node:fs";
import type net from "node:net";
import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type { SandboxNetwork } from "../backend.ts";

const TIMEOUT_MS = 30_000;
/** One connection is usually followed by more, and starting the child takes as long as many. */
const LINGER_MS = 10_000;

/** Both ends have one hardware address, so neither needs ARP. The addresses are from reserved ranges. */
const MAC = "address 02:00:00:00:00:01 arp off mtu 65000";
const GATEWAY = `
batch() { printf '%s\\n' "$@" | $enter ip -batch -; }
set -e
enter=
batch "link set lo up" "link add eth0 ${MAC} type veth peer name eth0 ${MAC} netns $1" "link set eth0 up" \\
  "route add 240.0.0.2 dev eth0 table local" "route add local 0.0.0.0/0 dev lo"
batch "route add 100::2 dev eth0 table local" "route add local ::/0 dev lo" 2>/dev/null || :
enter="nsenter --net=$1"
batch "link set eth0 up" "address add 240.0.0.2/30 dev eth0" "route add default via 240.0.0.1"
batch "address add 100::2/126 dev eth0 nodad" "route add ::/0 via 100::1" 2>/dev/null || :
echo
read -r`;

/** A connection is paused from the start, so that the child reads nothing of a server's greeting. */
const CHILD = `
const open = {
  listen: (address) => net.createServer().listen(address),
  udp: ({ host, port }) => dgram.createSocket("udp4").bind(port, host),
  connect: (address) => net.connect(address).pause(),
};
process.on("disconnect", () => process.exit()).on("message", ({ id, kind, address }) => {
  const socket = open[kind](address).on("error", ({ code }) => process.send({ id, code }));
  socket.once(kind === "connect" ? kind : "listening", () => process.send({ id }, socket, () => socket.close?.()));
});`;

const NODE = [process.execPath, "-e", CHILD];

type Address = { host?: string; port: number };

/** Starts one of the host's programs with the rights of the user namespace that owns the sandbox. `more` are its descriptors from 4. */
type Enter = (words: string[], ...more: (number | "ipc")[]) => ChildProcess;

/** One network namespace, with a child process in it while sockets are asked for. */
class Namespace {
  #child: ChildProcess | undefined;
  #idle: NodeJS.Timeout | undefined;
  #next = 0;
  readonly #waiting = new Map<number, (code: string | undefined, socket?: unknown) => void>();

  constructor(private readonly start: () => ChildProcess) {}

  open<Socket>(kind: "listen" | "udp" | "connect", address: Address): Promise<Socket> {
    return new Promise((resolve, reject) => {
      const id = this.#next++;
      this.#child ??= this.#spawn();
      this.#closeAfter(TIMEOUT_MS);
      this.#waiting.set(id, (code, socket) => {
        this.#waiting.delete(id);
        if (this.#waiting.size === 0) this.#closeAfter(kind === "connect" ? LINGER_MS : 0);
        if (socket) resolve(socket as Socket);
        else reject(Object.assign(new Error(`its socket could not be opened (${code})`), { code }));
      });
      this.#child.send({ id, kind, address }, () => {});
    });
  }

  close(why = "the sandbox has ended"): void {
    this.#child?.kill("SIGKILL");
    this.#child = undefined;
    for (const answer of this.#waiting.values()) answer(why);
    clearTimeout(this.#idle);
  }

  #closeAfter(ms: number): void {
    clearTimeout(this.#idle);
    if (ms === 0) this.close();
    else this.#idle = setTimeout(() => this.close("ETIMEDOUT"), ms).unref();
  }

  #spawn(): ChildProcess {
    const child = this.start();
    const failed = (why: string): void => void (this.#child === child && this.close(why));
    let said = "";
    child.stderr?.on("data", (chunk) => (said ||= String(chunk).trim()));
    return child
      .on("message", ({ id, code }: { id: number; code?: string }, socket) => this.#waiting.get(id)?.(code, socket))
      .on("error", ({ message }) => failed(message))
      .on("close", () => failed(said));
  }
}

export class Namespaces implements SandboxNetwork {
  readonly #inside: Namespace;
  #gateway: Promise<{ namespace: Namespace; fd: number }> | undefined;

  constructor(
    private readonly pid: number,
    private readonly enter: Enter,
  ) {
    this.#inside = new Namespace(() => enter([`--net=/proc/${pid}/ns/net`, ...NODE], "ipc"));
  }

  listen(host: string, port: number): Promise<net.Server> {
    return this.#inside.open("listen", { host, port });
  }

  bindUdp(host: string, port: number): Promise<dgram.Socket> {
    return this.#inside.open("udp", { host, port });
  }

  connect(host: string, port: number): Promise<net.Socket> {
    return this.#inside.open("connect", { host, port });
  }

  async intercept(port: number): Promise<net.Server> {
    this.#gateway ??= this.#makeGateway();
    return (await this.#gateway).namespace.open("listen", { port });
  }

  close(): void {
    this.#inside.close();
    this.#gateway?.then(
      ({ namespace, fd }) => {
        namespace.close();
        fs.closeSync(fd);
      },
      () => {},
    );
  }

  /** The descriptor keeps the namespace alive. */
  async #makeGateway(): Promise<{ namespace: Namespace; fd: number }> {
    const child = this.enter(["unshare", "--net", "bash", "--norc", "-c", GATEWAY, "-", `/proc/${this.pid}/ns/net`]);
    const timer = setTimeout(() => child.kill("SIGKILL"), TIMEOUT_MS);
    const said = text(child.stderr as Readable);
    try {
      const isUp = await Promise.race([once(child.stdout as Readable, "data"), once(child, "exit").then(() => false)]);
      if (!isUp) throw new Error((await said).split("\n", 1)[0]);
      const fd = fs.openSync(`/proc/${child.pid}/ns/net`, "r");
      return { namespace: new Namespace(() => this.enter(["--net=/proc/self/fd/4", ...NODE], fd, "ipc")), fd };
    } finally {
      clearTimeout(timer);
      child.kill("SIGKILL");
    }
  }
}
