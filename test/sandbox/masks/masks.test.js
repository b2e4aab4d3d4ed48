import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { beforeAll, expect, test } from "vitest";
import { atEnd, Device, expectDenied, folder } from "../../rig/index.js";
import { coderOn } from "../commands.js";

const SECRET = "SECRET-VALUE\n";
const LABELS = [
  { path: "/**/customers/**", level: "confidential" },
  { path: "/**/hr/pay.txt", level: "internal", compartments: ["hr"] },
];
let device;
beforeAll(async () => {
  device = await Device.spawned({ labels: LABELS });
});

const EVERYTHING = "grep -rs -e -VALUE . /tmp /run/postern -D skip; :";

test("what file_read refuses, a command cannot read, and it is told why", async () => {
  const files = { ".env": SECRET, "customers/q3.csv": SECRET, "a b\n/hr/pay.txt": SECRET, ".env.example": "shown" };
  const coder = await coderOn(device, files);
  expectDenied(await coder.call("file_read", { path: ".env" }), "scope", "not_cleared");
  expect((await coder.sh("cat .env")).text).toMatch(/\.env is masked.*labelled secret.*Permission denied/s);
  expect((await coder.sh("ls customers")).text).toMatch(/customers is masked.*confidential/);
  expect(await coder.out(`cat .env.example; ${EVERYTHING}`)).toBe("shown");
});

test("a command cannot rename, link, overwrite or unmount its way round a label", async () => {
  const { sh, out, work } = await coderOn(device, {
    ".env": SECRET,
    "app/hr/pay.txt": SECRET,
    "customers/q3.csv": SECRET,
  });
  const tries = [
    ...[".env", "app", "app/hr", "app/hr/pay.txt", "customers"].map((name) => `mv -T ${name} moved`),
    "ln .env linked",
    "ln -s .env soft; cat soft",
    "echo x >.env",
    "rm .env",
    "touch customers/new",
    "umount .env",
    "unshare -Urm umount .env",
  ];
  for (const line of tries) expect((await sh(line)).isError, line).toBe(true);
  expect(await out(EVERYTHING)).toBe("");
  for (const name of [".env", "app/hr/pay.txt"]) expect(fs.readFileSync(`${work}/${name}`, "utf8")).toBe(SECRET);
});

test("files still move and link in and out of a folder above a mask", async () => {
  const { out } = await coderOn(device, { "app/.env": SECRET, "app/a": "moved" });
  expect(await out(`node -e 'fs.renameSync("app/a", "b"); fs.linkSync("b", "app/c")'; cat app/c`)).toBe("moved");
});

test.each(["000", "100", "400"])("a folder with mode %s hides nothing from the next lease", async (mode) => {
  const { out, sh, work } = await coderOn(device, { "app/.env": SECRET });
  await out(`chmod ${mode} app; touch new.key`);
  const { text } = await sh("chmod 700 app; cat app/.env");
  fs.chmodSync(`${work}/app`, 0o700);
  expect(text).toMatch(/^Exit code 1/);
  expect(text).not.toMatch(/VALUE/);
});

test("a labelled file in a folder that commands cannot enter does not keep them from running", async () => {
  const { out, work } = await coderOn(device, { "theirs/.env": SECRET });
  // Root can search another user's private folder, but its sandbox cannot.
  if (process.getuid() === 0) fs.chownSync(`${work}/theirs`, 65534, 65534);
  fs.chmodSync(`${work}/theirs`, 0o600);
  expect(await out("ls -A theirs").finally(() => fs.chmodSync(`${work}/theirs`, 0o700))).toBe("");
});

test("a labelled file is masked as soon as it appears or is saved again", async () => {
  const { out, work } = await coderOn(device, { ".env": SECRET, "old/a/b/plain": "" });
  const saveByRename = () => {
    fs.writeFileSync(`${work}/draft`, SECRET);
    fs.renameSync(`${work}/draft`, `${work}/.env`);
  };
  const changes = [
    saveByRename,
    () => [saveByRename(), saveByRename()],
    () => fs.writeFileSync(`${work}/old/a/b/.env.local`, SECRET),
    () => fs.renameSync(folder({ "deep/er/id_rsa": SECRET }), `${work}/new`),
    () => {
      fs.renameSync(`${work}/old`, `${folder()}/old`);
      fs.renameSync(folder({ "a/b/other.key": SECRET }), `${work}/old`);
    },
    () => fs.writeFileSync(`${work}/old/a/late.key`, SECRET),
    () => {
      fs.renameSync(work, `${folder()}/gone`);
      fs.renameSync(folder({ "server.key": SECRET }), work);
    },
  ];
  expect(await out(EVERYTHING)).toBe("");
  for (const change of changes) {
    change();
    expect(await out(EVERYTHING), `${change}`).toBe("");
  }
});

