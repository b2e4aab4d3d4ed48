import { hasPassphrase } from "../../egress/credentials/ssh-key.ts";
import { Secrets } from "../../home/secrets.ts";
import { runProgram } from "../../host/program.ts";
import { type Finding, fault, ok } from "../findings.ts";
import { CHECK_TIMEOUT_MS, type Check } from "./check.ts";

/** Nothing is sent to the hosts. */
export const hostSecrets: Check = async ({ home, config, deps }) => {
  const entries = config?.hostSecrets ?? [];
  if (entries.length === 0) return [];
  const secrets = deps?.secrets ?? new Secrets(home);
  const needsSsh = entries.some(({ url }) => url.startsWith("ssh:"));
  const lacksSsh = needsSsh && (await runProgram(["ssh", "-V"], { timeoutMs: CHECK_TIMEOUT_MS })).fault !== undefined;
  return entries.map(({ url, secret }): Finding => {
    const [store, isSsh] = [`Run: postern secret set ${secret}`, url.startsWith("ssh:")];
    if (!secrets.names().includes(secret)) return fault(`${url} needs the secret ${secret}.`, store);
    if (isSsh && !secrets.get(secret).includes("PRIVATE KEY"))
      return fault(`${url} needs a private key, and the secret ${secret} is none.`, `${store} < KEY_FILE`);
    if (isSsh && hasPassphrase(secrets.get(secret)))
      return fault(`${url} needs a key without a passphrase, and the secret ${secret} has one.`, `${store} < KEY_FILE`);
    if (isSsh && lacksSsh) return fault(`${url} needs ssh on this device.`, "Install the package openssh-client.");
    return ok(`${url} has the secret ${secret}`);
  });
};
