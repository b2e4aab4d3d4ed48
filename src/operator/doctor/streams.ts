import { type Finding, fault, ok, warning } from "../findings.ts";
import { CHECK_TIMEOUT_MS, type Check } from "./check.ts";

/** It reports the service's own connections, since a second one could take a serial line's data. */
export const streams: Check = async ({ deps }) => {
  if (!deps) return [];
  const signal = AbortSignal.timeout(CHECK_TIMEOUT_MS);
  await Promise.all(deps.streams.names().map((name) => deps.streams.running(name)?.settled(signal)));
  return deps.streams.states().map(({ name, state, fault: why }): Finding => {
    if (state === "connected") return ok(`${name} is connected`);
    if (state === "idle" && !deps.url) return warning(`${name} is tried only by a running service.`);
    if (state === "idle") return warning(`No grant names ${name}.`, `Run: postern grant NAME --add --streams ${name}`);
    const remedy = why?.startsWith("EACCES")
      ? "Add the service's user to the group that owns it, such as dialout or adm, and restart the service."
      : `Check the source, and streams.${name} in the config. postern keeps trying.`;
    return fault(`${name} is not connected: ${why}`, remedy);
  });
};
