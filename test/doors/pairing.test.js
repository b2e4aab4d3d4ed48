import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { decodeInvitation, encodeInvitation, signJoin } from "../../src/protocol/invitation.ts";
import { Device, folder, fresh, invitationOf, keyPair, relayTo, server, until } from "../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n" });
const device = await Device.serving({ name: "My gateway" });
const READER = ["--role", "reader", "--read", work];
const post = (body, to = device) => fetch(`${to.url}/pair`, { method: "POST", body: JSON.stringify(body) });
const refusalOf = async (invitation, key = keyPair(), to = device) =>
  (await (await post(signJoin(key, decodeInvitation(invitation).secret), to)).json()).code;
const names = async (of) => (await of.json("peer", "list")).map(({ name }) => name);

test("one invitation pins both sides, with the same fingerprint, and works once", async () => {
  const printed = await device.ok("invite", "laptop", ...READER, "--expires", "8h");
  const [invitation] = /postern1\S+/.exec(printed);
  expect(printed).toMatch(/ssh -N -L \d+:127.*--listen 0\.0\.0\.0.*hub/s);
  const laptop = fresh();
  const answer = await laptop.ok("join", invitation);
  for (const text of [printed, answer]) expect(text).toContain(device.jwk.kid);
  const [pinned] = await device.json("peer", "list");
  expect(answer).toContain(`Fingerprint of laptop: ${pinned.kid}`);
  expect(pinned.grant.expires - Date.now()).toBeGreaterThan(7.9 * 3600e3);
  expect(await laptop.ok("call", "My-gateway", "file_read", '{"path":"notes.txt"}')).toContain("a plain note");

  expect(await fresh().run(["join", invitation])).toMatchObject({ code: 1, stderr: expect.stringContaining("used") });
  const stored = fs.readdirSync(device.home, { recursive: true }).map((name) => path.join(device.home, name));
  for (const file of stored.filter((file) => fs.statSync(file).isFile()))
    expect(fs.readFileSync(file, "utf8")).not.toContain(decodeInvitation(invitation).secret);
});

test("an invitation made with nothing serving says how to serve, and outlasts a restart", async () => {
  const other = await Device.serving();
  await other.stop();
  other.configure({ listen: { port: Number(new URL(other.url).port) } });
  const { stdout, stderr } = await other.run(["invite", "laptop", ...READER, "--json"]);
  expect(stderr).toMatch(/Nothing is serving.*postern serve/s);
  const [laptop, { invitation }] = [fresh(), JSON.parse(stdout)];
  expect(await laptop.run(["join", invitation])).toMatchObject({ code: 3, stderr: expect.stringContaining("ssh -N") });
  await other.serve();
  expect((await laptop.run(["join", "-"], { input: `postern join ${invitation}\n` })).code).toBe(0);
});

test("a join whose answer was lost can be repeated, and a repeat brings nothing back", async () => {
  let lose = true;
  const { port } = await relayTo(device, () => !lose);
  const direct = await invitationOf(device, "flaky", ...READER);
  const [laptop, invitation] = [
    fresh(),
    encodeInvitation({ ...decodeInvitation(direct), url: `http://127.0.0.1:${port}` }),
  ];
  expect(await laptop.run(["join", invitation])).toMatchObject({ code: 3, stderr: expect.stringContaining("again") });
  lose = false;
  await device.ok("revoke", "flaky");
  expect(await laptop.ok("join", invitation)).toContain("It holds nothing");
  await device.ok("peer", "remove", "flaky");
  expect((await laptop.run(["join", invitation])).stderr).toContain("already been used");
  expect(await names(device)).not.toContain("flaky");
});

