import fs from "node:fs";
import { beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { signingFetch } from "../../../build/library.mjs";
import { Caller, expectDenied, server } from "../../rig/index.js";
import { devicesWith, editorOn } from "./rig.js";

let laptop, call, a, b, c, site;
beforeAll(async () => {
  ({ laptop, call, a, b, c } = await devicesWith({ a: { "plain.txt": "plain" }, b: {}, c: {} }));
  site = await server((response) => response.writeHead(200, { "content-type": "text/plain" }).end("a page"));
  for (const device of [a, b, c]) await device.ok("grant", "laptop", "--add", "--hosts", new URL(site.url).host);
  for (const device of [a, c]) await device.ok("grant", "laptop", "--add", "--clearance", "confidential");
});

const reset = (...devices) => Promise.all(devices.map((device) => device.ok("posture", "reset", "laptop")));
beforeEach(() => reset(a, b, c));

const SECRET = { path: "private/q3.csv" };
const fetchOn = (name) => call(name, "web_fetch", { url: site.url });
const isOpen = async (name) => (await fetchOn(name)).code === 0;
const stored = () => fs.readdirSync(`${laptop.home}/state/taints`).map((name) => `${laptop.home}/state/taints/${name}`);

test("a confidential read on one device closes the others, until it is reset there too", async () => {
  await call("a", "file_read", { path: "plain.txt" });
  expect(await isOpen("b")).toBe(true);
  expect((await call("a", "file_read", SECRET)).code).toBe(0);
  const { stdout } = await fetchOn("b");
  expect(stdout).toContain("the network is closed because you read data on a (confidential).");
  expect(stdout).toMatch(/postern --on a posture reset laptop && postern (--on b )?posture reset laptop/);
  expect((await call("b", "file_write", { path: "copy.txt", content: "x" })).stdout).toContain("closed to writing");
  // b gives no clearance, and read-only commands still work there.
  expect((await call("b", "shell_exec", { command: "touch x || ls" })).stdout).toMatch(/^Exit code 0.*Read-only/s);
  expect(await b.journal()).toContainEqual(expect.objectContaining({ kind: "posture", what: "data on a" }));

  await reset(b);
  expect(await isOpen("b")).toBe(false);
  // The laptop has not heard of this reset when it next calls b, or c, which it has not called since the read.
  await reset(a, b);
  expect([await isOpen("c"), await isOpen("b"), stored()]).toEqual([true, true, []]);
});

test("what is read under a carried taint is carried on after the first is reset", async () => {
  await call("a", "file_read", SECRET);
  await call("c", "file_read", SECRET);
  await reset(a);
  expect((await fetchOn("b")).stdout).toContain("you read data on c (confidential)");
});

test("an editor's read binds other bridges, and a bridge's own requests undo no reset", async () => {
  const [many, other] = await Promise.all([
    editorOn(laptop, "a,b", "--clearance", "confidential"),
    editorOn(laptop, "c"),
  ]);
  // A bridge that stayed would go on updating the laptop's taints during other tests.
  onTestFinished(() => Promise.all([many, other].map(({ client }) => client.close())));
  expect((await many.call("file_read", { ...SECRET, device: "a" })).text).toContain("figures of a");
  expectDenied(await other.call("web_fetch", { url: site.url }), "posture", "network_closed");
  expectDenied(await many.call("web_fetch", { url: site.url, device: "b" }), "posture", "network_closed");
  // A bridge's own requests do not bring the taint back between two resets.
  await reset(b, c);
  await Promise.all([many.tools(), other.tools()]);
  await reset(a);
  expect((await many.call("web_fetch", { url: site.url, device: "b" })).text).toContain("a page");
  expect(await isOpen("c")).toBe(true);
});

test("a stream that began before the read carries the taint too, and a task is bound by it", async () => {
  const fetch = signingFetch("a", { home: laptop.home });
  const message = { messageId: "1", role: "ROLE_USER", parts: [{ data: { tool: "file_read", arguments: SECRET } }] };
  const config = fs.readFileSync(`${a.home}/config/postern.jsonc`, "utf8");
  a.configure({ ...JSON.parse(config), policy: { approveAt: "R0" } });
  const post = (method, params) =>
    fetch(`${fetch.url}/a2a`, {
      method: "POST",
      headers: { "content-type": "application/json", "a2a-version": "1.0" },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
  const { result } = await (await post("SendMessage", { message })).json();
  const stream = await post("SubscribeToTask", { id: result.task.id });
  expect(stream.headers.get("postern-posture")).toBeNull();
  await a.ok("approve", (await a.json("approvals"))[0].id);
  expect(await stream.text()).toContain("figures of a");
  a.configure(config);
  const { code, stdout } = await laptop.run(["send", "c", "--tool", "web_fetch", JSON.stringify({ url: site.url })]);
  expect([code, stdout]).toEqual([1, expect.stringContaining("network is closed")]);
});

test("a copy between devices lands only where the label is kept", async () => {
  const { code, stderr } = await laptop.run(["cp", "a:private/q3.csv", "c:leak.csv"]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("closed to writing")]);
  expect(fs.existsSync(`${c.work}/leak.csv`)).toBe(false);
  await laptop.ok("cp", "a:private/q3.csv", "c:private/of-a.csv");
  expect(fs.readFileSync(`${c.work}/private/of-a.csv`, "utf8")).toBe("the figures of a\n");
});

test("so does a folder, in bulk", async () => {
  const { code, stderr } = await laptop.run(["cp", "a:private", "c:leak"]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("closed to writing")]);
  expect(fs.existsSync(`${c.work}/leak`)).toBe(false);
  await laptop.ok("cp", "a:private", "c:private/from-a");
  expect(fs.readFileSync(`${c.work}/private/from-a/q3.csv`, "utf8")).toBe("the figures of a\n");
});

test("a taint stands while its device is offline or its file is damaged, and ends with the pin", async () => {
  await call("a", "file_read", SECRET);
  await a.stop();
  expect(await isOpen("b")).toBe(false);
  await reset(b);
  for (const file of stored()) fs.writeFileSync(file, "{");
  expect(await isOpen("b")).toBe(false);
  await a.serve();

  expect((await call("a", "file_read", SECRET)).code).toBe(0);
  await reset(b);
  await laptop.ok("peer", "remove", "a");
  expect(await isOpen("b")).toBe(true);
  await laptop.pin("a", a.jwk, "--url", a.url);
});

test("a damaged file ends once its device says that it holds no taint", async () => {
  fs.mkdirSync(`${laptop.home}/state/taints`, { recursive: true });
  fs.writeFileSync(`${laptop.home}/state/taints/${c.jwk.kid}.damaged.json`, "{");
  expect([await isOpen("b"), stored()]).toEqual([true, []]);
});

test("an answer is withheld if its taint cannot be saved", async () => {
  const folder = `${laptop.home}/state/taints`;
  fs.rmSync(folder, { recursive: true, force: true });
  fs.symlinkSync(`${laptop.home}/missing/folder`, folder);
  const { code, stdout, stderr } = await call("a", "file_read", SECRET);
  fs.rmSync(folder);
  expect([code, stdout, stderr]).toEqual([1, "", expect.stringContaining("its taint cannot be saved")]);
});

test("the header only raises, is bounded, and is refused if it is malformed", async () => {
  const { key, name } = await b.caller("--role", "coder", "--write", b.work, "--mode", "auto");
  const post = (header) => new Caller(b, name, key, { "postern-posture": header }).post("/mcp", {});
  expect((await post("confidential")).status).toBe(409);
  for (const bad of ["loud", 'secret;from="a%3B%20rm"', 'secret;compartments="%1B"'])
    expect((await post(bad)).status).toBe(401);
  for (let count = 0; count < 40; count++) await post(`confidential;compartments="c${count}";checked`);
  await post("public;checked");
  const { label, readings } = await b.json("posture", "reset", name);
  expect([label, readings.length]).toEqual([{ level: "confidential", compartments: ["*"] }, 17]);
});
