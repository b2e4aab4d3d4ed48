import { expect, test } from "vitest";
import { decide } from "../../src/gate/decide/decide.ts";
import { configSchema } from "../../src/home/config/schema.ts";
import { NO_PERMISSIONS } from "../../src/trust/grant.ts";
import { scopeOf } from "../../src/trust/scope.ts";

const label = (level, ...compartments) => ({ level, compartments });
const read = (path, ...of) => ({ kind: "read", path, label: label(...(of.length > 0 ? of : ["internal"])) });
const write = (...args) => ({ ...read(...args), kind: "write" });
const connect = (host, more) => ({ kind: "connect", via: "fetch", host, port: 443, ...more });
const model = (level, more) => ({ kind: "model", name: "m", clearance: label(level), ...more });
const run = (more) => ({ kind: "run", command: "…", ...more });

const GRANT = {
  ...NO_PERMISSIONS,
  tools: ["t", "shell_*"],
  read: ["/r"],
  write: ["/w"],
  hosts: ["docs.example"],
  models: ["m"],
  peers: ["p"],
};
const TAINTED = { label: label("confidential") };
const UNTRUSTED = { untrusted: true };
const CLEARED = { clearance: "confidential" };

function verdict(fact, { grant, policy, posture, tool = "t", comesWith, neverAsks, ...more } = {}) {
  const { objection, risk } = decide({
    caller: "laptop",
    tool: { name: tool, comesWith, neverAsks },
    labelRules: [],
    home: "/w/home",
    facts: [fact].flat(),
    scope: scopeOf({ ...GRANT, ...grant }, [], (path) => path),
    policy: configSchema.parse({ policy }).policy,
    posture: { label: label("internal"), untrusted: false, readings: [], ...posture },
    ...more,
  });
  return objection ? `${objection.decision} ${objection.layer} ${objection.code}` : `allow ${risk}`;
}

