// The gate by itself, with a journal whose backpressure lets a test act at the moment that a call waits.
import { expect, test } from "vitest";
import * as z from "zod";
import { Gate } from "../../src/gate/gate.ts";
import { Postures } from "../../src/gate/state/postures.ts";
import { Rates } from "../../src/gate/state/rates.ts";
import { Switches } from "../../src/gate/state/switches.ts";
import { Usage } from "../../src/gate/state/usage.ts";
import { configSchema } from "../../src/home/config/schema.ts";
import { NO_PERMISSIONS } from "../../src/trust/grant.ts";
import { folder } from "../rig/index.js";

const CALLER = { name: "laptop", root: "key", id: "key", narrowed: [] };

/** A gate with one tool, `t`. Its first call is delayed, and `meanwhile` runs during that delay. */
function delayingGate(meanwhile) {
  const dir = folder();
  const home = { state: (...names) => [dir, ...names].join("/") };
  const seen = [];
  const grant = { ...NO_PERMISSIONS, tools: ["t"] };
  const deps = {
    config: { refresh() {}, current: configSchema.parse({}) },
    labels: { for: () => ({ rules: [] }) },
    postures: new Postures(home),
    switches: new Switches(home),
    rates: new Rates(home),
    usage: new Usage(home),
    hooks: { has: () => true, before: async () => void seen.push("hook"), after() {} },
    grantOf: () => grant,
    now: Date.now,
  };
  let delay = 1;
  const journal = {
    quota: { waitMs: () => delay },
    async waitForQuota() {
      delay = 0;
      meanwhile(deps.switches);
    },
    reserve: { room: "anything", makeRoom() {} },
    async append() {},
    note() {},
  };
  const gate = new Gate(home, deps, journal);
  const run = async () => {
    seen.push("run");
    return { content: [] };
  };
  gate.registry.set("test", [{ name: "t", input: z.object({}), effects: () => [], run }]);
  return { seen, switches: deps.switches, call: async () => (await gate.call(CALLER, "t", {})).verdict };
}

test("a denial that ends while the call is delayed does not let it skip the before hook", async () => {
  const { seen, switches, call } = delayingGate((switches) => switches.set("all", true));
  switches.set("all", false);
  expect([(await call()).code, seen]).toEqual(["switched_off", []]);
  expect([(await call()).decision, seen]).toEqual(["allow", ["hook", "run"]]);
});

test("a denial that begins while the call is delayed stops it", async () => {
  const { seen, call } = delayingGate((switches) => switches.set("all", false));
  expect([(await call()).code, seen]).toEqual(["switched_off", ["hook"]]);
});
