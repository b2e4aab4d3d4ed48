// Shows a hub's cluster, and removes a hub that is gone for good.
import type { ConfigFile } from "../home/config/config.ts";
import type { Secrets } from "../home/secrets.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { didYouMean } from "../lib/text.ts";
import { connect } from "../peers/reach.ts";
import type { ClusterHub } from "../protocol/cluster.ts";
import { jwkOf } from "../trust/keys.ts";
import type { Changed } from "./action.ts";

export interface ClusterState {
  /** `invited` counts the devices that a hub has granted a link, and `linked` those that are linked to it now. */
  hubs: (ClusterHub & { isSelf: boolean; invited: number; linked: number })[];
  fault?: string;
}

export interface ClusterControl {
  readonly hubs: ClusterHub[];
  state(): ClusterState;
  /** `key` is the `x` of the hub's key. */
  remove(key: string): Promise<void>;
}

export interface ClusterActionDeps {
  config: ConfigFile;
  secrets: Secrets;
  changed: Changed;
  cluster?: ClusterControl;
}

function clusterOf({ config, secrets, cluster }: ClusterActionDeps): ClusterControl {
  // This fails if the secret is missing, and says how to store it.
  if (config.current.cluster?.secret) secrets.get(config.current.cluster.secret);
  if (cluster) return cluster;
  if (config.current.cluster) throw usage("Only a running hub knows its cluster. Start it with: postern serve");
  throw usage(`This device is in no cluster. To put a hub in one, set "cluster" in ${config.file}.`);
}

/** Why this hub cannot hand callers on to that one, if it cannot. */
const whyUnreachable = (hub: ClusterHub): Promise<string | undefined> =>
  connect({ ...hub, key: jwkOf(hub.key) }).then(
    (socket) => void socket.destroy(),
    (error) => messageOf(error).split("\n")[0],
  );

export const actions = {
  async clusterStatus(deps: ClusterActionDeps, _: object) {
    const { hubs, fault } = clusterOf(deps).state();
    const probes = hubs.map(async (hub) => {
      const { name, url, key, isSelf, invited, linked } = hub;
      const unreachable = isSelf ? undefined : await whyUnreachable(hub);
      return { name, url, fingerprint: jwkOf(key).kid, isSelf, invited, linked, unreachable };
    });
    return { hubs: await Promise.all(probes), fault };
  },

  /** `name` may also be a fingerprint. Returns how many devices that hub had invited. */
  async clusterRemove(deps: ClusterActionDeps, { name }: { name: string }): Promise<{ invited: number }> {
    const cluster = clusterOf(deps);
    const { hubs } = cluster.state();
    const [hub, another] = hubs.filter((one) => one.name === name || jwkOf(one.key).kid === name);
    const names = hubs.map((one) => one.name);
    if (!hub) throw usage(`The cluster has no hub named "${name}". ${didYouMean(name, names)}`);
    if (another) throw usage(`Several hubs are named ${name}. Give the fingerprint from: postern cluster status`);
    if (hub.isSelf || !(await whyUnreachable(hub))) {
      throw usage(`${name} is running, and would join again. To take it out, remove "cluster" from its config.`);
    }
    await cluster.remove(hub.key).catch((error) => {
      throw new Failure("cluster_unreachable", `${name} is not removed: ${messageOf(error)}. Run this again later.`);
    });
    await deps.changed("cluster remove", { name: hub.name, key: hub.key });
    return { invited: hub.invited };
  },
};