// biome-ignore format: one row a case
test.each([
  ["a read in a readable folder", read("/r/a"), {}, "allow R0"],
  ["write implies read", read("/w/a"), {}, "allow R0"],
  ["a folder whose name only starts alike", read("/rx/a"), {}, "deny scope path_outside"],
  ["a write in a read-only folder", write("/r/a"), {}, "deny scope path_outside"],
  ["the home, even inside a granted folder", read("/w/home/certs/device.key"), {}, "deny scope path_outside"],
  ["one bad effect among good ones", [read("/r/a"), read("/x")], {}, "deny scope path_outside"],
  ["a tool that is not granted", [], { tool: "u" }, "deny scope tool_not_granted"],
  ["a tool that comes with a granted one", [], { tool: "u", comesWith: "t" }, "allow R0"],
  ["a lapsed grant", [], { grantMissing: true }, "deny scope grant_missing"],
  ["a read above the clearance", read("/r/a", "confidential"), {}, "deny scope not_cleared"],
  ["a write above the clearance", write("/w/a", "secret"), { grant: CLEARED }, "deny scope not_cleared"],
  ["another compartment", read("/r/a", "internal", "hr"), { grant: { compartments: ["sales"] } }, "deny scope not_cleared"],
  ["stored data above the clearance", { kind: "see", what: "job", label: label("secret") }, {}, "deny scope not_cleared"],
  ["a granted host", connect("docs.example"), {}, "allow R0"],
  ["an empty host list", connect("docs.example"), { grant: { hosts: [] } }, "deny scope host_not_granted"],
  ["* for a fetch", connect("any.example"), { grant: { hosts: ["*"] } }, "allow R0"],
  ["* for a command", connect("any.example", { via: "command" }), { grant: { hosts: ["*"] } }, "deny scope host_not_granted"],
  ["a granted name at a private address", connect("docs.example", { address: "10.0.0.1" }), {}, "deny scope address_private"],
  ["a listed program", run({ programs: ["ls"] }), { grant: { commands: ["ls"] } }, "allow R0"],
  ["an unlisted program", run({ programs: ["ls", "rm"] }), { grant: { commands: ["ls"] } }, "deny scope command_not_granted"],
  ["programs that cannot be told", run(), { grant: { commands: ["ls"] } }, "deny scope command_not_granted"],
  ["a model that is not granted", model("internal", { name: "n" }), {}, "deny scope model_not_granted"],
  ["a model that does not exist", model("internal", { clearance: undefined }), {}, "deny scope model_unknown"],
  ["data above the model's clearance", model("internal", TAINTED), {}, "deny scope model_not_cleared"],
  ["a peer that is not granted", { kind: "peer", name: "q" }, {}, "deny scope peer_not_granted"],
  ["a unit that is not granted", { kind: "unit", name: "app.service" }, {}, "deny scope unit_not_granted"],

  ["the deny list", [], { policy: { deny: ["t*"] } }, "deny policy tool_denied"],
  ["the deny list, through the tool it comes with", [], { tool: "u", comesWith: "t", policy: { deny: ["t"] } }, "deny policy tool_denied"],
  ["an empty allow list", [], { policy: { allow: [] } }, "deny policy tool_denied"],
  ["deny wins over allow", [], { policy: { allow: ["t"], deny: ["t"] } }, "deny policy tool_denied"],
  ["approveAt in auto mode", write("/w/a"), { grant: { mode: "auto" }, policy: { approveAt: "R1" } }, "ask policy approval_required"],
  ["R3 in auto mode", run({ risk: "R3" }), { grant: { mode: "auto" } }, "ask policy approval_required"],
  ["an unjudged command", run({ unjudged: true }), { tool: "shell_exec" }, "allow unjudged"],
  ["another unjudged call", run({ unjudged: true }), {}, "ask policy unjudged"],
  ["unjudged, denied by pattern", run({ unjudged: true }), { tool: "shell_exec", policy: { unjudged: { "*": "deny" } } }, "deny policy unjudged"],
  ["unjudged beside a judged R2", run({ unjudged: true, risk: "R2" }), { tool: "shell_exec" }, "ask mode approval_required"],
  ["a kill switch", [], { off: "all" }, "deny policy switched_off"],
  ["a rate limit", [], { overLimit: { tools: ["*"], calls: 1, per: "1m", waitMs: 1 } }, "deny policy rate_limited"],
  ["a call that demands the operator", { kind: "act", what: "x", risk: "R0", demands: "operator" }, { grant: { mode: "auto" } }, "ask policy operator_required"],
  ["a tool that never asks", [], { neverAsks: true, policy: { approveAt: "R0" } }, "allow R0"],

  ["plan reads", read("/r/a"), { grant: { mode: "plan" } }, "allow R0"],
  ["plan does not write", write("/w/a"), { grant: { mode: "plan" } }, "deny mode plan_only"],
  ["plan gives commands no network", connect("docs.example", { via: "command" }), { grant: { mode: "plan" } }, "deny mode plan_only"],
  ["ask asks at R1", write("/w/a"), { grant: { mode: "ask" } }, "ask mode approval_required"],
  ["accept-edits runs R1", write("/w/a"), {}, "allow R1"],
  ["accept-edits asks at R2", { kind: "peer", name: "p" }, {}, "ask mode approval_required"],
  ["auto runs R2", run({ risk: "R2" }), { grant: { mode: "auto" } }, "allow R2"],
  ["changing confidential data is one step higher", write("/w/a", "confidential"), { grant: { ...CLEARED, mode: "auto" } }, "allow R2"],

  ["tainted: reading", read("/r/a"), { posture: TAINTED }, "allow R0"],
  ["tainted: fetch", connect("docs.example"), { posture: TAINTED }, "deny posture network_closed"],
  ["tainted by a compartment", connect("docs.example"), { posture: { label: label("internal", "hr") } }, "deny posture network_closed"],
  ["below taintAt", connect("docs.example"), { posture: TAINTED, policy: { taintAt: "secret" } }, "allow R0"],
  ["tainted: a tool that reaches out", { kind: "act", what: "x", reaches: true }, { posture: TAINTED }, "deny posture network_closed"],
  ["tainted: an uncleared model", model("internal"), { posture: TAINTED }, "deny posture model_not_cleared"],
  ["tainted: a cleared model", model("secret"), { posture: TAINTED }, "allow R0"],
  ["tainted: writing down", write("/w/a"), { posture: TAINTED }, "deny posture write_down"],
  ["tainted: writing at its label", write("/w/a", "confidential"), { posture: TAINTED, grant: { ...CLEARED, mode: "auto" } }, "allow R2"],
  ["untrusted: fetch", connect("docs.example"), { posture: UNTRUSTED }, "deny posture network_closed"],
  ["untrusted: models stay open", model("internal"), { posture: UNTRUSTED }, "allow R0"],
  ["untrusted: R2 asks in auto mode", run({ risk: "R2" }), { posture: UNTRUSTED, grant: { mode: "auto" } }, "ask posture untrusted_content"],

  ["the first layer to deny names the verdict", write("/x"), { policy: { deny: ["t"] } }, "deny scope path_outside"],
  ["a later denial wins over an earlier ask", { kind: "peer", name: "p" }, { posture: TAINTED }, "deny posture network_closed"],
])("%s", (_, fact, circumstances, expected) => {
  expect(verdict(fact, circumstances)).toBe(expected);
});
