// The servers under test, each on loopback with a clean environment. They end with this process.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import os from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { newKey, PlainClient, SignedClient } from "./signed-client.mjs";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
export const BUNDLE = here("../build/postern.mjs");
export const MODULES = fs.realpathSync(here("node_modules"));
export const FILE_SERVER = `${MODULES}/@modelcontextprotocol/server-filesystem/dist/index.js`;

const root = fs.realpathSync(fs.mkdtempSync(`${os.tmpdir()}/postern-bench-`));
const env = { PATH: process.env.PATH, HOME: `${root}/nobody` };
const children = new Set();
process.on("exit", () => {
  for (const child of children) child.kill("SIGKILL");
  fs.rmSync(root, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

export const folder = () => fs.mkdtempSync(`${root}/f`);

const UNIT = fs.readFileSync(here("../config/postern.service"), "utf8");

/** What postern's systemd unit does to save memory. */
const OF_THE_UNIT = {
  flags: /^ExecStart=\{\{node\}\} (.*) \{\{/m.exec(UNIT)[1].split(" "),
  variables: Object.fromEntries([...UNIT.matchAll(/(MALLOC_\w+)=(\d+)/g)].map(([, name, value]) => [name, value])),
};

export function node(args, variables) {
  const child = spawn(process.execPath, args, { env: { ...env, ...variables }, stdio: ["pipe", "ignore", "ignore"] });
  children.add(child);
  return child.on("exit", () => children.delete(child));
}

async function freePort() {
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}

class Server {
  /** Resolves once the port takes a connection. */
  async start() {
    const port = await freePort();
    this.url = `http://127.0.0.1:${port}`;
    this.child = node(this.argv(port), this.variables);
    for (;;) {
      const socket = net.connect(port, "127.0.0.1");
      if (await once(socket, "connect").catch(() => false)) return socket.destroy() && this;
      if (this.child.exitCode !== null) throw new Error(`${this.argv(port).join(" ")} did not start.`);
      await sleep(4);
    }
  }

  async stop() {
    this.child.kill();
    await once(this.child, "exit");
  }
}

/** mcp-proxy in front of the official filesystem server. */
export class Bridge extends Server {
  constructor(work) {
    super();
    this.work = work;
  }

  argv(port) {
    const proxy = fs.realpathSync(`${MODULES}/.bin/mcp-proxy`);
    return [
      proxy,
      "--host",
      "127.0.0.1",
      "--port",
      port,
      "--server",
      "stream",
      "--",
      process.execPath,
      FILE_SERVER,
      this.work,
    ];
  }

  client() {
    return new PlainClient(this.url);
  }
}

export class Postern extends Server {
  home = `${folder()}/home`;
  flags = OF_THE_UNIT.flags;
  variables = OF_THE_UNIT.variables;

  /** A device with one caller, `bench`, that holds a grant of these flags. */
  static async create(config, ...flags) {
    const device = new Postern();
    await device.run("init");
    fs.writeFileSync(`${device.home}/config/postern.jsonc`, JSON.stringify(config));
    Object.assign(device, { jwk: JSON.parse(await device.run("id")), key: newKey() });
    fs.writeFileSync(`${device.home}.jwk`, JSON.stringify(device.key.jwk));
    await device.run("peer", "add", "bench", "--key", `${device.home}.jwk`);
    await device.run("grant", "bench", ...flags);
    return device;
  }

  async run(...args) {
    const options = { env, maxBuffer: Infinity };
    return (await promisify(execFile)(process.execPath, [BUNDLE, "--home", this.home, ...args], options)).stdout;
  }

  /** Performs many operator's actions through the running service's control socket, without a process for each. */
  async operate(action, input) {
    const [name] = fs.readdirSync(`${this.home}/state/lock`);
    const socket = net.connect(`${this.home}/state/lock/${name}`).setEncoding("utf8");
    socket.write(`${JSON.stringify({ action, input })}\n`);
    const { failure } = JSON.parse((await socket.toArray()).join(""));
    if (failure) throw new Error(failure.message);
  }

  /** Pins more keys, each with this grant. */
  async addPeers(count, flags) {
    const keys = Array.from({ length: count }, newKey);
    for (const { jwk } of keys) {
      const name = `p${Buffer.from(jwk.kid, "base64url").toString("hex", 0, 8)}`;
      await this.operate("peerAdd", { name, key: jwk });
      await this.operate("grant", { name, flags });
    }
    return keys;
  }

  argv(port) {
    return [...this.flags, BUNDLE, "serve", "--home", this.home, "--port", port];
  }

  client(key = this.key) {
    return new SignedClient(this.url, key, this.jwk);
  }
}
