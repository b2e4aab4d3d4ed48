import { execFileSync } from "node:child_process";
import { pbkdf2Sync } from "node:crypto";
import { once } from "node:events";
import net from "node:net";
import mqtt from "mqtt-packet";
import { expect, test } from "vitest";
import { atEnd, Device, expectDenied, folder, until } from "../rig/index.js";
import { arrived, broker, cursorIn, endOf, messagesIn } from "./rig.js";

const plant = await broker();
const on = (topic, more) => ({ mqtt: plant.url, topics: [topic], ...more });
const streams = {
  sensors: on("plant/#"),
  busy: on("busy"),
  valves: on("valves/+/state", { publish: ["valves/+/set"] }),
  payroll: on("payroll", { level: "confidential" }),
  open: on("open", { untrusted: true }),
};
const device = await Device.serving({ streams });
const connections = () => plant.log.match(/New client connected .* as postern/g)?.length ?? 0;
const writer = (...flags) => device.caller("--tools", "stream_*", "--streams", "*", ...flags);

test("nothing connects until a grant names it, and then all its readers share one connection", async () => {
  const without = await device.caller("--role", "reader");
  expect(await without.tools()).not.toContain("stream_read");
  expectDenied(await without.call("stream_read", { stream: "sensors" }), "scope", "stream_not_granted");
  expect((await device.json("status")).streams[0]).toEqual({ name: "sensors", state: "idle" });
  const readers = [];
  for (const role of ["reader", "coder"]) readers.push(await device.caller("--role", role, "--streams", "sensors"));
  const after = await endOf(readers[0], "sensors");
  const waiting = readers.map((reader) => reader.ok("stream_read", { stream: "sensors", after, wait_s: 20 }));
  await plant.publish("plant/boiler", "71.5");
  for (const text of await Promise.all(waiting)) expect(messagesIn(text)).toEqual(["plant/boiler 71.5"]);
  expect(connections()).toBe(1);
  expect((await readers[1].tools()).filter((name) => name.startsWith("stream_"))).toEqual(["stream_read"]);
  expectDenied(await readers[0].call("stream_read", { stream: "busy" }), "scope", "stream_not_granted");
  expectDenied(await readers[1].call("stream_write", { stream: "sensors", data: "x" }), "scope", "tool_not_granted");
});

