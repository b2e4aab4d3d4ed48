// Many devices in one process, for bench/scale.mjs, which bundles this with postern's source. Each is a whole device,
// with its own home, key, gate, journal and link. They lack only a sandbox and a control socket.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { assemble } from "../src/device/assemble.ts";
import { openNetwork } from "../src/device/network.ts";
import { homeAt, initHome } from "../src/home/home.ts";
import { perform } from "../src/operator/actions.ts";
import { fanOut } from "../src/peers/fan-out.ts";
import { decodeInvitation } from "../src/protocol/invitation.ts";

const MAX_JOINS = 5;

const devices = [];

async function untilAll(holds) {
  for (let left = devices; left.length > 0; await sleep(20)) left = left.filter((device) => !holds(device));
}

const isLinked = (device) => {
  const links = device.network.links();
  return links.length === 1 && links[0].state === "up";
};

const REQUESTS = {
  async join({ invitation, dir, names, hubs }) {
    const enrol = async (name) => {
      const home = homeAt(`${dir}/${name}`);
      initHome(home, name);
      // Else the join edits this three times, and each edit starts a program, which is slow from so large a process.
      fs.writeFileSync(home.config("postern.jsonc"), JSON.stringify({ name, hubs }));
      const device = assemble(home);
      // As at a first boot, a join that times out is tried again. On a busy machine some do.
      for (let tries = 1; ; tries++) {
        try {
          await perform(device, "fleetJoin", { invitation: decodeInvitation(invitation), name });
          break;
        } catch (error) {
          if (error.code === "peer_unreachable" && tries < MAX_JOINS) continue;
          console.error(`${name} did not join: ${error.message}`);
          process.exit(1);
        }
      }
      // Each hub names its cluster in its answer. A device that has not heard that would first link to all three.
      await perform(device, "fleetSync", {});
      await openNetwork(device, { port: 0 });
      devices.push(device);
    };
    const failed = (await fanOut(names, enrol, { parallel: 8 })).find(({ error }) => error);
    if (failed) throw new Error(`${failed.device} did not start: ${failed.error.message}`);
    await untilAll(isLinked);
  },

  removed: ({ name }) => untilAll((device) => !device.pins.find(name)),

  /** Resolves once each device that was linked at that hub is linked at another. */
  left: ({ hub }) =>
    untilAll((device) => {
      const [link] = device.network.links();
      return isLinked(device) && (link.via ?? link.hub) !== hub;
    }),
};

process.on("message", async ({ request, ...input }) => {
  await REQUESTS[request](input);
  process.send({});
});
process.on("disconnect", () => process.exit());
