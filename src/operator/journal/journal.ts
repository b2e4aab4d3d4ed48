import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import { type Head, headFile, readHead } from "../../journal/checkpoint.ts";
import type { Journal } from "../../journal/journal.ts";
import { filesOf } from "../../journal/lines.ts";
import type { Clock } from "../../lib/clock.ts";
import { usage } from "../../lib/errors.ts";
import type { Identity, PublicJwk } from "../../trust/keys.ts";
import type { Changed } from "../action.ts";
import { type ListQuery, listPage } from "./list.ts";

interface JournalActionDeps {
  home: Home;
  identity: Identity;
  journal: Journal;
  clock: Clock;
  pins: Pins;
  changed: Changed;
}

/** Typing a time takes a moment, and clocks differ a little. */
const SLACK_MS = 60_000;

const iso = (time: number): string => new Date(time).toISOString();

/** Heads that were kept elsewhere, each with the name of its file. */
type KeptHeads = [string, Head][];

/** Verifies a home's own journal. It needs no lock. */
export async function verifyOwnJournal(home: Home, key: PublicJwk, kept: KeptHeads) {
  const folder = home.state("journal");
  // A new home has no head until just before its first record.
  const [hasRecords, head] = [filesOf(folder).length > 0, readHead(headFile(home))];
  const heads = new Map<string, Head | undefined>(hasRecords || head ? [[headFile(home), head], ...kept] : kept);
  return (await import("../../journal/verify/verify.ts")).verifyJournal(folder, key, heads);
}

export const actions = {
  journalList: ({ home }: JournalActionDeps, query: ListQuery) => listPage(home.state("journal"), query),

  journalVerify: ({ home, identity }: JournalActionDeps, { key, heads }: { key?: PublicJwk; heads: KeptHeads }) =>
    verifyOwnJournal(home, key ?? identity.jwk, heads),

  journalHead: ({ journal }: JournalActionDeps, _: object): Promise<Head> => journal.checkpoint(),

  clockShow: ({ clock }: JournalActionDeps, _: object): { device: string; system: string } => ({
    device: iso(clock.now()),
    system: iso(Date.now()),
  }),

  /** Without a time, it takes the system clock's. Returns the grants whose expiry the change bears on. */
  async clockSet(deps: JournalActionDeps, { time = Date.now() }: { time?: number }) {
    const { clock, pins, journal } = deps;
    if (time < Date.now() - SLACK_MS) {
      throw usage(`Device time is never behind the system clock, which says ${iso(Date.now())}. Correct that first.`);
    }
    const before = clock.now();
    clock.set(time);
    const now = clock.now();
    await deps.changed("clock set", { from: iso(before), to: iso(now) });
    await journal.checkpoint();
    // A restart takes its time from the journal.
    if (journal.fault) throw journal.fault;
    const grants = pins.all().flatMap(({ name, key }) => {
      const expires = pins.powers(key.kid)?.expires ?? 0;
      return expires > Math.min(before, now) ? { name, expires: iso(expires) } : [];
    });
    return { before: iso(before), device: iso(now), grants };
  },
};