test("pages follow a cursor without loss, and 10,000 readings are summed up in a few lines", async () => {
  const caller = await writer();
  const start = await endOf(caller, "sensors");
  const readings = Array.from({ length: 10_000 }, (_, n) => JSON.stringify({ n, motor: { rpm: n % 100 } }));
  await plant.publish("plant/line", readings);
  await arrived(caller, "sensors", '"n":9999', start);
  const summary = await caller.ok("stream_read", { stream: "sensors", after: start, summary: true });
  expect(summary).toContain("plant/line n: count 10000, min 0, max 9999, mean 4999.5, last 9999");
  expect(summary).toContain("plant/line motor.rpm: count 10000, min 0, max 99, mean 49.5, last 99");
  expect(summary.length).toBeLessThan(400);

  const newest = await caller.ok("stream_read", { stream: "sensors" });
  expect(messagesIn(newest).at(-1)).toContain('"n":9999');
  expect(newest).toMatch(/^\[9\d{3} older messages are not shown/);
  const seen = [];
  for (let [after, text] = [start, "more follow"]; text.includes("more follow"); after = cursorIn(text)) {
    text = await caller.ok("stream_read", { stream: "sensors", after, match: 'rpm":\\d}' });
    expect(text.length).toBeLessThan(10_200);
    seen.push(...messagesIn(text));
  }
  expect(seen).toEqual(readings.filter((_, n) => n % 100 < 10).map((reading) => `plant/line ${reading}`));
});

test("a reader that fell behind is told how many it missed", async () => {
  const caller = await writer();
  const after = await endOf(caller, "busy");
  await plant.publish(
    "busy",
    Array.from({ length: 3000 }, (_, n) => `${n} ${"é".repeat(1000)}`),
  );
  await arrived(caller, "busy", "^2999 ", after);
  const text = await caller.ok("stream_read", { stream: "busy", after });
  const missed = Number(/missed (\d+) messages/.exec(text)[1]);
  expect(missed).toBeGreaterThan(900);
  expect(messagesIn(text)[0]).toBe(`busy ${missed} ${"é".repeat(1000)}`);
});

test("odd payloads stay on one line, a huge one is skipped, and a stored secret cannot be read or matched", async () => {
  await device.run(["secret", "set", "key"], { input: "hunter2-hunter2" });
  const caller = await writer();
  const after = await endOf(caller, "sensors");
  for (const payload of ["a\nb", Buffer.from([255, 1]), "x".repeat(2 ** 20), "key hunter2-hunter2", "a".repeat(60)])
    await plant.publish("plant/odd", payload, "-q", "1");
  await arrived(caller, "sensors", "^a{60}", after);
  const text = await caller.ok("stream_read", { stream: "sensors", after });
  expect(messagesIn(text).slice(0, 3)).toEqual(["plant/odd a\\nb", "plant/odd hex:ff01", "plant/odd key [secret key]"]);
  expect(text).toMatch(/A message of \d+ bytes is left out/);
  const matching = (match) => caller.call("stream_read", { stream: "sensors", after, match });
  expect((await matching("hunter")).text).toContain("No new message matches.");
  expect(await matching("(a+)+b")).toMatchObject({ isError: true, text: expect.stringContaining("takes too long") });
  expectDenied(await matching("("), "scope", "arguments_invalid");
  expect((await caller.call("stream_read", { stream: "sensor" })).text).toContain("Did you mean sensors?");
});

test("a write waits for approval, and goes only to the stream's topics", async () => {
  const caller = await writer();
  const write = (topic) => caller.call("stream_write", { stream: "valves", topic, data: "open" });
  for (const topic of ["valves/1/state", "valves/1/set/x", "valves/1", "plant/x"])
    expectDenied(await write(topic), "scope", "topic_not_granted");
  for (const topic of ["valves/+/set", "valves/\0/set", undefined])
    expectDenied(await write(topic), "scope", "arguments_invalid");

  const after = await endOf(caller, "sensors");
  const args = { stream: "sensors", topic: "plant/valve", data: "open sesame" };
  const { verdict } = await caller.call("stream_write", args);
  expect(verdict).toMatchObject({ decision: "ask", risk: "R2" });
  expect(await device.ok("approvals", "show", verdict.id)).toMatch(/plant\/valve at mqtt:.*open sesame/s);
  await device.ok("approve", verdict.id);
  expect(cursorIn(await caller.ok("stream_write", args))).toBe(after);
  const echoed = await caller.ok("stream_read", { stream: "sensors", after, wait_s: 20 });
  expect(messagesIn(echoed)).toEqual(["plant/valve open sesame"]);
  expect(JSON.stringify(await device.journal())).not.toContain("sesame");
});

test("a stream's label needs clearance, and what it brings closes writing", async () => {
  expectDenied(await (await writer()).call("stream_read", { stream: "payroll" }), "scope", "not_cleared");
  for (const stream of ["payroll", "open"]) {
    const caller = await writer("--clearance", "confidential", "--mode", "auto");
    const write = () => caller.call("stream_write", { stream: "busy", data: "1" });
    expect((await write()).text).toContain("The broker took 1 bytes for busy.");
    await caller.ok("stream_read", { stream });
    expectDenied(await write(), "posture", "network_closed");
  }
});

test("a wait ends when the grant no longer has the stream", async () => {
  const caller = await writer();
  const waiting = caller.call("stream_read", { stream: "valves", wait_s: 25 });
  await until(async () => (await device.journal("--caller", caller.name)).some(({ tool }) => tool === "stream_read"));
  await device.ok("grant", caller.name, "--edit", "--streams", "busy");
  expect((await waiting).verdict.code).toBe("stream_not_granted");
});

test("it reconnects by itself, and says what may be missing", async () => {
  const caller = await writer("--mode", "auto");
  const after = await endOf(caller, "sensors");
  await plant.stop();
  await until(async () => (await caller.call("stream_read", { stream: "sensors", after })).isError);
  const unsent = await caller.call("stream_write", { stream: "sensors", topic: "plant/x", data: "late" });
  expect(unsent).toMatchObject({ isError: true, text: expect.stringContaining("Nothing was sent") });
  expect((await device.run(["doctor"])).stdout).toMatch(/FAULT +stream +sensors is not connected/);
  await plant.start();
  await endOf(caller, "sensors");
  await plant.publish("plant/boiler", "72");
  const text = await caller.ok("stream_read", { stream: "sensors", after, wait_s: 20 });
  expect(text).toContain("Connected again. What was sent since");
  expect(messagesIn(text)).toEqual(["plant/boiler 72"]);

  await device.stop();
  await device.serve();
  expect(await caller.ok("stream_read", { stream: "sensors", after })).toContain("has restarted since that cursor");
});

test("over TLS with a password, a refused login and a refused message are both errors", async () => {
  const salt = Buffer.alloc(12, 1);
  const hash = pbkdf2Sync("right-password", salt, 101, 64, "sha512").toString("base64");
  const dir = folder({ users: `gw:$7$101$${salt.toString("base64")}$${hash}\n`, acl: "user gw\ntopic read #\n" });
  const lines = [`password_file ${dir}/users`, `acl_file ${dir}/acl`, `certfile ${dir}/cert`, `keyfile ${dir}/key`];
  const secure = await broker(lines, ({ host }) => {
    const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert";
    execFileSync("openssl", [...request.split(" "), "-addext", `subjectAltName=IP:${host}`], {
      cwd: dir,
      stdio: "ignore",
    });
  });
  const entry = { mqtt: secure.url.replace("mqtt", "mqtts"), topics: ["a"], user: "gw", secret: "mqtt" };
  const own = await Device.serving({ streams: { good: { ...entry, ca: `${dir}/cert` }, unknown: entry } });
  await own.run(["secret", "set", "mqtt"], { input: "wrong-password" });
  const caller = await own.caller("--tools", "stream_*", "--streams", "*", "--mode", "auto");
  const says = (stream, words) =>
    until(async () => (await caller.call("stream_read", { stream })).text.includes(words));
  await says("good", "the broker refused the connection (not authorized)");
  await says("unknown", "self-signed certificate");
  await own.run(["secret", "set", "mqtt"], { input: "right-password" });
  await endOf(caller, "good");
  const refused = await caller.call("stream_write", { stream: "good", data: "1" });
  expect(refused).toMatchObject({
    isError: true,
    text: expect.stringContaining("refused the message (not authorized)"),
  });
});

test("a broker that speaks only MQTT 3.1.1 is served too", async () => {
  // mosquitto behind a filter that refuses version 5, as section 3.1.2.2 of the older standard says.
  const { hostname, port } = new URL(plant.url);
  const old = net.createServer((socket) =>
    socket
      .on("error", () => {})
      .once("data", (hello) => {
        if (hello[8] === 5) return socket.end(mqtt.generate({ cmd: "connack", returnCode: 1 }));
        const inner = net.connect(port, hostname).on("error", () => {});
        inner.write(hello);
        socket.pipe(inner).pipe(socket);
      }),
  );
  await once(old.listen(0, "127.0.0.1"), "listening");
  atEnd(() => void old.close());
  const own = await Device.serving({
    streams: { old: { mqtt: `mqtt://127.0.0.1:${old.address().port}`, topics: ["old"] } },
  });
  const caller = await own.caller("--tools", "stream_*", "--streams", "old", "--mode", "auto");
  await endOf(caller, "old");
  await caller.ok("stream_write", { stream: "old", data: "hello" });
  await arrived(caller, "old", "^hello$");
});
