// The one host and port of an assessment.
import { usage } from "../../lib/errors.ts";
import { parseHostRule, reach, type Target } from "../../trust/hosts.ts";

export const showTarget = ({ host, port }: Target): string => `${host}:${port}`;

/** Normalises the host, so that the gate checks exactly what the program is given. */
export function parseTarget(text: string): Target {
  const [, host, port] = /^([\p{L}\p{N}_.-]+|\[[\da-f:.]+\]):(\d{1,5})$/iu.exec(text) ?? [];
  if (!host || !parseHostRule(text) || !URL.canParse(`http://${host}`)) {
    throw usage("target: expected one host and port, such as 192.168.1.20:443, nas.lan:22 or [fd00::2]:80");
  }
  return { host: new URL(`http://${host}`).hostname, port: Number(port) };
}

/** A host list that reaches the target alone. A name leads to a private address only if the rules list that too. */
export function onlyTarget(targets: readonly string[], target: Target, addresses: readonly string[]): string[] {
  const own = [showTarget(target)];
  const needed = addresses.filter(
    (address) => reach(own, { ...target, address }) === "private" && reach(targets, { ...target, address }) === "name",
  );
  return [...own, ...needed.map((address) => `${address.includes(":") ? `[${address}]` : address}:${target.port}`)];
}
