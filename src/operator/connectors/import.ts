import type { Imported } from "../../connectors/setup/imported.ts";
import type { Prompt } from "../../connectors/setup/program.ts";
import { usage } from "../../lib/errors.ts";
import { type Channel, changed, type Parts } from "../parts.ts";
import { actions as connectors, type Reviewed } from "./connectors.ts";
import { checkNewName } from "./settings.ts";

const LONGEST_SECRET_NAME = 64;

/** The secret that each hidden value goes into. */
export const secretsFor = (name: string, { hidden }: Imported): Record<string, string> =>
  Object.fromEntries(Object.keys(hidden).map((key) => [key, `${name}.${key}`.slice(0, LONGEST_SECRET_NAME)]));

export const actions = {
  /** Stores one server's values as secrets, and adds it. The secrets stay if it does not start, for the next try. */
  async connectorImport(
    parts: Parts,
    { name, server, hosts, prompt }: { name: string; server: Imported; hosts?: string[]; prompt?: Prompt },
    channel: Channel,
  ): Promise<Reviewed> {
    checkNewName(parts, name);
    const { hidden, ...flags } = server;
    const secrets = secretsFor(name, server);
    const stored = parts.secrets.names();
    const other = Object.entries(secrets).find(
      ([key, secret]) => stored.includes(secret) && parts.secrets.get(secret) !== hidden[key],
    );
    if (other)
      throw usage(`The secret ${other[1]} holds another value. Remove it first: postern secret remove ${other[1]}`);
    for (const [key, secret] of Object.entries(secrets).filter(([, secret]) => !stored.includes(secret))) {
      parts.secrets.set(secret, hidden[key] as string);
      await changed(parts, "secret set", { name: secret });
    }
    return connectors.connectorAdd(
      parts,
      { name, flags: { ...flags, secrets, hosts: flags.command && hosts }, prompt },
      channel,
    );
  },
};
