import type { Command } from "commander";
import { peerNames, readPeer } from "../home/pins.ts";
import { milliseconds, timeout } from "../lib/duration.ts";
import { attempt, usage } from "../lib/errors.ts";
import { withTimeout } from "../lib/timeout.ts";
import { command, home, JSON_FLAG, show, tableOr } from "./common.ts";

interface Listed {
  name: string;
  addresses: string[];
  fingerprint: string;
  /** The name under which that fingerprint is pinned here. */
  peer?: string;
}

const NONE = "No device answered. One announces itself once it listens beyond loopback, and only on its own network.";
const CAUTION = "Anyone on this network can claim any of this. To pair, run `postern invite` on the device.";

export function discoverCommand(program: Command): void {
  command(program, "discover", "List the devices that announce themselves on this network.", "--wait 5s")
    .option("--wait <time>", "how long to listen for answers", "2s")
    .option(...JSON_FLAG)
    .action(async (options: { wait: string; json?: boolean }) => {
      if (!timeout.safeParse(options.wait).success) throw usage(`--wait "${options.wait}" is not a time such as 5s.`);
      const { discover } = await import("../peers/discover.ts");
      const peers = peerNames(home()).flatMap((name) => attempt(() => readPeer(home(), name)) ?? []);
      const pinned = new Map(peers.map(({ key, name }) => [key.kid, name]));
      const devices = new Map<string, Listed>();
      await withTimeout(milliseconds(options.wait), undefined, (signal) =>
        discover(signal, ({ name, kid, url }) => {
          const device = devices.get(`${kid} ${name}`) ?? {
            name,
            addresses: [],
            fingerprint: kid,
            peer: pinned.get(kid),
          };
          devices.set(`${kid} ${name}`, { ...device, addresses: [...device.addresses, url].sort() });
        }),
      );
      const listed = [...devices.values()].sort((a, b) => a.name.localeCompare(b.name));
      show(options, listed, () => [
        ...tableOr(NONE, listed, ({ name, addresses, fingerprint, peer = "" }) => ({
          NAME: name,
          ADDRESSES: addresses.join(", "),
          FINGERPRINT: fingerprint,
          "PINNED AS": peer,
        })),
        ...(listed.length > 0 ? ["", CAUTION] : []),
      ]);
    });
}
