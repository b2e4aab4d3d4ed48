// Where callers can find this device, and how `invite --listen` changes that.
import net from "node:net";
import os from "node:os";
import type { ConfigFile } from "../../home/config/config.ts";
import type { Config } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import { hubsBeside } from "../../home/route-cache.ts";
import { usage } from "../../lib/errors.ts";
import { MAX_ADDRESSES, MAX_HUBS, type Route } from "../../protocol/route.ts";
import { isLoopback } from "../../trust/hosts.ts";
import type { Identity } from "../../trust/keys.ts";
import type { Network } from "../action.ts";
import { keepAWayIn, type LockoutDeps } from "../remote/lockout.ts";

export interface AddressDeps {
  home: Home;
  identity: Identity;
  config: ConfigFile;
  pins: Pins;
  network?: Network;
}

type Listen = Config["listen"];

/** Bridges to this machine's own containers and virtual machines, which are seldom where a caller is. */
const VIRTUAL_INTERFACE = /^(docker|br-|veth|virbr|podman|cni|lxc|lxd)/;

const WILDCARDS = ["0.0.0.0", "::"];

const listeningOf = ({ network, config }: AddressDeps): Listen => network?.listening() ?? config.current.listen;

const originOf = ({ tls }: Listen, host: string, port: number | string): string =>
  `${tls ? "https" : "http"}://${net.isIPv6(host) ? `[${host}]` : host}:${port}`;

function parseAddress(typed: string): { host: string; port?: number } {
  if (net.isIPv6(typed)) return { host: typed };
  const [, ipv6, name, port] = /^(?:\[([\da-f:.]+)\]|([\w.-]+))(?::(\d{1,5}))?$/i.exec(typed.trim()) ?? [];
  const host = ipv6 ?? name;
  if (host && !/^\d+$/.test(host) && Number(port ?? 0) <= 65535) return { host, port: Number(port) || undefined };
  throw usage(`--listen "${typed}" is not an address. Give one like 0.0.0.0, 192.168.1.20 or 0.0.0.0:7717.`);
}

/** Opens the device at an address with TLS, now if it is serving, and at each start. */
export async function listenAt(deps: AddressDeps & LockoutDeps, typed: string): Promise<void> {
  const { config, network } = deps;
  if (config.fault) throw usage(`Mend the config first. ${config.fault}`);
  const before = listeningOf(deps);
  const { host, port = before.port } = parseAddress(typed);
  const listen = { host, port, tls: before.tls ?? "pinned" };
  keepAWayIn(deps, { listen });
  if (network) await network.listen(listen);
  else if (net.isIP(host) && !isLoopback(host) && ![...WILDCARDS, ...ownAddresses("::")].includes(host)) {
    throw usage(`${host} is not one of this machine's addresses. Pick another, or 0.0.0.0 for all.`);
  }
  config.edit([["listen", "host"], host], [["listen", "port"], port], [["listen", "tls"], listen.tls]);
}

/** The addresses that a wildcard stands for, the likeliest first. */
function ownAddresses(wildcard: string): string[] {
  return Object.entries(os.networkInterfaces())
    .flatMap(([name, addresses = []]) =>
      addresses.map((address) => ({ ...address, virtual: VIRTUAL_INTERFACE.test(name) })),
    )
    .filter(({ internal, family, scopeid }) => !internal && !scopeid && (family === "IPv4" || wildcard === "::"))
    .sort((a, b) => Number(a.virtual) - Number(b.virtual) || a.family.localeCompare(b.family))
    .map(({ address }) => address);
}

function hostsOf({ host }: Listen): string[] {
  if (!WILDCARDS.includes(host)) return [host];
  const addresses = ownAddresses(host).slice(0, MAX_ADDRESSES - 2);
  // The host name still works after DHCP hands out another address.
  const name = os.hostname().toLowerCase();
  const names = /^[a-z][a-z\d.-]*$/.test(name) && !isLoopback(name) ? [name] : [];
  return addresses.length > 0 ? [...addresses, ...names] : ["127.0.0.1"];
}

/** Whether the device listens on a wildcard address, and has only loopback. */
export function isOffline(deps: AddressDeps): boolean {
  const { host } = listeningOf(deps);
  return WILDCARDS.includes(host) && ownAddresses(host).length === 0;
}

/** The addresses and hubs that an invitation gives for this device. */
export function ownRoute(deps: AddressDeps): Route {
  const { publicUrl, hubs: hubNames } = deps.config.current;
  const listen = listeningOf(deps);
  const own = hubNames.map((name) => {
    const { url, otherUrls, tls, key } = deps.pins.named(name);
    if (!url) throw usage(`The hub ${name} has no address of its own. Remove it from "hubs" in the config.`);
    return { url, otherUrls, tls, key: key.x };
  });
  // The other hubs of their clusters, so that an invitation still works when one hub is down.
  const others = own.flatMap((hub) => hubsBeside(deps.home, hub, deps.identity.jwk.kid));
  const hubs = [...own, ...others.map(({ name: _, ...hub }) => hub)]
    .filter(({ key }, index, all) => index === all.findIndex((hub) => hub.key === key))
    .slice(0, MAX_HUBS);
  if (listen.port === 0) throw usage('"listen.port" is 0, so the port is not known yet. Start the service first.');
  const hidden = isLoopback(listen.host) && (publicUrl !== undefined || hubs.length > 0);
  // An operator's certificate is for the name in publicUrl, and seldom for an address.
  const named = typeof listen.tls === "object" && publicUrl !== undefined;
  const [url, ...otherUrls] = [
    ...(publicUrl ? [new URL(publicUrl).origin] : []),
    ...(hidden || named ? [] : hostsOf(listen)).map((host) => originOf(listen, host, listen.port)),
  ];
  return {
    url,
    otherUrls: otherUrls.length > 0 ? otherUrls : undefined,
    // Behind publicUrl there may be a proxy with a certificate of its own.
    tls: listen.tls === "pinned" && !publicUrl ? "pinned" : undefined,
    hubs: hubs.length > 0 ? hubs : undefined,
  };
}

/** Where a program on this machine finds the service, now or once it is started. */
export function localAddress({ config, url }: { config: ConfigFile; url?: string }): string {
  const { listen, publicUrl } = config.current;
  // A certificate that the operator supplies is valid only for the name in publicUrl.
  if (typeof listen.tls === "object" && publicUrl) return publicUrl;
  if (url && !url.startsWith("https:")) return url;
  const host = WILDCARDS.includes(listen.host) ? "127.0.0.1" : listen.host;
  return originOf(listen, host, url ? new URL(url).port || 443 : listen.port);
}
