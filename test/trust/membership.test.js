import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { hashOf, proofBy, signAs, signEnrolment } from "../../src/protocol/fleet.ts";
import { FleetDevices } from "../../src/trust/fleet-devices.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import { MembershipLog, signEntry } from "../../src/trust/membership.ts";

const newKey = () => identityOf(newKeyPem());
const x = ({ jwk }) => jwk.x;

/** A person's keys, the change that invites them, and the one with which they join. */
function person(name, isOperator = false) {
  const [invitation, key, signer, operator] = [newKey(), newKey(), newKey(), newKey()];
  const add = { kind: "add", key: x(invitation), name, operator: isOperator };
  const join = {
    ...{ kind: "person", id: x(invitation), key: x(key), signer: x(signer), ticket: x(signer) },
    proof: proofBy(key, `signer ${x(signer)}`),
    ...(isOperator && { operator: { key: x(operator), proof: proofBy(operator, `operator for ${x(key)}`) } }),
  };
  return { id: x(invitation), invitation, key, operator, add, join };
}

const [recovery, ann, bob, eve] = [newKey(), person("ann", true), person("bob", true), person("eve")];
const create = { kind: "create", name: "plant", recovery: x(recovery) };
const first = signEntry(ann.operator, undefined, [create, ann.add, ann.join, bob.add, bob.join, eve.add]);

function logOf(...entries) {
  const log = new MembershipLog(hashOf(first));
  for (const entry of [first, ...entries]) log.accept([entry]);
  return log;
}

function append(log, signer, ...changes) {
  const entry = signEntry(signer, log, changes);
  expect(log.accept([entry])).toEqual([entry]);
  return entry;
}

const grant = (to, role) => ({ kind: "grant", person: ann.id, to, flags: { role }, at: 0 });
const remove = (...keys) => ({ kind: "remove", keys: keys.map(x) });
const roleAt = (log, ...tags) => log.state.grantAt(ann.id, { key: "device", tags })?.flags?.role;
const names = (log) => log.state.present().map(({ name }) => name);

describe("nobody can forge", () => {
  const good = signEntry(ann.operator, logOf(), [grant(["@all"], "reader")]);
  const { signature: _, ...body } = good;

  test.each([
    ["a stranger's entry", signEntry(newKey(), logOf(), good.changes)],
    ["one by an operator's everyday key", signEntry(ann.key, logOf(), good.changes)],
    ["a changed one", { ...good, changes: [grant(["@all"], "coder")] }],
    ["one with a wrong number", signAs(ann.operator, "entry", { ...body, seq: 9 })],
    ["one whose parent is unknown", signAs(ann.operator, "entry", { ...body, parents: [x(recovery)] })],
    ["another fleet's first entry", signEntry(newKey(), undefined, [create])],
    ["an invitation's grant", signEntry(eve.invitation, logOf(), [eve.join, ...good.changes])],
    ["an invitation's operator key", signEntry(eve.invitation, logOf(), [{ ...bob.join, id: eve.id }])],
    ["a join with another's key", signEntry(eve.invitation, logOf(), [{ ...eve.join, key: x(newKey()) }])],
    ["an entry that is too long", signEntry(ann.operator, logOf(), [grant(["@all"], "r".repeat(50_000))])],
  ])("%s", (_, entry) => {
    const log = logOf();
    expect(log.accept([entry])).toEqual([]);
    expect(log.accept([good])).toEqual([good]);
  });

  test("a person's invitation works once, and not after its removal", () => {
    const log = logOf();
    append(log, eve.invitation, eve.join);
    const again = { ...person("eve").join, id: eve.id };
    expect(log.accept([signEntry(eve.invitation, log, [again]), signEntry(eve.invitation, logOf(), [again])])).toEqual(
      [],
    );
    expect(names(log)).toEqual(["ann", "bob", "eve"]);
    const other = logOf();
    append(other, ann.operator, remove(eve.invitation));
    expect(other.accept([signEntry(eve.invitation, other, [eve.join])])).toEqual([]);
  });

  test("an invitation that was used in two places admits neither", () => {
    const [here, there] = [logOf(), logOf()];
    append(here, eve.invitation, eve.join);
    append(there, eve.invitation, { ...person("eve").join, id: eve.id });
    append(here, ann.operator, grant(["@all"], "reader"));
    there.accept(here.after([]));
    expect(names(there)).toEqual(["ann", "bob"]);
  });
});

test("the newest grant that names a device counts", () => {
  const log = logOf();
  append(log, ann.operator, grant(["@all"], "reader"));
  append(log, ann.operator, grant(["@lab"], "coder"), { kind: "of a later version" });
  expect([roleAt(log), roleAt(log, "lab")]).toEqual(["reader", "coder"]);
  append(log, ann.operator, { kind: "grant", person: ann.id, to: ["device"], at: 0 });
  expect(roleAt(log, "lab")).toBeUndefined();
});

