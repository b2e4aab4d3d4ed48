import fs from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { Device, folder, keyPair, page, server, until } from "../rig/index.js";

const ANY_PORT = { listen: { port: 0 } };

/** What doctor finds, as a line for each finding of a check. */
async function doctor(device, options) {
  const { code, stdout } = await device.run(["doctor", "--json"], options);
  const found = JSON.parse(stdout);
  expect(code).toBe(found.some(({ status }) => status === "fault") ? 1 : 0);
  const line = ({ status, text, remedy = "" }) => `${status}: ${text} ${remedy}`;
  return (name) => found.flatMap((one) => (one.check === name ? line(one) : [])).join("\n");
}

const clockAt = (year) => ({
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(`
    const off = Date.UTC(${year}, 5) - Date.now();
    globalThis.Date = class extends Date {
      constructor(...given) { super(...(given.length ? given : [Date.now()])); }
      static now() { return super.now() + off; }
    };`)}`,
});

test("a sound device has no fault, with a service or without", async () => {
  const device = await Device.create(ANY_PORT);
  const work = folder();
  await device.caller("--role", "coder", "--write", work, "--devices", "/dev/null");
  expect(await device.ok("doctor")).toMatch(/Nothing serves this device.*Found no fault/s);
  await device.serve();
  const of = await doctor(device);
  for (const name of ["service", "key", "config", "files", "journal", "clock", "sandbox", "device", "peer"]) {
    expect(of(name), name).toMatch(/^ok: /);
  }
  expect(of("port")).toContain(device.url);
  expect(of("folder")).toContain(`ok: ${work} is writable`);
});

test("the remedy for a full disk says what callers can still do", async () => {
  const device = await Device.create(ANY_PORT);
  const full = { ...fs.statfsSync(device.home), bavail: 0 };
  const statfs = vi.spyOn(fs, "statfsSync").mockReturnValue(full);
  onTestFinished(() => statfs.mockRestore());
  expect((await doctor(device))("disk")).toMatch(/^fault: Only 0 MiB.*look and delete/);
});

test("a broken config is one fault among the others, with a service or without", async () => {
  const device = await Device.serving();
  const [gone, moved] = [folder(), folder()];
  await device.caller("--role", "reader", "--read", gone, "--read", moved, "--devices", "/dev/ttyNONE*");
  for (const dir of [gone, moved]) fs.rmdirSync(dir);
  fs.symlinkSync(folder(), moved);
  fs.chmodSync(`${device.home}/certs/device.key`, 0o644);
  device.configure('{\n"polcy": {} }');
  const served = await doctor(device);
  await device.stop();
  expect(served("config")).toContain("last good config");
  for (const of of [served, await doctor(device)]) {
    expect(of("config")).toMatch(/^fault: .*line 2.*Did you mean "policy"/);
    expect(of("folder")).toMatch(/^fault: .* is gone.*\nfault: .* now leads to/);
    expect(of("files")).toMatch(/^fault: .*device.key.*chmod -R go=/);
    expect(of("device")).toMatch(/^warning: \/dev\/ttyNONE\* is not there/);
    expect(of("start")).toBe("");
  }
});

test("it names what keeps a device from starting, and makes no home", async () => {
  const device = await Device.create(ANY_PORT);
  fs.writeFileSync(`${device.home}/certs/device.key`, "lost");
  expect((await doctor(device))("key")).toContain("Restore it from a backup");
  fs.rmSync(device.home, { recursive: true });
  expect((await doctor(device))("key")).toContain("postern init");
  expect(fs.existsSync(device.home)).toBe(false);
});

test("a taken port, and a sandbox that only the service lacks", async () => {
  const { port } = await page("");
  const device = await Device.create({ listen: { port } });
  await device.caller("--role", "coder", "--write", folder());
  expect((await doctor(device))("port")).toMatch(/^fault: .*EADDRINUSE/);
  await device.serve({ PATH: folder() });
  expect((await doctor(device))("sandbox")).toMatch(/^fault: .*install bubblewrap/);
});

test("a clock in 1972, and one that was once far ahead", async () => {
  const device = await Device.create(ANY_PORT);
  expect((await doctor(device, { env: clockAt(1972) }))("clock")).toMatch(/^warning: .*1972.*timedatectl/);
  await device.ok("clock", "set", "2090-01-01");
  expect((await doctor(device))("clock")).toMatch(/^warning: .*20(89|90).*postern clock set/);
});

test("peers: one that answers, has withdrawn its grant, is down, or whose file was edited", async () => {
  const gateway = await Device.serving();
  const laptop = await gateway.paired("laptop", "--role", "reader");
  laptop.configure(ANY_PORT);
  expect((await doctor(laptop))("peer")).toMatch(/^ok: gateway answers/);
  expect((await doctor(laptop, { env: clockAt(1972) }))("peer")).toMatch(/^warning: gateway answers, but its clock/);
  await gateway.ok("revoke", "laptop");
  expect((await doctor(laptop))("peer")).toMatch(/^fault: gateway.*grant/);
  await gateway.stop();
  await laptop.pin("edited", keyPair().jwk);
  await laptop.ok("grant", "edited", "--role", "reader");
  const file = `${laptop.home}/config/peers/edited.json`;
  fs.writeFileSync(file, fs.readFileSync(file, "utf8").replace("accept-edits", "auto"));
  expect((await doctor(laptop))("peer")).toMatch(/^fault: The grant of edited .*\nfault: gateway.*cannot be reached/);
});

test("a link to a hub that is down shows in doctor and status", async () => {
  const down = await page("");
  down.close();
  const device = await Device.create({ hubs: ["relay"] });
  await device.pin("relay", keyPair().jwk, "--url", down.url);
  await device.serve();
  await until(() => device.log.includes("is down"));
  expect((await doctor(device))("hub")).toMatch(/^fault: The link to relay is down/);
  expect(await device.ok("status")).toContain("relay (down)");
});

test("models: each is asked with its key, and one's fault hides no other", async () => {
  const { url } = await server((response, { headers }) => {
    response.statusCode = headers.authorization === "Bearer right-key" ? 200 : 401;
    response.end(JSON.stringify({ data: [{ id: "big-1" }] }));
  });
  const down = await page("");
  down.close();
  const models = {
    good: { url, model: "big-1", secret: "key" },
    typo: { url, model: "big1", secret: "key" },
    keyless: { url },
    unset: { url, secret: "other" },
    down: { url: down.url },
  };
  const device = await Device.create({ ...ANY_PORT, models });
  await device.run(["secret", "set", "key"], { input: "right-key" });
  expect((await doctor(device))("model").split("\n")).toEqual([
    expect.stringMatching(/^ok: good/),
    expect.stringMatching(/^warning: .*does not list big1, only: big-1/),
    expect.stringMatching(/^fault: .*keyless refuses the key/),
    expect.stringMatching(/^fault: unset.*postern secret set other/),
    expect.stringMatching(/^fault: down cannot be reached/),
  ]);
});

test("a label rule whose folder does not exist is a warning", async () => {
  const work = folder({ "customers/q3.csv": "" });
  const labels = [`${work}/customers/**`, `${work}/custmers/**`, "**/*.db"].map((path) => ({ path, level: "secret" }));
  const of = await doctor(await Device.create({ ...ANY_PORT, labels }));
  expect(of("label")).toMatch(/^warning: [^\n]*custmers, which does not exist[^\n]*$/);
});

test("the advice for a peer that has stopped is on a line of its own", async () => {
  const device = await Device.serving();
  const laptop = await device.paired("laptop", "--role", "reader");
  await device.stop();
  expect((await laptop.run(["doctor"])).stdout).toMatch(/cannot be reached.*\n +Check that postern is serving/);
});
