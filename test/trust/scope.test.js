import fc from "fast-check";
import { expect, test } from "vitest";
import { decide } from "../../src/gate/decide/decide.ts";
import { configSchema } from "../../src/home/config/schema.ts";
import { DEFAULT_LIMITS, MODES, NO_PERMISSIONS } from "../../src/trust/grant.ts";
import { LEVELS } from "../../src/trust/labels/labels.ts";
import { scopeOf } from "../../src/trust/scope.ts";

const some = (...items) => fc.subarray(items);
const one = (...items) => fc.constantFrom(...items);
const FOLDERS = ["/w", "/w/a", "/w/a/b", "/w/ab", "/x", "/w/link"];
const real = (path) => path.replace(/^\/w\/link/, "/x");
const names = some("a", "ab", "a*", "b", "*");

const POWERS = {
  tools: names,
  read: some(...FOLDERS),
  write: some(...FOLDERS),
  hosts: some("*", "*.example", "a.example", "10.0.0.0/8", "10.0.0.1", "a.example:8080"),
  models: names,
  peers: names,
  units: names,
  commands: names,
  clearance: one(...LEVELS),
  compartments: some("hr", "sales"),
  mode: one(...MODES),
  expires: fc.integer({ min: 0, max: 9 }),
  limits: fc.record({ time_s: fc.integer({ min: 1, max: 2 * DEFAULT_LIMITS.time_s }) }, { requiredKeys: [] }),
};
const grant = fc
  .record(POWERS, { requiredKeys: ["tools", "read", "write", "hosts"] })
  .map((powers) => ({ ...NO_PERMISSIONS, ...powers }));
const link = fc.record(POWERS, { requiredKeys: [] });

const name = one("a", "ab", "b");
const label = fc.record({ level: one(...LEVELS), compartments: some("hr") });
const fact = fc.oneof(
  fc.record({ kind: one("read", "write"), path: one(...FOLDERS).map((folder) => real(`${folder}/f`)), label }),
  fc.record({
    kind: one("connect"),
    via: one("fetch", "command"),
    host: one("a.example", "b.example", "10.0.0.1"),
    port: one(443, 8080),
    address: one(undefined, "10.0.0.1"),
  }),
  fc.record({
    kind: one("run"),
    programs: fc.option(some("a", "b"), { nil: undefined }),
    risk: one("R0", "R1", "R2", "R3"),
  }),
  fc.record({ kind: one("model", "peer", "unit"), name, clearance: label }),
);

const { policy } = configSchema.parse({});
const posture = { label: { level: "public", compartments: [] }, untrusted: false, readings: [] };

test("no chain ever allows what its parent does not", { tags: "slow" }, () => {
  let allowed = 0;
  fc.assert(
    fc.property(
      grant,
      fc.array(link, { minLength: 1, maxLength: 4 }),
      name,
      fc.array(fact, { minLength: 8 }),
      (root, links, tool, facts) => {
        const [parent, child] = [links.slice(0, -1), links].map((chain) => scopeOf(root, chain, real));
        const freedom = (scope, one) => {
          const { objection } = decide({
            caller: "c",
            tool: { name: tool },
            facts: [one],
            scope,
            policy,
            posture,
            home: "/h",
            labelRules: [],
          });
          return ["deny", "ask", undefined].indexOf(objection?.decision);
        };
        for (const one of facts) {
          allowed += Number(freedom(child, one) === 2);
          expect(freedom(child, one)).toBeLessThanOrEqual(freedom(parent, one));
        }
        expect(child.expires ?? Infinity).toBeLessThanOrEqual(parent.expires ?? Infinity);
        expect(child.limits.time_s).toBeLessThanOrEqual(parent.limits.time_s);
      },
    ),
    { seed: 4, numRuns: 1500 },
  );
  expect(allowed).toBeGreaterThan(200);
});
