// Slow, silent and flooding clients, each kind at work while a good caller makes its calls.
import { once } from "node:events";
import net from "node:net";
import { newKey, SignedClient } from "../signed-client.mjs";
import { Caller, toolCall } from "./caller.mjs";
import { Device, folder, until } from "./device.mjs";
import { descriptorsOf, PROBED, vitalsOf } from "./vitals.mjs";

/** More than the device keeps open, and more than it lets one key have under way. */
const [CONNECTIONS, REQUESTS] = [1200, 300];
const MAX_DESCRIPTORS = 1024 + 50;
const MAX_GROWTH_MIB = 128;
/** For each flooding connection. */
const MAX_REQUESTS = 10_000;
const MIB = Buffer.alloc(2 ** 20, " ");
const READ = toolCall("file_read", { path: "notes.txt" });

const headOf = ({ path, body, headers }, framing = `content-length: ${Buffer.byteLength(body)}`) =>
  [
    `POST ${path} HTTP/1.1`,
    "host: localhost",
    framing,
    ...Object.entries(headers).map((field) => field.join(": ")),
    "\r\n",
  ].join("\r\n");
const whole = (request) => headOf(request) + request.body;

/** For each kind: how many connections, what each does, and the refusal that shows that a bound was reached. */
function kindsOf(good, greedy) {
  const signed = (body = READ) => greedy.client.prepare("/mcp", body);
  const forger = new SignedClient(good.device.url, { ...newKey(), jwk: good.key.jwk }, good.device.jwk);
  const forged = whole(Object.assign(forger, { epoch: good.client.epoch }).prepare("/mcp", READ));
  const unsigned = { path: "/mcp", body: READ, headers: {} };
  const repeating = (next) => (socket) => {
    let sent = 0;
    socket.on("data", () => sent++ < MAX_REQUESTS && socket.write(next())).write(next());
  };
  const sending = (head) => async (socket) => {
    socket.write(head());
    for (let sent = 0; sent < 7; sent++) await new Promise((resolve) => socket.write(MIB, resolve));
  };
  const chunked = (request) => `${headOf(request, "transfer-encoding: chunked")}7fffff\r\n`;
  return {
    silent: [CONNECTIONS, () => {}],
    "slow heads": [CONNECTIONS, (socket) => socket.write("POST /mcp HTTP/1.1\r\nhost: local")],
    "idle signed connections": [
      CONNECTIONS,
      (socket) =>
        new Promise((done) =>
          socket
            .on("data", done)
            .on("close", done)
            .write(whole(signed("{}"))),
        ),
    ],
    "slow signed bodies": [REQUESTS, (socket) => socket.write(`${headOf(signed())}{`), "too_many_at_once"],
    "slow bodies under the good caller's old head": [REQUESTS, (socket) => socket.write(`${headOf(good.spent)}{`)],
    "large unsigned chunked bodies": [32, sending(() => chunked(unsigned))],
    "large signed chunked bodies": [32, sending(() => chunked(signed()))],
    "large signed bodies": [
      32,
      sending(() => headOf(signed(), `content-length: ${8 * MIB.length}`)),
      "too_many_at_once",
    ],
    "unread answers": [
      32,
      (socket) => socket.pause().write(Array.from({ length: 24 }, () => whole(signed())).join("")),
    ],
    "pipelined requests": [32, (socket) => socket.write(whole(unsigned).repeat(2000))],
    "unsigned flood": [REQUESTS, repeating(() => whole(unsigned))],
    "forged flood": [REQUESTS, repeating(() => forged)],
    "replayed flood": [REQUESTS, repeating(() => whole(good.spent))],
    "signed flood": [REQUESTS, repeating(() => whole(signed()))],
  };
}

export default async function floods(tally) {
  const work = folder({ "notes.txt": "a plain note\n".repeat(800) });
  const device = await Object.assign(new Device(), { nodeFlags: PROBED }).serve();
  const [good, greedy] = await Promise.all(
    ["good", "greedy"].map((name) => device.caller(name, { role: "reader", read: [work] })),
  );
  await good.client.refresh();
  good.spent = good.client.prepare("/mcp", READ);
  await good.client.send(good.spent);
  const { port } = new URL(device.url);
  const calm = await vitalsOf(device);

  for (const [kind, [count, behave, refusal]] of Object.entries(kindsOf(good, greedy))) {
    await greedy.client.refresh();
    const sockets = [];
    // In batches that the kernel's queue of new connections takes without a retry.
    while (sockets.length < count) {
      const batch = Array.from({ length: Math.min(REQUESTS, count - sockets.length) }, () =>
        net.connect(port, "127.0.0.1").on("error", () => {}),
      );
      sockets.push(...batch);
      // Once a later connection is answered, the device has accepted these.
      await once(net.connect(port, "127.0.0.1").end("GET /healthz HTTP/1.0\r\n\r\n").resume(), "close");
      await Promise.all(batch.map((socket) => behave(socket)));
    }
    if (refusal) await until(async () => (await greedy.call("whoami")).code === refusal);

    let slowest = 0;
    for (let calls = 0; calls < (tally.short ? 4 : 50) && tally.hasTime(); calls++) {
      // Every other call comes on a new connection, which the device cannot yet tell from a stranger's.
      const caller = calls % 2 ? new Caller(device, good.name, good.key) : good;
      const started = performance.now();
      const result = await caller.call("file_read", { path: "notes.txt" }).catch((error) => error.message);
      slowest = Math.max(slowest, performance.now() - started);
      tally.holds(result.ok, `a good caller is served beside ${kind}`, result);
      tally.count("good calls");
      if (caller !== good) caller.client.agent.destroy();
    }
    const vitals = await vitalsOf(device);
    const growth = vitals["live MiB"] - calm["live MiB"];
    tally.holds(growth <= MAX_GROWTH_MIB && vitals.descriptors <= MAX_DESCRIPTORS, `${kind} are bounded`, vitals);
    tally.note(
      `${count} × ${kind}`,
      `slowest good call ${Math.round(slowest)} ms, ${growth} MiB more, ${vitals.descriptors} descriptors`,
    );

    for (const socket of sockets) socket.destroy();
    await until(() => descriptorsOf(device) <= calm.descriptors + 10);
    await until(async () => (await greedy.call("whoami")).ok);
  }
  const { stderr } = await device.stop();
  tally.holds(!/\n\s+at /.test(stderr), "no client puts a stack trace in the log", stderr);
}
