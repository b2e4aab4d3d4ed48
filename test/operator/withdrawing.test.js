// What the operator has withdrawn does not come back by pairing again.
import { expect, test } from "vitest";
import { decodeInvitation, signJoin } from "../../src/protocol/invitation.ts";
import { signSuccession } from "../../src/protocol/succession.ts";
import { identityOf, newKeyPem } from "../../src/trust/keys.ts";
import { Device, folder, invitationOf } from "../rig/index.js";

const work = folder();
const device = await Device.serving();
const CODER = ["--role", "coder", "--write", work];
const post = async (route, body) =>
  (await fetch(device.url + route, { method: "POST", body: JSON.stringify(body) })).json();

test.each([["revoke"], ["grant", "--role", "reader", "--read", work]])(
  "an earlier invitation does not undo %s",
  async (verb, ...flags) => {
    const caller = await device.caller(...CODER);
    const { secret } = decodeInvitation(await invitationOf(device, caller.name, ...CODER));
    expect((await device.run([verb, caller.name, ...flags])).code).toBe(0);
    expect(await post("/pair", signJoin(caller.key, secret))).toMatchObject({ code: "invitation_withdrawn" });
  },
);

test("a removed peer that is pinned again has none of its old approvals", async () => {
  const caller = await device.caller(...CODER, "--mode", "ask");
  const write = async (path) => (await caller.call("file_write", { path, content: "x" })).verdict;
  await device.ok("approve", (await write("always")).id, "--always");
  await device.ok("approve", (await write("once")).id);
  await device.ok("peer", "remove", caller.name);
  await device.pin(caller.name, caller.jwk);
  await device.ok("grant", caller.name, ...CODER, "--mode", "ask");
  expect([(await write("always")).decision, (await write("once")).decision]).toEqual(["ask", "ask"]);
});

test("successions that lead nowhere are rationed too, and a stranger cannot use up the ration", async () => {
  const [own, next, stranger] = [0, 1, 2].map(() => identityOf(newKeyPem()));
  await device.pin("restless", own.jwk);
  const tell = async (...successions) => (await post("/succession", { successions })).code;
  const forged = { ...signSuccession(stranger, next), from: own.jwk.x };
  for (let n = 0; n < 11; n++) expect(await tell(forged)).toBe("succession_invalid");
  const round = [signSuccession(own, next), signSuccession(next, own)];
  for (let n = 0; n < 10; n++) expect(await tell(...round)).not.toBe("too_many_messages");
  expect(await tell(...round)).toBe("too_many_messages");
});