describe("nobody can roll back", () => {
  test("forks lose nothing, and all come to the same state in any order", () => {
    const [here, there] = [logOf(), logOf()];
    const entries = [
      append(here, ann.operator, grant(["@all"], "coder")),
      append(here, ann.operator, remove(eve.invitation)),
      append(there, bob.operator, grant(["@all"], "reader")),
      append(there, eve.invitation, eve.join),
    ];
    here.accept(there.after(here.head));
    entries.push(append(here, bob.operator, grant(["@lab"], "maintainer")));
    const summary = (log) => [log.head, names(log), roleAt(log), roleAt(log, "lab")];
    expect(names(here)).toEqual(["ann", "bob"]);
    const order = fc.shuffledSubarray(entries, { minLength: entries.length });
    const converges = (shuffled) => {
      const log = logOf(...shuffled);
      log.accept(shuffled);
      expect(summary(log)).toEqual(summary(here));
      expect(summary(new MembershipLog(log.id, log.after([])))).toEqual(summary(here));
    };
    fc.assert(fc.property(order, converges), { numRuns: 12 });
  });

  test("a removed operator cannot date an entry back", () => {
    const log = logOf();
    append(log, ann.operator, remove(bob.operator, bob.key));
    expect(log.accept([signEntry(bob.operator, logOf(), [remove(ann.operator)])])).toEqual([]);
    expect(log.state.isOperator(x(ann.operator))).toBe(true);
  });

  test("what a thief signed before the removal arrived is void, and brings no older grant back", () => {
    const [log, late, accomplice] = [logOf(), logOf(), person("accomplice", true)];
    late.accept([append(log, ann.operator, grant(["@all"], "coder"))]);
    append(late, bob.operator, accomplice.add, accomplice.join);
    for (const role of ["a", "b", "c"]) append(late, bob.operator, grant(["@all"], role));
    late.accept([append(log, ann.operator, remove(bob.operator, bob.key))]);
    expect([names(late), roleAt(late), late.head]).toEqual([["ann"], undefined, log.head]);
    expect(late.state.isOperator(x(accomplice.operator))).toBe(false);
    late.accept([append(log, ann.operator, grant(["@all"], "reader"))]);
    expect(roleAt(new MembershipLog(late.id, late.after([])))).toBe("reader");
    expect(roleAt(late)).toBe("reader");
  });

  test("the recovery key cannot be removed, and prevails where operators have removed each other", () => {
    const [log, stolen, heir] = [logOf(), logOf(), person("heir", true)];
    append(stolen, bob.operator, remove(ann.operator, recovery));
    append(log, ann.operator, grant(["@all"], "reader"));
    append(log, ann.operator, remove(bob.operator, bob.key));
    expect(stolen.accept(log.after([]))).toEqual([]);
    append(log, recovery, remove(ann.operator, bob.operator), heir.add, heir.join);
    stolen.accept(log.after([]));
    expect([stolen.head, roleAt(stolen), names(stolen)]).toEqual([log.head, "reader", ["ann", "heir"]]);
    expect(stolen.state.isOperator(x(heir.operator))).toBe(true);
  });
});

describe("enrolments", () => {
  const invitation = newKey();
  const invite = { kind: "invite", key: x(invitation), tags: ["lab"], uses: 2 };
  const invited = () => logOf(signEntry(ann.operator, logOf(), [invite]));
  const enrol = (key = newKey(), by = invitation) => signEnrolment(key, newKey(), by, "pi", {});

  test("get the invitation's tags and a name each, up to its uses", () => {
    const devices = new FleetDevices(invited().state, []);
    expect(devices.accept([enrol(), enrol(), enrol()])).toHaveLength(2);
    expect([...devices.all.values()]).toMatchObject([
      { name: "pi", tags: ["lab"] },
      { name: expect.stringMatching(/^pi-\w{8}$/), tags: ["lab"] },
    ]);
  });

  test.each([
    ["an unknown invitation", () => enrol(newKey(), newKey())],
    ["a person's invitation", () => enrol(newKey(), eve.invitation)],
    ["a person's key", () => enrol(ann.key)],
    ["another address", () => ({ ...enrol(), address: { url: "https://elsewhere" } })],
    ["an invitation that did not sign", () => resigned({ invited: enrol().invited })],
    ["a device that did not sign", () => resigned({ proof: enrol().proof })],
  ])("are refused with %s", (_, make) => {
    expect(new FleetDevices(invited().state, []).accept([make()])).toEqual([]);
  });

  function resigned(change) {
    const signer = newKey();
    const { signature: _, ...body } = signEnrolment(newKey(), signer, invitation, "pi", {});
    return signAs(signer, "enrolment", { ...body, ...change });
  }

  test("outlast their invitation once an operator has confirmed them", () => {
    const [log, confirmed, late] = [invited(), enrol(), enrol()];
    const device = { kind: "device", key: confirmed.key, name: "pi", tags: [], invitation: invite.key };
    append(log, ann.operator, device, remove(invitation));
    expect(new FleetDevices(log.state, []).accept([confirmed, late])).toEqual([confirmed]);
  });
});
