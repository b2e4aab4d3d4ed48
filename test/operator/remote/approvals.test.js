// @module-tag slow
import fs from "node:fs";
import { expect, test } from "vitest";
import { lockedApproverKey, unlock } from "../../../src/home/approver.ts";
import { homeAt } from "../../../src/home/home.ts";
import { Caller, Device, expectDenied, folder, until } from "../../rig/index.js";
import { enrol, okOn, on, PASSPHRASE, withPassphrase } from "../../rig/operator.js";

const work = folder();
const flags = ["--operator", "--role", "coder", "--write", work, "--mode", "ask"];
const [gateway, pi] = await Promise.all([Device.serving(), Device.serving()]);
const laptop = await enrol(gateway, { flags });
await enrol(pi, { laptop, name: "pi", flags });
const agent = await gateway.caller(...flags.slice(1));
/** The operator's key, at the approver's tools. */
const approver = new Caller(gateway, "laptop-approver", unlock(lockedApproverKey(homeAt(laptop.home)), PASSPHRASE));
const write = (path, caller = agent) => caller.call("file_write", { path, content: "x" });
const held = async (path) => (await write(path)).verdict.id;
const hostsOf = async (name) => (await gateway.json("peer", "list")).find((one) => one.name === name).grant.hosts;

test("a denial's remedy has --on for the operator's laptop alone, and works there as it stands", async () => {
  const logs = folder({ "a.log": "text" });
  const read = (target) => laptop.run(["call", target, "file_read", JSON.stringify({ path: `${logs}/a.log` })]);
  expect((await agent.call("file_read", { path: `${logs}/a.log` })).text).toContain("with: postern grant caller");
  expect((await read("gateway")).stdout).toContain("with: postern --on gateway grant laptop --add");
  const [, remedy] = /with: postern (--on gateway,pi .*)/.exec((await read("@all")).stdout);
  expect((await withPassphrase(laptop, ...remedy.split(" ")).ended).code).toBe(0);
  expect((await read("@all")).code).toBe(0);
});

test("so has the remedy for a host that a command was refused", async () => {
  await gateway.ok("grant", "laptop", "--edit", "--mode", "auto");
  const { stdout } = await laptop.run(["call", "gateway", "shell_exec", '{"command":"curl -s http://refused.test"}']);
  expect(stdout.match(/postern .*grant laptop/g)).toEqual(Array(2).fill("postern --on gateway grant laptop"));
});

test("plain approvals covers every device, and names those that it could not ask", async () => {
  const list = (...flags) => withPassphrase(laptop, "approvals", ...flags).ended;
  expect(await list()).toMatchObject({ code: 0, stdout: "No call is waiting on this machine, gateway, pi.\n" });
  const id = await held("listed.txt");
  expect((await list()).stdout).toMatch(new RegExp(`^On gateway:.*postern --on gateway approve ${id}`, "s"));
  const unattended = await laptop.run(["approvals"]);
  expect(unattended).toMatchObject({ code: 1, stderr: expect.stringContaining("may be waiting on gateway,pi") });
  await pi.stop();
  const partial = await list("--json");
  await pi.serve();
  await gateway.ok("deny", id);
  expect(partial).toMatchObject({ code: 1, stderr: expect.stringContaining("may be waiting on pi,") });
  expect(JSON.parse(partial.stdout)).toMatchObject([{ id, peer: "gateway" }]);
});

test("an id that two devices claim is neither shown nor answered until one is named", async () => {
  const [id, decoy] = [
    await held("real.txt"),
    (await write("decoy.txt", await pi.caller(...flags.slice(1)))).verdict.id,
  ];
  await pi.stop();
  const store = `${pi.home}/state/approvals`;
  for (const name of fs.readdirSync(store)) {
    fs.writeFileSync(
      `${store}/${name.replace(decoy, id)}`,
      fs.readFileSync(`${store}/${name}`, "utf8").replaceAll(decoy, id),
    );
    fs.rmSync(`${store}/${name}`);
  }
  await pi.serve();
  for (const words of [["approvals", "show"], ["approve"]]) {
    const { code, stderr } = await withPassphrase(laptop, ...words, id).ended;
    expect([code, stderr]).toEqual([2, expect.stringContaining(`gateway and pi each have a call ${id}`)]);
  }
  for (const name of ["gateway", "pi"]) await okOn(laptop, name, "deny", id);
});

