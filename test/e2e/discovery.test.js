// mDNS, between machines that are network namespaces.
import { once } from "node:events";
import fs from "node:fs";
import { expect, test } from "vitest";
import { invitationOf, peerFile, until } from "../rig/index.js";
import { namespaces, runIn, start } from "../rig/namespaces.js";

const { machine, wire } = await namespaces();
const WHOAMI = ["call", "gateway", "whoami"];
const serve = (device) => Object.assign(device, { url: "http://127.0.0.1:7717" }).serve();
const kidOf = async (device) => JSON.parse(await device.ok("id")).kid;

/** Waits until `discover` lists exactly these addresses. */
const finds = (laptop, ...urls) =>
  until(async () => {
    const found = await laptop.json("discover", "--wait", "1.5s");
    return String(found.flatMap(({ addresses }) => addresses)) === String(urls) && found;
  });

/** Runs a script on a machine, with an mDNS socket as `mdns`. It prints a line when it has what it waits for. */
async function withSocket(on, options, script) {
  const socket = `const mdns = require("multicast-dns")(${JSON.stringify(options)});`;
  const child = start([...on.inside, process.execPath, "-e", socket + script]);
  return { child, line: String((await once(child.stdout, "data"))[0]) };
}

test("a device is announced only on the networks where it listens, and being found grants nothing", async () => {
  const [device, laptop, desk] = [await machine(), await machine(), await machine()];
  wire(1, device, laptop);
  wire(2, device, desk);
  await device.ok("init", "--name", "Tür 1.west");
  await serve(device);
  expect(await laptop.ok("discover", "--wait", "1s")).toContain("No device answered");

  const invitation = await invitationOf(device, "laptop", "--listen", "10.1.0.1", "--tools", "whoami");
  const listed = { name: "Tür 1.west", addresses: ["https://10.1.0.1:7717"], fingerprint: await kidOf(device) };
  expect(await finds(laptop, "https://10.1.0.1:7717")).toEqual([listed]);
  expect(await desk.json("discover", "--wait", "1s")).toEqual([]);
  expect(fs.existsSync(laptop.home)).toBe(false);
  await laptop.ok("join", invitation, "--name", "gateway");
  expect(await laptop.ok("discover")).toMatch(`Tür 1.west  https://10.1.0.1:7717  ${listed.fingerprint}  gateway`);

  // A simple resolver gets a direct answer, and a broken packet harms nothing.
  const { line } = await withSocket(
    laptop,
    { port: 0, interface: "10.1.0.2", multicast: false },
    `const to = { address: "10.1.0.1", port: 5353 };
    require("dgram").createSocket("udp4").send(Buffer.alloc(40, 192), to.port, to.address);
    setInterval(() => mdns.query({ id: 7, questions: [{ name: "_POSTERN._tcp.local", type: "PTR" }] }, to), 200);
    mdns.once("response", ({ id, answers }) => console.log(id, answers.map(({ type }) => type).join()));`,
  );
  expect(line).toBe("7 PTR,SRV,TXT,A\n");

  const listen = { host: "0.0.0.0", tls: "pinned" };
  device.configure({ listen });
  await finds(desk, "https://10.2.0.1:7717");
  device.configure({ listen, announce: false });
  await finds(desk);
});

test("a paired device is found again by its key, past an impostor, and also once it has rotated that key", async () => {
  const [device, laptop] = [await machine(), await machine()];
  wire(3, device, laptop);
  const invitation = await invitationOf(device, "laptop", "--listen", "0.0.0.0", "--tools", "whoami");
  await serve(device);
  await laptop.ok("join", invitation, "--name", "gateway");
  peerFile(laptop, "gateway", { otherUrls: undefined });
  const moveTo = (address) => runIn(device, `ip -4 addr flush dev eth3; ip addr add ${address}/24 dev eth3`);
  const kid = await kidOf(device);

  // Another postern claims the key, at its own address and at ones that are not on this network.
  const impostor = await machine();
  wire(4, impostor, laptop);
  await impostor.ok("invite", "nobody", "--listen", "0.0.0.0");
  impostor.configure({ listen: { host: "0.0.0.0", tls: "pinned" }, announce: false });
  await serve(impostor);
  const { child: liar } = await withSocket(
    impostor,
    { interface: "10.4.0.1", bind: "0.0.0.0" },
    `mdns.on("ready", () => console.log()).on("query", ({ questions: [{ name }] }) => mdns.respond([
      { type: "PTR", name, data: "x.local" },
      { type: "SRV", name: "x.local", data: { target: "x.local", port: 7717 } },
      { type: "TXT", name: "x.local", data: ["name=a\\x1b[2Jb", "kid=${kid}"] },
      ...["127.0.0.1", "10.9.0.1", "10.4.0.1"].map((data) => ({ type: "A", name: "x.local", data })),
    ].map((record) => ({ ...record, ttl: 120 }))));`,
  );
  moveTo("10.3.0.77");
  await finds(laptop, "https://10.4.0.1:7717", "https://10.3.0.77:7717");
  expect(await laptop.ok("discover", "--wait", "1s")).not.toContain("\x1b");
  await laptop.ok(...WHOAMI);
  expect(await impostor.journal()).not.toContainEqual(expect.objectContaining({ kind: "refusals" }));
  liar.kill();

  // The new address is remembered.
  device.configure({ listen: { host: "0.0.0.0", tls: "pinned" }, announce: false });
  await finds(laptop);
  await laptop.ok(...WHOAMI);

  device.configure({ listen: { host: "0.0.0.0", tls: "pinned" } });
  await device.ok("key", "rotate");
  moveTo("10.3.0.78");
  await finds(laptop, "https://10.3.0.78:7717");
  await laptop.ok(...WHOAMI);
});

test("a network with only IPv6 works too, and with no network discover says so", async () => {
  const [device, laptop] = [await machine(), await machine()];
  expect(await laptop.run(["discover"])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining("no network address"),
  });
  expect(await laptop.run(["discover", "--wait", "soon"])).toMatchObject({ code: 2 });
  wire(5, device, laptop);
  for (const [index, end] of [device, laptop].entries()) {
    runIn(end, `ip -4 addr flush dev eth5; ip addr add fd00:5::${index + 1}/64 dev eth5 nodad`);
  }
  await invitationOf(device, "laptop", "--listen", "::");
  await serve(device);
  await finds(laptop, "https://[fd00:5::1]:7717");
});
