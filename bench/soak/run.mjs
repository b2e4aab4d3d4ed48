// Breaks a device in every way that it claims to survive, and counts. Exits 1 if a promise was broken.
//   npm run soak -- [--short] [--seed N] [--minutes N] [PART…]
import { parseArgs } from "node:util";
import { needPrograms } from "../../scripts/programs.mjs";
import { cleanUp, inOwnMounts } from "./device.mjs";
import { Tally } from "./tally.mjs";

const PARTS = ["kills", "undo", "mix", "disk", "damage", "clock", "drops", "floods", "endurance"];
/** After its minutes, for the checks that end a part. */
const GRACE_MS = 10 * 60_000;

const { values, positionals } = parseArgs({
  options: {
    minutes: { type: "string", default: "30" },
    short: { type: "boolean" },
    seed: { type: "string", default: String(Date.now() % 1e6) },
  },
  allowPositionals: true,
});
if (
  ![values.seed, values.minutes].every((text) => /^\d+$/.test(text)) ||
  positionals.some((part) => !PARTS.includes(part))
) {
  console.error(`Usage: npm run soak -- [--short] [--seed N] [--minutes N] [${PARTS.join("|")}]…`);
  process.exit(2);
}
needPrograms({
  bwrap: "bubblewrap",
  curl: "curl",
  python3: "python3",
  faketime: "faketime",
  unshare: "util-linux",
  setpriv: "util-linux",
});
inOwnMounts();

console.log(`Seed ${values.seed}`);
let broken = 0;
for (const part of positionals.length > 0 ? positionals : PARTS) {
  const tally = new Tally(Number(values.seed), values.short, values.minutes * 60_000);
  const started = performance.now();
  const tooLong = setTimeout(
    () => {
      console.log(`${part}\n  BROKEN: it did not end`);
      process.exit(1);
    },
    values.minutes * 60_000 + GRACE_MS,
  );
  await (await import(`./${part}.mjs`)).default(tally).catch((error) => tally.holds(false, error.stack));
  await cleanUp();
  clearTimeout(tooLong);
  console.log([`${part} (${Math.round((performance.now() - started) / 1000)} s)`, ...tally.lines()].join("\n  "));
  broken += tally.broken.length;
}
console.log(`Broken promises: ${broken}`);
process.exit(broken > 0 ? 1 : 0);
