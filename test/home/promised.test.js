// Stored data is promised: every later version opens these homes, whole.
import fs from "node:fs";
import path from "node:path";
import { describe, expect, test } from "vitest";
import { keyIn } from "../../bench/soak/caller.mjs";
import { lockedApproverKey, unlock } from "../../src/home/approver.ts";
import { homeAt } from "../../src/home/home.ts";
import { readTaints } from "../../src/home/taints.ts";
import { decodeInvitation, encodeInvitation } from "../../src/protocol/invitation.ts";
import { HOMES, readdress, unpack } from "../fixtures/homes.mjs";
import { startTracker } from "../fixtures/tracker.mjs";
import { Caller, Device, expectDenied, folder, fresh, scriptedModel, until } from "../rig/index.js";

describe.each(HOMES)("%s", { timeout: 180_000 }, async (name) => {
  const srv = folder();
  const known = unpack(name, srv);
  const device = Object.assign(new Device(), { home: `${srv}/postern` });
  const stored = (file) => fs.readFileSync(`${device.home}/${file}`, "utf8");
  const [certificate, model] = [stored("certs/device.crt"), await scriptedModel("an answer")];
  readdress(srv, { model: model.url, tracker: await startTracker() });
  // Its grants are signed, and name /srv/app.
  const wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /srv && exec "$@"', srv];
  await device.serve({ POSTERN_HOME: "/srv/postern" }, { wrapper });
  const secureUrl = device.url;
  Object.assign(device, { url: secureUrl.replace("https", "http"), jwk: JSON.parse(await device.ok("id")) });
  const [laptop, analyst, intern, leaver] = ["laptop", "analyst", "intern", "leaver"].map(
    (caller) => new Caller(device, caller, keyIn(`${srv}/callers/${caller}.key`)),
  );
  const task = async (caller, id) => {
    const request = { jsonrpc: "2.0", id: 1, method: "GetTask", params: { id } };
    return (await (await caller.post("/a2a", request, { "a2a-version": "1.0" })).json()).result;
  };

  test("its keys, peers, token and invitation hold", async () => {
    expect([device.jwk.kid, stored("certs/device.crt")]).toEqual([known.kid, certificate]);
    expect((await (await fetch(`${device.url}/succession`)).json()).successions).toMatchObject([{ to: device.jwk.x }]);
    expect(
      unlock(lockedApproverKey({ certs: (file) => path.join(device.home, "certs", file) }), known.passphrase).jwk.crv,
    ).toBe("Ed25519");
    expect(await device.json("peer", "list")).toContainEqual(
      expect.objectContaining({ name: "lab", url: expect.any(String), grant: expect.anything() }),
    );
    expect(await laptop.ok("file_read", { path: "notes.txt" })).toContain("a plain note");
    expect((await (await leaver.post("/mcp", {})).json()).code).toBe("grant_missing");
    const headers = { authorization: `Bearer ${known.token}` };
    expect((await fetch(`${device.url}/v1/models`, { headers })).status).toBe(200);

    await fresh().ok("join", encodeInvitation({ ...decodeInvitation(known.invitation), url: secureUrl }));
  });

  test("labels, taints, switches and counts still bind", async () => {
    expectDenied(await laptop.call("file_read", { path: "customers/q3.csv" }), "scope");
    expectDenied(await laptop.call("file_search", { path: ".", pattern: "note" }), "policy");
    expectDenied(await laptop.call("file_list", { path: "." }), "policy", "rate_limited");
    const write = await analyst.call("file_write", { path: "leak.txt", content: "x" });
    expectDenied(write, "posture");
    expect(write.text).toContain("customers/q3.csv");
  });

  test("a rule still allows, and a waiting task goes on once it is approved", async () => {
    await intern.ok("file_write", { path: "always.txt", content: "y" });
    expect(JSON.stringify(await task(laptop, known.done))).toContain("a plain note");
    const waiting = await task(intern, known.waiting);
    await device.ok("approve", waiting.metadata["postern/verdict"].id);
    await until(async () => (await task(intern, known.waiting)).status.state === "TASK_STATE_COMPLETED");
    expect(fs.readFileSync(`${srv}/app/waited.txt`, "utf8")).toBe("written at last");
  });

  test("a job, a sandbox's home, half an upload and a secret are there", async () => {
    expect(await laptop.ok("job_read", { id: known.job })).toContain("4000");
    expect(await laptop.ok("shell_exec", { command: "cat ~/kept.txt" })).toContain("kept");
    await laptop.ok("file_put_part", { ...known.upload, offset: 2, data: btoa("cd") });
    expect(fs.readFileSync(`${srv}/app/half.txt`, "utf8")).toBe("abcd");
    await laptop.ok("model_query", { prompt: "Hello." });
    expect(model.seen[0].headers.authorization).toBe("Bearer a-throwaway-secret");
  });

  test("its connector and pack run without a new approval", async () => {
    expect(await laptop.ok("notes_count")).toContain("three notes");
    expect(await laptop.ok("example_largest")).toContain("\t/srv/app/");
    expect(await device.json("pack", "signers")).toContainEqual(expect.objectContaining({ name: "builder" }));
    expect(await device.json("engagement", "list")).toMatchObject([{ name: "audit", state: "in force" }]);
  });

  describe.runIf(name !== "home-0.1.0")("what 0.2.0 added", () => {
    /** Runs a command in one of the other homes, with no network: their signed fleet log names ports of long ago. */
    const offline = (home, args, input) =>
      Object.assign(new Device(), { home: `${srv}/${home}` }).run(args, {
        input,
        env: { POSTERN_HOME: `/srv/${home}` },
        wrapper: wrapper.toSpliced(1, 0, "--net"),
      });

    test("a call can be undone, and a lasting process, a report and an accepted history are there", async () => {
      await device.ok("undo", known.removal);
      expect(fs.readFileSync(`${srv}/app/removed.txt`, "utf8")).toBe("worth keeping\n");
      expect((await laptop.call("job_read", { id: "dev" })).text).toContain("serving");
      expect(await device.ok("reports")).toContain("The sensor is still unplugged.");
      expect(await laptop.ok("shell_exec", { command: "git -C site show HEAD:.env" })).toContain("long-since-changed");
    });

    test("a connector is still signed in", async () => {
      expect(await laptop.ok("tracker_open")).toContain("two tickets");
    });

    test("the operator's key still operates, and a taint from another device still binds", async () => {
      const home = homeAt(`${srv}/ann`);
      const operator = new Caller(device, "ann-approver", unlock(lockedApproverKey(home), known.passphrase));
      const answer = await operator.post("/operator/reports", { input: {}, salt: "a".repeat(22) });
      expect(await answer.text()).toContain("unplugged");
      expect(readTaints(home)).toMatchObject([{ device: "pi", posture: { label: { level: "confidential" } } }]);
      const ann = new Caller(device, "ann", keyIn(home.certs("device.key")));
      expectDenied(await ann.call("file_write", { path: "leak.txt", content: "x" }), "posture");
    });

    test("the fleet's log holds on its hub, its device and the laptop", async () => {
      expect(await device.json("peer", "list")).toContainEqual(expect.objectContaining({ name: "pi" }));
      const { stdout } = await offline("ann", ["fleet", "status"]);
      expect(stdout).toMatch(/plant.*pi.*lab.*ann/s);
      const peers = await offline("pi", ["peer", "list", "--json"]);
      expect(peers.stderr).toBe("");
      expect(JSON.stringify(JSON.parse(peers.stdout).find((peer) => peer.name === "ann").grant)).toContain("/srv/app");
    });

    test("the recovery key opens the encrypted secrets", async () => {
      expect(await offline("pi", ["secret", "unprotect", "--recover"], known.recoveryKey)).toMatchObject({ code: 0 });
      expect(fs.readFileSync(`${srv}/pi/certs/secrets/wifi`, "utf8")).toBe("an-encrypted-secret");
    });
  });

  test("its journal goes on and verifies, and no file was found wanting", async () => {
    await device.ok("roster");
    expect(await device.ok("why", known.job)).toContain("shell_exec");
    await device.stop();
    const { notes, ...verified } = await device.json("journal", "verify");
    expect(verified).toMatchObject({ ok: true, oldest: 1 });
    expect(notes.filter((note) => !note.includes("could hold a secret"))).toEqual([]);
    expect(device.log).not.toMatch(/warn|error|damaged/i);
  });
});
