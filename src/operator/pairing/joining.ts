// Pairing, on the side that joins.
import { editConfig } from "../../home/config/edit.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { MAX_HUBS, type Route, routeOf } from "../../protocol/route.ts";
import { checkedJwk, type PublicJwk } from "../../trust/keys.ts";
import { changed, type Parts } from "../parts.ts";
import { checkPin } from "./peers.ts";

export const actions = {
  /** The name that an inviting device will get here. It is asked first, so that a clash spends no invitation. */
  joinName(parts: Parts, input: { name?: string; offered: string; key: string; hub?: boolean }): string {
    const key = checkedJwk({ kty: "OKP", crv: "Ed25519", x: input.key });
    if (key.kid === parts.identity.jwk.kid) throw usage("This device made the invitation. Run join on the other one.");
    const known = parts.pins.withId(key.kid);
    const plain = input.offered.replace(/[^\p{L}\p{N}_.-]+/gu, "-").replace(/^[_.-]+/, "");
    const name = input.name ?? known?.name ?? (plain.slice(0, 64) || "device");
    try {
      checkPin(parts, name, known?.key ?? key);
    } catch (error) {
      throw usage(`${messageOf(error)}\nTo give the inviting device another name here, add --name NAME.`);
    }
    if (input.hub && parts.config.current.hubs.filter((hub) => hub !== name).length >= MAX_HUBS) {
      throw usage(`A device has at most ${MAX_HUBS} hubs. Remove one from "hubs" in the config.`);
    }
    return name;
  },

  async joined(
    parts: Parts,
    input: { name: string; key: PublicJwk; route: Route; hub?: boolean; approver?: true },
  ): Promise<boolean> {
    const { home, pins, config } = parts;
    const { name, key, route } = input;
    checkPin(parts, name, key);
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
    await changed(parts, "join", { name, key: key.x, url: route.url });
    return parts.network !== undefined;
  },
};
