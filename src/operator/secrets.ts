import type { Secrets } from "../home/secrets.ts";
import { usage } from "../lib/errors.ts";
import type { Changed } from "./action.ts";

interface SecretDeps {
  secrets: Secrets;
  changed: Changed;
}

export const actions = {
  async secretSet(deps: SecretDeps, { name, value }: { name: string; value: string }): Promise<void> {
    if (value === "") throw usage(`The secret is empty. Pipe it in: postern secret set ${name} < FILE`);
    deps.secrets.set(name, value);
    await deps.changed("secret set", { name });
  },

  secretList: ({ secrets }: SecretDeps, _: object): string[] => secrets.names(),

  async secretRemove(deps: SecretDeps, { name }: { name: string }): Promise<void> {
    deps.secrets.remove(name);
    await deps.changed("secret remove", { name });
  },
};
