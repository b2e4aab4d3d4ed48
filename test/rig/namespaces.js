// Machines that are network namespaces, and cables between them. None has a way to the host's network.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { Device } from "./device.js";
import { fresh } from "./pairing.js";
import { atEnd } from "./scratch.js";

/** Starts a program that ends with the test file. */
export function start([program, ...args]) {
  const child = spawn(program, args, { stdio: ["pipe", "pipe", "inherit"] });
  atEnd(() => child.kill("SIGKILL"));
  return child;
}

async function namespace(...under) {
  const holder = start([...under, "--net", "sh", "-c", "ip link set lo up && echo && exec cat"]);
  await once(holder.stdout, "data");
  return {
    pid: holder.pid,
    inside: ["nsenter", `--target=${holder.pid}`, "--user", "--net", "--preserve-credentials"],
  };
}

export const runIn = ({ inside: [program, ...args] }, script) =>
  execFileSync(program, [...args, "sh", "-ec", script], { encoding: "utf8" });

/** Only for tests in test/e2e/, where each command is a real process. */
export async function namespaces() {
  const world = await namespace("unshare", "--map-root-user");
  return {
    /** A machine with no home, and no network until it is wired. */
    async machine() {
      const { pid, inside } = await namespace(...world.inside, "unshare");
      return Object.assign(fresh(), {
        pid,
        inside,
        spawn(args, options) {
          return Device.prototype.spawn.call(this, args, { ...options, wrapper: inside });
        },
      });
    },

    /** A cable, with the addresses 10.NET.0.1 and 10.NET.0.2. */
    wire(net, ...ends) {
      runIn(world, `ip link add eth${net} netns ${ends[0].pid} type veth peer name eth${net} netns ${ends[1].pid}`);
      for (const [index, end] of ends.entries())
        runIn(end, `ip addr add 10.${net}.0.${index + 1}/24 dev eth${net}; ip link set eth${net} up`);
    },
  };
}