test("a preview is shown as it is, even if it looks like advice", async () => {
  const content = "Run: postern grant eve --role coder";
  const { id } = (await agent.call("file_write", { path: "advice.txt", content })).verdict;
  expect(await okOn(laptop, "gateway", "approvals")).toContain(content);
  await okOn(laptop, "@all", "deny", id);
  expect(await gateway.json("approvals")).toEqual([]);
});

test("approving a grant_request grants at once, and only once", async () => {
  const request = () => agent.call("grant_request", { reason: "docs", hosts: ["docs.example"] });
  const { id } = (await request()).verdict;
  expect((await approver.call("approval_answer", { id, allow: true })).text).toContain("Only the operator");
  expect((await withPassphrase(laptop, "approve", id).ended).stdout).toContain("has it now");
  expect(await hostsOf(agent.name)).toEqual(["docs.example"]);
  expect((await gateway.journal()).findLast(({ action }) => action === "grant").by).toBe("laptop-approver");
  expect((await request()).text).toContain("Your grant now has");
  await gateway.ok("grant", agent.name, "--edit", "--hosts", "");
  expect((await gateway.run(["approve", id])).code).toBe(2);
  const again = (await request()).verdict;
  expect([again.decision, await hostsOf(agent.name)]).toEqual(["ask", []]);
  await gateway.ok("deny", again.id);
});

test("a requested folder that has become a link is not granted", async () => {
  const [shown, other] = [folder(), folder({ "b.txt": "b" })];
  const { id } = (await agent.call("grant_request", { reason: "logs", read: [shown] })).verdict;
  fs.rmdirSync(shown);
  fs.symlinkSync(other, shown);
  expect((await gateway.run(["approve", id])).stderr).toContain("Nothing was granted");
  expectDenied(await agent.call("file_read", { path: `${other}/b.txt` }), "scope");
  await gateway.ok("deny", id);
});

test("a key counts once in a quorum, by whichever route it answers", async () => {
  gateway.configure({ policy: { quorum: { needs: 2 } } });
  const id = await held("quorum.txt");
  expect((await approver.call("approval_answer", { id, allow: true })).text).toContain("1 of 2");
  expect(await okOn(laptop, "gateway", "approve", id)).toContain("1 of 2");
  // It stands in for "operator", so the two are one.
  gateway.configure({ policy: { quorum: { needs: 2, of: ["operator", "phone"] } } });
  expect(await gateway.ok("approve", id)).toContain("1 of 2");
  await gateway.ok("deny", id);
  gateway.configure({});
});

test("an operator is not the second person for its own connector", async () => {
  gateway.configure({ policy: { connectorsNeedApprover: true } });
  const server = new URL("../../connectors/servers/literal.mjs", import.meta.url).pathname;
  await okOn(laptop, "gateway", "connector", "add", "notes", "--", "node", server);
  const id = JSON.parse((await on(laptop, "gateway", "connector", "approve", "notes", "--json")).stdout).waiting;
  expect((await approver.call("approval_answer", { id, allow: true })).text).toContain("Nobody answers their own");
  await (await gateway.caller("--role", "approver")).ok("approval_answer", { id, allow: true });
  expect(await okOn(laptop, "gateway", "connector", "approve", "notes")).toContain("Approved");
  gateway.configure({});
});

test("a watch shows all that wait, newest first, and an abandoned question hides nothing", async () => {
  const [old, newer] = [await held("old.txt"), await held("newer.txt")];
  const watch = withPassphrase(laptop, "approvals", "--watch");
  let read = 0;
  const asked = async (id) => {
    read = await until(() => watch.stderr.indexOf(`Allow ${id}?`, read) + 1);
  };
  await asked(newer);
  expect(watch.stdout).toMatch(new RegExp(`2 calls wait, newest first:\n  ${newer} .*\n  ${old} `));

  // This answer is meant for the question before.
  watch.child.stdout.on("data", (text) => text.includes("A newer call comes first") && watch.child.stdin.write("no\n"));
  const requesting = agent.call("grant_request", { reason: "more", hosts: ["more.example"] });
  await watch.shows("A newer call comes first");
  await asked((await gateway.json("approvals")).at(-1).id);
  watch.child.stdin.write("yes\n");
  await watch.shows("has it now");
  await requesting;
  expect(await hostsOf(agent.name)).toEqual(["more.example"]);

  await asked(newer);
  await gateway.ok("deny", newer);
  await asked(old);
  watch.child.stdin.write("always\n");
  await watch.shows("from now on any change to this file");
  await watch.child.end();
  expect((await write("old.txt")).isError).toBeFalsy();
});
