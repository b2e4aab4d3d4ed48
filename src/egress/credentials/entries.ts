// Which entry of `hostSecrets` in the config covers a URL, and the header that it adds.
import { unescape as unescaped } from "node:querystring";
import type { HostSecret } from "../../home/config/schema.ts";
import { Failure } from "../../lib/errors.ts";
import type { Target } from "../../trust/hosts.ts";

const DEFAULT_PORTS: Record<string, number> = { "http:": 80, "https:": 443, "ssh:": 22, "git:": 9418 };

export const targetOf = (url: URL): Target => ({
  // The URL parser lowers the case of a web host only.
  host: url.hostname.toLowerCase(),
  port: Number(url.port || DEFAULT_PORTS[url.protocol]),
});

/** A program looks up `localhost` by itself, so its connection is known only by the address. */
export const namesOf = (host: string): string[] =>
  host === "127.0.0.1" || host === "[::1]" ? [host, "localhost"] : [host];

/** Whether a connection to `target` is one to the host and port of a URL. */
export function isAt(url: URL, target: Target): boolean {
  const { host, port } = targetOf(url);
  return port === target.port && namesOf(target.host).includes(host);
}

/** The URL parser has resolved `..`, but a server may also decode `..%2f`, even twice, or read `..;` as `..`. */
const mayClimb = (path: string): boolean => /(^|[/\\])\.\.([/\\;]|$)/.test(unescaped(unescaped(path)));

const prefixOf = (entry: URL): string => entry.pathname.replace(/\/+$/, "");

function covers(entry: URL, url: URL): boolean {
  const [ours, theirs, prefix] = [targetOf(entry), targetOf(url), prefixOf(entry)];
  if (entry.protocol !== url.protocol || ours.host !== theirs.host || ours.port !== theirs.port) return false;
  if (entry.protocol === "ssh:" && url.username !== "" && url.username !== entry.username) return false;
  return prefix === "" || (`${url.pathname}/`.startsWith(`${prefix}/`) && !mayClimb(url.pathname));
}

/** Of the entries with a URL's scheme, host and port, the one with the longest path that the URL lies under. */
export function entryFor(entries: readonly HostSecret[], url: URL): HostSecret | undefined {
  const depth = (entry: HostSecret): number => prefixOf(new URL(entry.url)).length;
  return entries.filter((entry) => covers(new URL(entry.url), url)).sort((a, b) => depth(b) - depth(a))[0];
}

export function headerOf({ secret, header, user }: HostSecret, value: string): Record<string, string> {
  if (user !== undefined) return { authorization: `Basic ${Buffer.from(`${user}:${value}`).toString("base64")}` };
  if (/[^ -~]/.test(value)) {
    const next = `The operator can store it again with: postern secret set ${secret}`;
    throw new Failure("secret_invalid", `The secret ${secret} is not one line of ASCII, as a header is. ${next}`);
  }
  return header ? { [header.toLowerCase()]: value } : { authorization: `Bearer ${value}` };
}