test("invite --withdraw ends an open invitation, and leaves a pin of that name", async () => {
  await fresh().ok("join", await invitationOf(device, "kept", ...READER));
  const withdraw = (name) => device.run(["invite", name, "--withdraw"]);
  expect((await withdraw("kept")).stderr).toContain("already joined");
  const invitation = await invitationOf(device, "kept");
  expect((await withdraw("kpet")).stderr).toMatch(/no invitation for kpet \(open: .*kept/);
  expect((await withdraw("kept")).code).toBe(0);
  expect(await refusalOf(invitation)).toBe("invitation_withdrawn");
  expect((await withdraw("kept")).stderr).toContain("already ended");
  await device.ok("peer", "remove", "kept");
});

test("an expired, replaced, withdrawn or foreign invitation says which it is", async () => {
  const expired = await invitationOf(device, "late", "--valid", "0.001s");
  expect((await fresh().run(["join", expired])).stderr).toContain("has expired");
  const [replaced, withdrawn] = [await invitationOf(device, "twice"), await invitationOf(device, "twice")];
  expect(await refusalOf(replaced)).toBe("invitation_withdrawn");
  await device.ok("peer", "remove", "twice");
  expect(await refusalOf(withdrawn)).toBe("invitation_withdrawn");
  expect(await refusalOf(encodeInvitation({ ...decodeInvitation(expired), secret: "x".repeat(22) }))).toBe(
    "invitation_unknown",
  );
});

test("a join needs both the secret and the joining key, and only one of many racers gets in", async () => {
  const invitation = await invitationOf(device, "racer");
  const { secret } = decodeInvitation(invitation);
  const notHeld = signJoin({ ...keyPair(), jwk: keyPair().jwk }, secret);
  const noSecret = { ...signJoin(keyPair(), "another secret"), invitation: notHeld.invitation };
  for (const join of [notHeld, noSecret]) expect((await (await post(join)).json()).code).toBe("invitation_unproved");
  const codes = await Promise.all(Array.from({ length: 8 }, () => refusalOf(invitation)));
  expect(codes.sort()).toEqual([...Array(7).fill("invitation_used"), undefined]);
});

test("strangers' joins leave nothing behind", async () => {
  const before = (await device.journal()).length;
  const join = signJoin(keyPair(), "no such secret");
  for (let n = 0; n < 100; n++) expect((await post({ ...join, invitation: crypto.randomUUID() })).status).toBe(403);
  expect((await post({ ...join, pad: "x".repeat(20_000) })).status).toBe(413);
  expect((await post(null)).status).toBe(400);
  expect((await device.journal()).length).toBe(before);
});

test("a pinned name keeps its key on both sides, and the refusal spends no invitation", async () => {
  await device.pin("desk", keyPair().jwk);
  const { stdout, stderr } = await device.run(["invite", "desk", "--json"]);
  expect(stderr).toContain("already pinned");
  const laptop = await Device.create();
  expect((await laptop.run(["join", JSON.parse(stdout).invitation])).stderr).toContain("pinned to another key");

  await laptop.pin("My-gateway", keyPair().jwk);
  const invitation = await invitationOf(device, "second");
  expect(await laptop.run(["join", invitation])).toMatchObject({ code: 2, stderr: expect.stringContaining("--name") });
  expect(await names(device)).not.toContain("second");
  await laptop.ok("join", invitation, "--name", "other");
});

test("something else at the address learns no secret, and is not pinned", async () => {
  const impostor = await server((response) => response.end('{"name":"laptop","signature":"AAAA"}'));
  const real = decodeInvitation(await invitationOf(device, "misled"));
  const laptop = fresh();
  const result = await laptop.run(["join", encodeInvitation({ ...real, url: impostor.url })]);
  expect(result).toMatchObject({ code: 3, stderr: expect.stringContaining("does not have the key") });
  expect(JSON.stringify(impostor.seen)).not.toContain(real.secret);
  expect(await names(laptop)).toEqual([]);
});

test("bad flags and addresses change nothing", async () => {
  const config = fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8");
  const taken = await server(() => {});
  for (const [flags, cause] of [
    [["--listen", "7717"], "is not an address"],
    [["--listen", taken.host], "port is in use"],
    [["--listen", "127.0.0.1", "--role", "boss"], "no role"],
    [["--listen", "127.0.0.1", "--valid", "soon"], "length of time"],
  ]) {
    expect(await device.run(["invite", "x", ...flags])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining(cause),
    });
  }
  expect(fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8")).toBe(config);
  expect((await fetch(`${device.url}/healthz`)).status).toBe(200);
});

test("at a terminal, invite waits and shows the joiner's fingerprint", { tags: "slow" }, async () => {
  const wrapper = ["python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"];
  let screen = "";
  device.spawn(["invite", "watched", ...READER], { wrapper }).stdout.on("data", (chunk) => {
    screen += chunk;
  });
  await until(() => screen.includes("Waiting for watched"));
  const [line] = /Fingerprint of watched: \S+/.exec(await fresh().ok("join", /postern1\S+/.exec(screen)[0]));
  await until(() => screen.includes(line));
});

describe("an invitation's text", () => {
  const content = {
    name: "Café ~~~???>>>",
    key: keyPair().jwk.x,
    secret: "s".repeat(22),
    url: "https://10.0.0.1:7717",
  };
  const text = encodeInvitation(content);

  test("survives wrapping, quoting and the words around it", () => {
    const gap = fc.constantFrom("\n", "\r\n", "\r\n> ", "\n> > ", "=\r\n", " \n", "\u00a0", "\u200b", "-\n", "\\\n");
    fc.assert(
      fc.property(fc.integer({ min: 5, max: 80 }), gap, (width, between) => {
        const wrapped = text.match(new RegExp(`.{1,${width}}`, "g")).join(between);
        expect(decodeInvitation(`Run “postern join ${wrapped}”. Thanks`)).toEqual(content);
      }),
      { seed: 1 },
    );
  });

  test("is called damaged wherever it is cut or changed", () => {
    for (let at = 0; at < text.length; at++) {
      const changed = text.slice(0, at) + (text[at] === "a" ? "b" : "a") + text.slice(at + 1);
      for (const bad of [text.slice(0, at), changed]) expect(() => decodeInvitation(bad)).toThrow("damaged");
    }
    expect(() => decodeInvitation(text.replace("postern1", "postern2"))).toThrow("newer");
  });

  test("may reach join as several words", async () => {
    await fresh().ok("join", ...(await invitationOf(device, "wrapped")).match(/.{1,40}/g));
  });
});