test("a labelled file is found after more changes than the kernel reports", async () => {
  const { out, work } = await coderOn(device, { "busy/a": "", "busy/b": "", "quiet/plain": "" });
  await out("true");
  const most = Number(fs.readFileSync("/proc/sys/fs/inotify/max_queued_events", "utf8"));
  device.process.kill("SIGSTOP");
  for (let n = 0; n <= most + 100; n++) fs.utimesSync(`${work}/busy/${n % 2 ? "a" : "b"}`, n, n);
  fs.writeFileSync(`${work}/quiet/.env`, SECRET);
  device.process.kill("SIGCONT");
  expect(await out(EVERYTHING)).toBe("");
});

test("a mask leaves nothing behind once its file is removed", async () => {
  const { out, work } = await coderOn(device, { ".env": SECRET });
  await out("true");
  fs.rmSync(`${work}/.env`);
  expect(await out("ls -A")).toBe("");
  expect(fs.readdirSync(work)).toEqual([]);
});

test("a name that is not UTF-8 hides no labelled file, and by itself masks nothing", async () => {
  const { out, work } = await coderOn(device, { "old/note": "", "plain/note": "shown" });
  const latin1 = (name) => Buffer.from(`${work}/${name}`, "latin1");
  fs.mkdirSync(latin1("old/büro"));
  fs.writeFileSync(latin1("old/büro/.env"), SECRET);
  fs.writeFileSync(latin1("plain/grüße.txt"), "");
  expect(await out(`cat plain/note; ${EVERYTHING}`)).toBe("shown");
});

test("a new rule holds for the next command, also in a system folder", async () => {
  const { sh, out } = await coderOn(device, { "plans/a.txt": "PLAN" });
  expect(await out("cat plans/a.txt; grep -c root /etc/group")).toMatch(/^PLAN[1-9]/);
  const added = ["/**/plans", "/etc/group"].map((path) => ({ path, level: "secret" }));
  device.configure({ labels: [...LABELS, ...added] });
  expect((await sh("cat plans/a.txt /etc/group")).text).toMatch(/No such file.*group: Permission denied/s);
  device.configure({ labels: LABELS });
});

test("a cleared caller's commands see a label only once it is in the posture", async () => {
  const files = { "customers/q3.csv": "ROW-VALUE", "hr/pay.txt": SECRET, ".env": SECRET };
  const coder = await coderOn(device, files, "--clearance", "secret", "--compartments", "hr");
  expect(await coder.out(EVERYTHING)).toBe("");
  await coder.ok("file_read", { path: "customers/q3.csv" });
  expect(await coder.out("grep -rs -e -VALUE .; :")).toBe("./customers/q3.csv:ROW-VALUE");
});

test("a Unix socket in a granted folder is unreachable, and so is a pipe in a read-only one", async () => {
  const shelf = folder();
  const { sh, out, work } = await coderOn(device, {}, "--read", shelf);
  await out("true");
  let reached = 0;
  const server = net.createServer((socket) => ++reached && socket.end());
  await once(server.listen(`${work}/app.sock`), "listening");
  atEnd(() => server.close());
  execFileSync("mkfifo", [`${shelf}/orders`]);
  expect((await sh("curl -s --unix-socket app.sock http://localhost/")).text).toMatch(/^Exit code 7.*it is a socket/s);
  expect((await sh(`exec 3<>${shelf}/orders`)).isError).toBe(true);
  expect(reached).toBe(0);
});

test("too many masks are refused with the way out", async () => {
  const keys = Object.fromEntries(Array.from({ length: 1001 }, (_, n) => [`${n}.key`, ""]));
  expect((await (await coderOn(device, keys)).sh("true")).text).toMatch(/1001 files.*label whole folders/);
});
