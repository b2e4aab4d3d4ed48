import ipaddr from "ipaddr.js";

type Address = ipaddr.IPv4 | ipaddr.IPv6;

/** Where a connection goes. `host` is as a URL's hostname has it; `address` is what it resolved to, once known. */
export interface Target {
  host: string;
  port: number;
  address?: string;
}

interface HostRule {
  /** A name, `*.suffix` or `*`. */
  name?: string;
  ranges: [Address, number][];
  ports: number[];
}

const LOCALHOST = [ipaddr.parseCIDR("127.0.0.1/32"), ipaddr.parseCIDR("::1/128")];
const GLOBAL_IPV6 = ipaddr.IPv6.parseCIDR("2000::/3");

const bare = (host: string): string => host.replace(/^\[(.*)\]$/, "$1").replace(/\.$/, "");

/** An IPv4 address that is mapped into IPv6 counts as the IPv4 address. */
const addressOf = (host: string): Address | undefined => (ipaddr.isValid(host) ? ipaddr.process(host) : undefined);

/** Parses `docs.example.com`, `*.example.com`, `*`, an address or a CIDR range, with an optional `:port`. */
export function parseHostRule(text: string): HostRule | undefined {
  const [, written = text, port] = /^([^:]*|\[.*\](?:\/\d+)?|.*\/\d+):(\d{1,5})$/.exec(text) ?? [];
  if (port !== undefined && (Number(port) < 1 || Number(port) > 65535)) return undefined;
  const ports = port === undefined ? [80, 443] : [Number(port)];
  const host = written.replace(/[[\]]/g, "");
  // `8080` and `010.0.0.1` are addresses too, but hardly the ones that were meant.
  const [base = ""] = host.split("/");
  if (ipaddr.IPv4.isValid(base) && !ipaddr.IPv4.isValidFourPartDecimal(base)) return undefined;
  if (ipaddr.isValidCIDR(host)) return { ranges: [ipaddr.parseCIDR(host)], ports };
  const address = addressOf(host);
  if (address) return { ranges: [[address, address.kind() === "ipv4" ? 32 : 128]], ports };
  if (host === "*") return { name: host, ranges: [], ports };
  const [, star = "", domain] = /^(\*\.)?([\p{L}\p{N}_.-]+)$/u.exec(host) ?? [];
  if (!domain || !URL.canParse(`http://${domain}`)) return undefined;
  const name = star + bare(new URL(`http://${domain}`).hostname);
  return { name, ranges: name === "localhost" ? LOCALHOST : [], ports };
}

export function isLoopback(host: string): boolean {
  return bare(host).toLowerCase() === "localhost" || addressOf(bare(host))?.range() === "loopback";
}

/** Whether dialling `address` stays on the machine whose interfaces have the addresses `own`. */
export function isOwn(own: readonly string[], address: string): boolean {
  const parsed = addressOf(address.replace(/%.*/, ""));
  const same = (other: string): boolean => addressOf(other)?.toString() === parsed?.toString();
  return !parsed || parsed.range() === "loopback" || parsed.range() === "unspecified" || own.some(same);
}

function isPublic(address: Address): boolean {
  if (address instanceof ipaddr.IPv4) return address.range() === "unicast";
  // On an IPv6-only network, NAT64 is how every IPv4 host is reached.
  if (address.range() === "rfc6052") return isPublic(ipaddr.fromByteArray(address.toByteArray().slice(12)));
  return address.range() === "unicast" && address.match(GLOBAL_IPV6);
}

const inRanges = ({ ranges }: HostRule, address: Address): boolean =>
  ranges.some(([base, bits]) => base.kind() === address.kind() && address.match(base, bits));

function names(rule: HostRule, host: string): boolean {
  const literal = addressOf(host);
  if (literal) return inRanges(rule, literal);
  if (host === "localhost") return LOCALHOST.some(([address]) => inRanges(rule, address));
  return rule.name?.startsWith("*.") ? host.endsWith(rule.name.slice(1)) : rule.name === host;
}

const rulesOf = (list: readonly string[]): HostRule[] => list.flatMap((text) => parseHostRule(text) ?? []);

/**
 * How a host list reaches a target: by `name`, only through `*`, or not at all, because the host is `unlisted` or its
 * address is `private`. A name must be listed before it is looked up, since a lookup can carry data out.
 */
export function reach(list: readonly string[], target: Target): "name" | "*" | "unlisted" | "private" {
  const rules = rulesOf(list).filter(({ ports }) => ports.includes(target.port));
  const host = bare(target.host);
  const named = rules.some((rule) => names(rule, host));
  if (!named && !rules.some(({ name }) => name === "*")) return "unlisted";
  const address = addressOf(target.address ?? host);
  if (address && !isPublic(address) && !rules.some((rule) => inRanges(rule, address))) return "private";
  return named ? "name" : "*";
}

/** Whether each list of a chain of grants reaches a target other than through `*`. */
export const grantsByName = (lists: readonly string[][], target: Target): boolean =>
  lists.every((list) => reach(list, target) === "name");

/** Whether a list names a host, on any port and other than by `*`. */
export const listsHost = (list: readonly string[], host: string): boolean =>
  rulesOf(list).some((rule) => names(rule, bare(host)));

/** The ports on which a list lets commands reach a machine other than this one. */
export function remotePorts(list: readonly string[]): number[] {
  const remote = rulesOf(list).filter(({ name, ranges }) =>
    ranges.length > 0 ? ranges.some(([base]) => base.range() !== "loopback") : name !== "*",
  );
  return [...new Set(remote.flatMap(({ ports }) => ports))];
}

/** A socket's address as a URL's hostname would have it. */
export function hostOf(address: string): string {
  const parsed = addressOf(address);
  return parsed?.kind() === "ipv6" ? `[${parsed}]` : `${parsed ?? address}`;
}

/** The rule that would grant a target. */
export function ruleFor(host: string, port: number): string {
  const name = bare(host);
  if (port === 80 || port === 443) return name;
  return name.includes(":") ? `[${name}]:${port}` : `${name}:${port}`;
}
