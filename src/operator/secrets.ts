import { usage } from "../lib/errors.ts";
import { changed, type Parts } from "./parts.ts";

export const actions = {
  async secretSet(parts: Parts, { name, value }: { name: string; value: string }): Promise<void> {
    if (value === "") throw usage(`The secret is empty. Pipe it in: postern secret set ${name} < FILE`);
    parts.secrets.set(name, value);
    await changed(parts, "secret set", { name });
  },

  secretList: ({ secrets }: Parts, _: object): string[] => secrets.names(),

  async secretRemove(parts: Parts, { name }: { name: string }): Promise<void> {
    parts.secrets.remove(name);
    await changed(parts, "secret remove", { name });
  },
};
