// Each parser gets damaged copies of good input. FUZZ_RUNS and FUZZ_SEED make a longer or another run.
import fc from "fast-check";
import { Failure } from "../../src/lib/errors.ts";

const { FUZZ_RUNS = 300, FUZZ_SEED = 1 } = process.env;

/** `share` is the part of the runs that a slow property gets. */
export const holds = (property, share = 1) =>
  fc.assert(property, { seed: Number(FUZZ_SEED), numRuns: Math.ceil(FUZZ_RUNS * share) });

const AWKWARD = [
  ..."\"'\\/%*?=:;,.-+@#()[]{}<>|$ \t\r\n\0\u00e9\u2028\ufeff\ud800\u{1f600}",
  ...["__proto__", "constructor", "null", "-1", "0", "1e999", "99999999999999999999", "%00", "%zz", "//", "/*", "::"],
];
const piece = fc.oneof(fc.constant(""), fc.constantFrom(...AWKWARD), fc.string({ maxLength: 4 }));
const place = fc.noBias(fc.nat(2 ** 20));

/** One of these texts, with up to three pieces cut, inserted, replaced or doubled. */
export const damaged = (...samples) =>
  fc
    .tuple(
      fc.constantFrom(...samples),
      fc.array(fc.tuple(place, fc.nat(6), fc.option(piece)), { minLength: 1, maxLength: 3 }),
    )
    .map(([sample, edits]) =>
      edits.reduce((text, [where, length, added]) => {
        const at = where % (text.length + 1);
        return text.slice(0, at) + (added ?? text.slice(at, at + length).repeat(2)) + text.slice(at + length);
      }, sample),
    );

const pathsIn = (value) =>
  Object.entries(typeof value === "object" ? (value ?? {}) : {}).flatMap(([key, inner]) => [
    [key],
    ...pathsIn(inner).map((path) => [key, ...path]),
  ]);

const anything = fc.oneof(
  fc.constantFrom(undefined, null, 0, -1, 1e300, true, "", [], {}, [null], { toString: null }, ...AWKWARD),
  fc.jsonValue({ maxDepth: 2 }),
);

/** A JSON value with one member, at any depth, removed or replaced. */
export const reshaped = (sample) =>
  fc.tuple(fc.noBias(fc.constantFrom(...pathsIn(sample))), anything).map(([path, value]) => {
    const copy = structuredClone(sample);
    path.slice(0, -1).reduce((inner, key) => inner[key], copy)[path.at(-1)] = value;
    return JSON.parse(JSON.stringify(copy));
  });

/** What a parser returns, or undefined if it refuses in the expected way. Any other error fails the test. */
export function unlessRefused(parse) {
  try {
    return parse();
  } catch (error) {
    if (error instanceof Failure) return undefined;
    throw error;
  }
}
