// @module-tag slow
// Programs that know of no proxy.
import fs from "node:fs";
import net from "node:net";
import { beforeAll, expect, test } from "vitest";
import { connected } from "../connectors/connected.js";
import { listening, resolver } from "../egress/network.js";
import { Device, folder, page, until } from "../rig/index.js";
import { coderOn, waitFor } from "./commands.js";
import { deviceInTheField } from "./field.js";

const names = resolver({
  "plc.lan": ["192.168.77.20"],
  "plc.local": ["192.168.77.20"],
  "a.plant.test": ["192.168.77.21"],
});
let device;
beforeAll(async () => {
  device = await deviceInTheField([502, 1502, 1503], names.env);
});

const FILES = {
  "dial.py": `import socket, sys
print(socket.create_connection((sys.argv[1], int(sys.argv[2]))).makefile().readline())`,
  "Dial.java": `class Dial { public static void main(String[] to) throws Exception {
    var from = new java.net.Socket(to[0], 1502).getInputStream();
    System.out.println(new java.util.Scanner(from).nextLine());
  } }`,
  ".env": "TOKEN=1",
};
const coder = (hosts, ...flags) => coderOn(device, FILES, "--hosts", hosts, ...flags);
const effectsOf = async ({ verdict }) =>
  (await device.journal()).filter(({ id, kind }) => id === verdict.id && kind === "effect");
/** Runs the command that ends a hint. */
const follow = (text) => device.ok(.../postern (grant .*)/.exec(text)[1].replaceAll("'", "").split(" "));

test.each([
  ["192.168.77.20:1502", "192.168.77.20 1502", "192.168.77.20 1502"],
  ["192.168.77.0/24:502", "192.168.77.21 502", "192.168.77.21 502"],
  ["[fd00:77::20]:1502", "fd00:77::20 1502", "fd00:77::20 1502"],
  ["127.0.0.1:502", "127.0.0.1 502", "127.0.0.1 502"],
  ["127.0.0.2:502", "127.0.0.2 502", "127.0.0.2 502"],
  ["plc.lan:1502,192.168.77.20:1502", "PLC.lan 1502", "192.168.77.20 1502"],
  ["plc.local:1502,192.168.77.20:1502", "plc.local 1502", "192.168.77.20 1502"],
  ["*.plant.test:502,192.168.77.21:502", "a.plant.test 502", "192.168.77.21 502"],
])("with --hosts %s, a plain socket reaches %s, and the journal has it", async (hosts, target, reached) => {
  const result = await (await coder(hosts)).sh(`python3 dial.py ${target}`);
  expect(result.text).toMatch(new RegExp(`^Exit code 0.*\n${reached}\n`));
  const [{ effect }] = await effectsOf(result);
  expect(`${effect.address} ${effect.port}`).toBe(reached);
  expect(effect.host).toContain(target.split(" ")[0].toLowerCase());
});

test("Java and Node's fetch connect by name", async () => {
  const { out } = await coder("plc.lan,plc.lan:1502,192.168.77.20,192.168.77.20:1502");
  expect(await out("java -Xshare:auto -XX:TieredStopAtLevel=1 Dial.java plc.lan")).toBe("192.168.77.20 1502");
  const fetched = await out(`node -e 'fetch("http://plc.lan").then((answer) => answer.text()).then(console.log)'`);
  expect(fetched).toBe("plc.lan at 192.168.77.20 80");
});

test("so does a connector's fetch, which is told of a name that it lacks", async () => {
  await connected(device, "plant", {}, "--hosts", "plc.lan,192.168.77.20");
  const caller = await device.caller("--tools", "plant_*", "--mode", "auto");
  expect(await caller.ok("plant_get", { url: "http://plc.lan/", direct: true })).toBe("plc.lan at 192.168.77.20 80");
  expect((await caller.call("plant_get", { url: "http://other.lan/", direct: true })).text).toContain(",other.lan");
});

test("a granted port of another machine is still free for the sandbox's own server", async () => {
  const { out } = await coder("192.168.77.20:1502");
  await out(
    `node -e 'net.createServer((s) => s.end("own")).listen(1502, () => fs.writeFileSync("up", ""))' & ${waitFor("up")}`,
  );
  expect(await out("python3 dial.py 127.0.0.1 1502; python3 dial.py 192.168.77.20 1502")).toBe(
    "own\n192.168.77.20 1502",
  );
});

test.each([
  ["another address", "192.168.77.20:1502", "192.168.77.21 1502", "192.168.77.21:1502"],
  ["another port", "192.168.77.20:1502", "192.168.77.20 1503", "192.168.77.20:1503"],
  ["any address, with no host granted", "*", "192.168.77.20 1503", "192.168.77.20:1503"],
  ["an IPv6 address", "*", "fd00:77::20 1503", "[fd00:77::20]:1503"],
  ["a name", "192.168.77.20:1502", "plc.lan 1502", "plc.lan:1502"],
  ["a name's other port", "plc.lan:502,192.168.77.20:1502", "plc.lan 1502", "plc.lan:1502"],
  ["a name's private address", "plc.lan:1502", "plc.lan 1502", "192.168.77.20:1502"],
])("%s is refused, with a hint that works and keeps background processes", async (_, hosts, target, rule) => {
  const { sh, out } = await coder(hosts);
  await out("sleep 600 & echo $! >/tmp/pid");
  const before = device.dialled();
  const { text } = await sh(`python3 dial.py ${target}`);
  expect(text.replaceAll("'", "")).toContain(`--add --hosts ${rule}\n`);
  expect(device.dialled()).toEqual(before);
  await follow(text);
  expect(await out(`kill $(cat /tmp/pid) && python3 dial.py ${target}`)).toContain(target.split(" ")[1]);
});

