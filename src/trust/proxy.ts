import { Failure } from "../lib/errors.ts";
import { isLoopback, listsHost } from "./hosts.ts";

const variable = (name: string): string => (process.env[name.toLowerCase()] || process.env[name] || "").trim();

/** As with curl, an entry of NO_PROXY covers its subdomains, and may be an address or a range. */
function bypassed(host: string): boolean {
  const entries = variable("NO_PROXY").split(/[\s,]+/);
  const rules = entries.map((entry) => entry.replace(/^\*?\./, "")).flatMap((entry) => [entry, `*.${entry}`]);
  return entries.includes("*") || listsHost(rules, host);
}

/** The proxy that the operator's environment names for a URL. A proxy's loopback is not ours, so that goes direct. */
export function proxyFor(url: URL): URL | undefined {
  const name = url.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  const value = variable(name);
  if (!value || isLoopback(url.hostname) || bypassed(url.hostname)) return undefined;
  const proxy = URL.parse(value.includes("://") ? value : `http://${value}`);
  if (proxy?.protocol === "http:" || proxy?.protocol === "https:") return proxy;
  // The value may hold a password, so it is not repeated.
  throw new Failure(
    "proxy_invalid",
    `The service's ${name} is not an http:// or https:// URL. The operator must mend it.`,
  );
}
