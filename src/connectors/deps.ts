import type { Gate } from "../gate/gate.ts";
import type { Home } from "../home/home.ts";
import type { Secrets } from "../home/secrets.ts";
import type { Sandbox } from "../sandbox/sandbox.ts";
import type { Settings } from "./settings.ts";

export interface ConnectorDeps {
  home: Home;
  gate: Gate;
  secrets: Secrets;
  sandbox: Sandbox;
  /** For the URLs that the operator configured. It follows no redirect. */
  fetch: typeof fetch;
}

/** A connector's environment variables or HTTP headers, with the values of its secrets filled in. */
export const valuesOf = ({ env, secrets: bound }: Settings, secrets: Secrets): Record<string, string> => ({
  ...env,
  ...Object.fromEntries(Object.entries(bound).map(([key, name]) => [key, secrets.get(name)])),
});