test("a name that is not granted does not resolve, is never looked up outside, and is in the journal", async () => {
  const result = await (await coder("plc.lan,*")).sh("getent hosts data.leak.test");
  expect(result.text).toMatch(/^Exit code 2.*needs :PORT.*--hosts data.leak.test$/s);
  expect(names.asked()).not.toContain("leak");
  expect((await effectsOf(result))[0]).toMatchObject({
    effect: { host: "data.leak.test" },
    denial: { code: "host_not_granted" },
  });
});

test("the name server outlives what is not a query", async () => {
  const { out } = await coder("plc.lan");
  const junk = ["x", "\\0\\1\\0\\0\\0\\1\\0\\0\\0\\0\\0\\0\\300\\14", "\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0\\0"];
  const sent = junk.map((bytes) => `printf '${bytes}' >/dev/udp/127.0.0.53/53`).join("; ");
  expect(await out(`${sent}; getent hosts plc.lan`)).toMatch(/^240\.1\.0\.1 +plc.lan$/);
});

test("a connection belongs to the command whose process made it, whichever runs", async () => {
  const { sh } = await coder("192.168.77.20:1502");
  const early = await sh(`(${waitFor("go")}; python3 dial.py 192.168.77.20 1502; touch done) >/dev/null &`);
  const late = await sh(`touch go; ${waitFor("done")}`);
  expect([(await effectsOf(early)).length, await effectsOf(late)]).toEqual([1, []]);
});

const HOLD = "exec 3<>/dev/tcp/192.168.77.20/1502; head -n 1 <&3 >held; cat <&3; echo cut";

test("a granted host that is down fails the program, and the hint says why", async () => {
  const { text } = await (await coder("192.168.77.20:1600")).sh("python3 dial.py 192.168.77.20 1600");
  expect(text).toMatch(/^Exit code 1.*Cannot reach 192.168.77.20:1600: nothing listens.*ConnectionResetError/s);
});

test("what a program sends just before it exits arrives", async () => {
  let received = "";
  const { port } = await listening(net.createServer((socket) => socket.on("data", (chunk) => (received += chunk))));
  const { out } = await coderOn(await Device.serving({}), {}, "--hosts", `127.0.0.1:${port}`);
  for (const word of ["one", "two"]) {
    await out(`printf ${word} >/dev/tcp/127.0.0.1/${port}`);
    await until(() => received.endsWith(word));
  }
});

test("a taint cuts an open connection, and leaves no way to a new one", async () => {
  const caller = await coder("192.168.77.20:1502", "--clearance", "secret");
  const id = await caller.job(HOLD);
  await until(() => fs.existsSync(`${caller.work}/held`) && fs.statSync(`${caller.work}/held`).size > 0);
  await caller.ok("file_read", { path: ".env" });
  expect((await caller.result(id)).text).toContain("taints");
  const before = device.dialled();
  expect((await caller.sh("python3 dial.py 192.168.77.20 1502")).text).toContain("no network");
  expect(device.dialled()).toEqual(before);
});

test("losing the host cuts its connection, and the command goes on", async () => {
  const caller = await coder("192.168.77.20:1502");
  const id = await caller.job(HOLD);
  await until(() => fs.existsSync(`${caller.work}/held`) && fs.statSync(`${caller.work}/held`).size > 0);
  await device.ok("grant", caller.name, "--edit", "--hosts", "plc.lan");
  expect((await caller.result(id)).text).toMatch(/not one of your hosts.*reset by peer.*cut/s);
});

test("where the kernel has no veth, the proxy and the device's own ports work, and a hint says why the rest does not", async () => {
  const broken = folder({ ip: "#!/bin/sh\necho 'Error: Unknown device type.' >&2; exit 2\n" });
  fs.chmodSync(`${broken}/ip`, 0o755);
  const ip = fs.realpathSync(["/usr/bin/ip", "/bin/ip", "/sbin/ip"].find(fs.existsSync));
  const wrapper = ["unshare", "-rm", "sh", "-ec", `mount --bind ${broken}/ip ${ip}; exec "$@"`, "-"];
  const plain = await (await Device.create({})).serve({}, { wrapper });
  const site = await page("DEVICE");
  const { sh, out } = await coderOn(plain, FILES, "--hosts", `${site.host},192.168.77.20:1502`);
  expect(await out(`curl -s ${site.url}; curl -s --noproxy '' ${site.url}`)).toBe("DEVICEDEVICE");
  expect((await sh("python3 dial.py 192.168.77.20 1502")).text).toMatch(/Unknown device type.*modprobe veth/);
});
