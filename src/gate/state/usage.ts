import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { Ledger } from "../../home/ledger.ts";
import { within } from "../../lib/paths.ts";
import { allowsCommand, type Invocation } from "../../trust/commands.ts";
import type { Effect } from "../../trust/effects.ts";
import { nameCovers, type Permissions } from "../../trust/grant.ts";
import { reach } from "../../trust/hosts.ts";

const MAX_USED_ENTRIES = 1000;

const useSchema = z.object({ last: z.number(), calls: z.number(), denied: z.number(), used: z.array(z.string()) });

/** `used` holds entries of the grant, such as `hosts docs.example.com`. */
type Use = z.infer<typeof useSchema>;

const TRACKED = ["tools", "read", "write", "hosts", "models", "peers", "commands", "units", "streams"] as const;

const entries = (permissions: Permissions, key: (typeof TRACKED)[number], used: (entry: string) => boolean): string[] =>
  (permissions[key] ?? []).filter(used).map((entry) => `${key} ${entry}`);

function usedBy(permissions: Permissions, effect: Effect): string[] {
  switch (effect.kind) {
    case "read":
    case "write":
      return entries(permissions, effect.kind, (folder) => within(folder, effect.path));
    case "connect":
      return entries(permissions, "hosts", (rule) => reach([rule], effect) !== "unlisted");
    case "run": {
      const started = (pattern: string): boolean =>
        (effect.invocations ?? effect.programs?.map((name): Invocation => [name]) ?? []).some((one) =>
          allowsCommand(pattern, one),
        );
      // What a command opens cannot be seen, so it counts as using every folder.
      const folders = (["read", "write"] as const).flatMap((key) => entries(permissions, key, () => true));
      return [...folders, ...entries(permissions, "commands", started)];
    }
    case "model":
    case "peer":
    case "stream":
    case "unit":
      return entries(permissions, `${effect.kind}s`, (pattern) => nameCovers(pattern, effect.name));
    default:
      return [];
  }
}

/** What each pinned key has done with its grant, so that the operator can take back what it never needed. */
export class Usage {
  readonly #ledger: Ledger<Use>;

  constructor(home: Home) {
    this.#ledger = new Ledger(home.state("usage.json"), useSchema, 60_000);
  }

  of(root: string): Use | undefined {
    return this.#ledger.entries.get(root);
  }

  called(root: string, now: number, denied: boolean): void {
    const use = this.of(root) ?? { last: now, calls: 0, denied: 0, used: [] };
    this.#ledger.set(root, { ...use, last: now, calls: use.calls + 1, denied: use.denied + Number(denied) });
  }

  used(root: string, permissions: Permissions | undefined, tools: string[], effects: readonly Effect[]): void {
    const known = this.of(root)?.used;
    if (!permissions || !known) return;
    const held = entries(permissions, "tools", (pattern) => tools.some((name) => nameCovers(pattern, name)));
    for (const entry of [...held, ...effects.flatMap((effect) => usedBy(permissions, effect))]) {
      if (!known.includes(entry) && known.push(entry) > MAX_USED_ENTRIES) known.shift();
    }
  }

  unused(root: string, permissions: Permissions): string[] {
    const used = this.of(root)?.used ?? [];
    return TRACKED.flatMap((key) => entries(permissions, key, (entry) => !used.includes(`${key} ${entry}`)));
  }

  flush(): void {
    this.#ledger.flush();
  }
}
