import { messageOf } from "../../lib/errors.ts";
import { fetchIssuerKeys } from "../../peers/issuer.ts";
import { fault, ok, warning } from "../findings.ts";
import type { Check } from "./check.ts";

export const oauth: Check = async ({ config, deps }) => {
  const issuer = config?.oauth?.issuer;
  const findings = (deps?.tokens.all() ?? []).flatMap(({ name, oauth }) =>
    oauth && oauth.issuer !== issuer
      ? warning(
          `${name} signs in at ${oauth.issuer}, which is not the issuer now.`,
          `Run: postern token remove ${name}`,
        )
      : [],
  );
  if (!issuer) return findings;
  if (!config.publicUrl?.startsWith("https:"))
    findings.push(warning("A hosted client cannot sign in.", 'Set "publicUrl" to the https address of this device.'));
  const reached = await fetchIssuerKeys(issuer).then(
    ({ keys }) => ok(`${issuer} publishes its keys (${keys.length})`),
    (error) => fault(messageOf(error), 'Check "oauth.issuer" in the config, and that the issuer runs.'),
  );
  return [reached, ...findings];
};
