// Pairing, on the side that joins.
import type { ConfigFile } from "../../home/config/config.ts";
import { editConfig } from "../../home/config/config.ts";
import type { Home } from "../../home/home.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { MAX_HUBS, type Route, routeOf } from "../../protocol/route.ts";
import { checkedJwk, type Identity, type PublicJwk } from "../../trust/keys.ts";
import type { Changed, Network } from "../action.ts";
import type { CallerStores } from "../grants/callers.ts";
import { checkPin } from "./peers.ts";

interface JoinDeps extends CallerStores {
  home: Home;
  config: ConfigFile;
  identity: Identity;
  changed: Changed;
  network?: Network;
}

export const actions = {
  /** The name that an inviting device will get here. It is checked before joining, so a clash uses up no invitation. */
  joinName(deps: JoinDeps, input: { name?: string; offered: string; key: string; hub?: boolean }): string {
    const key = checkedJwk({ kty: "OKP", crv: "Ed25519", x: input.key });
    if (key.kid === deps.identity.jwk.kid) throw usage("This device made the invitation. Run join on the other one.");
    const known = deps.pins.withId(key.kid);
    const plain = input.offered.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[_.-]+/, "");
    const name = input.name ?? known?.name ?? (plain.slice(0, 64) || "device");
    try {
      checkPin(deps, name, known?.key ?? key);
    } catch (error) {
      throw usage(`${messageOf(error)}\nTo give the inviting device another name here, add --name NAME.`);
    }
    if (input.hub && deps.config.current.hubs.filter((hub) => hub !== name).length >= MAX_HUBS) {
      throw usage(`A device has at most ${MAX_HUBS} hubs. Remove one from "hubs" in the config.`);
    }
    return name;
  },

  /** Pins the inviting device. Returns whether a service is running here. */
  async joined(
    deps: JoinDeps,
    input: { name: string; key: PublicJwk; route: Route; hub?: boolean; approver?: true },
  ): Promise<boolean> {
    const { home, pins, config } = deps;
    const { name, key, route } = input;
    checkPin(deps, name, key);
    pins.save({
      ...pins.find(name),
      name,
      key,
      subgrant: undefined,
      ...routeOf(route),
      ...(input.approver && { answeredFor: true }),
    });
    if (input.hub) {
      editConfig(home, [["hubs"], [...new Set([...config.current.hubs, name])]]);
      config.refresh();
    }
    await deps.changed("join", { name, key: key.x, url: route.url });
    return deps.network !== undefined;
  },
};
