// Real nats-server processes with JetStream, each on a loopback address of its own. The benchmark uses this too.
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { Kvm } from "@nats-io/kv";
import { connect } from "@nats-io/transport-node";
import { until } from "./scratch.js";

const PATH = `${process.env.PATH}:/usr/sbin:${fileURLToPath(new URL("../programs/unpacked/usr/bin", import.meta.url))}`;

class Node {
  constructor(name, file) {
    Object.assign(this, { name, file });
  }

  async start() {
    this.log = "";
    this.process = spawn("nats-server", ["-c", this.file], { env: { PATH }, stdio: ["ignore", "ignore", "pipe"] });
    this.process.stderr.on("data", (chunk) => {
      this.log += chunk;
    });
    await once(this.process, "spawn");
    await until(() => {
      if (this.process.exitCode !== null) throw new Error(`nats-server ended: ${this.log}`);
      return this.log.includes("Server is ready");
    });
    this.url = `nats://${/client connections on (\S+)/.exec(this.log)[1]}`;
  }

  async kill() {
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }
}

export class Nats {
  /** `dir` holds their data, and `config` is added to each one's. */
  static async start(dir, { count = 3, config = "" } = {}) {
    const network = `127.${randomInt(1, 255)}.${randomInt(256)}`;
    const hosts = Array.from({ length: count }, (_, index) => `${network}.${index + 1}`);
    const routes = JSON.stringify(hosts.map((host) => `nats://${host}:16222`));
    const nodes = hosts.map((host, index) => {
      const cluster = `cluster { name: test, listen: "${host}:16222", advertise: "${host}:16222", routes: ${routes} }`;
      // A single server takes a free port, where the name `localhost` reaches it.
      const listen = count > 1 ? `${host}:14222` : "127.0.0.1:-1";
      const own = [`server_name: n${index}`, `listen: "${listen}"`, `jetstream { store_dir: "${dir}/n${index}" }`];
      fs.writeFileSync(`${dir}/n${index}.conf`, [...own, count > 1 ? cluster : "", config].join("\n"));
      return new Node(`n${index}`, `${dir}/n${index}.conf`);
    });
    await Promise.all(nodes.map((node) => node.start()));
    return Object.assign(new Nats(), { nodes, urls: nodes.map(({ url }) => url) });
  }

  /** Does something with the hubs' bucket. */
  async withBucket(use) {
    const connection = await connect({ servers: this.urls });
    try {
      return await use(await new Kvm(connection).open("postern"));
    } finally {
      await connection.close();
    }
  }

  /** The node that leads the hubs' bucket. */
  leader() {
    return until(async () => {
      const status = await this.withBucket((kv) => kv.status()).catch(() => {});
      return this.nodes.find(({ name }) => name === status?.streamInfo.cluster.leader);
    });
  }

  stop() {
    return Promise.all(this.nodes.map((node) => node.kill()));
  }
}
