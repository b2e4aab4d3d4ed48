// Multicast DNS (RFC 6762) on each of this machine's networks, and the DNS-SD names (RFC 6763) that postern uses there.
import net from "node:net";
import os from "node:os";
import multicastDns from "multicast-dns";
import { attempt } from "../lib/errors.ts";

export const MDNS_PORT = 5353;
export const SERVICE = "_postern._tcp.local";

/** DNS names ignore case, so a key's id is spelled in hex there. */
export const labelOf = (kid: string): string => Buffer.from(kid, "base64url").toString("hex", 0, 16);

/** Browsing for this subtype finds only the device that has, or had, that key. */
export const subtypeOf = (kid: string): string => `_${labelOf(kid)}._sub.${SERVICE}`;

/** One interface, with one version of IP. */
export interface Network {
  name: string;
  family: "IPv4" | "IPv6";
  addresses: os.NetworkInterfaceInfo[];
}

export function networks(): Network[] {
  return Object.entries(attempt(os.networkInterfaces) ?? {}).flatMap(([name, all = []]) =>
    (["IPv4", "IPv6"] as const).flatMap((family) => {
      const addresses = all.filter((one) => !one.internal && one.family === family);
      // A URL cannot hold a link-local IPv6 address.
      return addresses.some(({ scopeid }) => !scopeid) ? { name, family, addresses } : [];
    }),
  );
}

/** Returns a test of whether an address is on the network itself, and not behind a router or on this machine's loopback. */
export function neighbourTest({ name, family, addresses }: Network): (address: string) => boolean {
  const type = family === "IPv4" ? "ipv4" : "ipv6";
  const subnets = new net.BlockList();
  for (const { address, cidr, scopeid } of addresses) {
    if (cidr && !scopeid) subnets.addSubnet(address, Number(cidr.split("/")[1]), type);
  }
  const zone = `%${zoneOf(name, addresses)}`;
  return (address) => address.endsWith(zone) || subnets.check(address, type);
}

const zoneOf = (name: string, addresses: Network["addresses"]): string | number =>
  process.platform === "win32" ? Math.max(...addresses.map(({ scopeid = 0 }) => scopeid)) : name;

/** A socket that sends on this network. It may hear the others too, so check each sender with `neighbourTest`. */
export function openSocket({ name, family, addresses }: Network): multicastDns.MulticastDNS {
  return family === "IPv4"
    ? multicastDns({ interface: addresses[0]?.address, bind: "0.0.0.0" })
    : multicastDns({ type: "udp6", ip: "ff02::fb", interface: `::%${zoneOf(name, addresses)}`, bind: "::" });
}
