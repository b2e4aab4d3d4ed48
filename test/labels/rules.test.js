import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder } from "../rig/index.js";
import { coderOn } from "../sandbox/commands.js";

const SECRET = "SECRET-VALUE\n";
let device;
beforeAll(async () => {
  device = await Device.serving();
});

const confidential = (...paths) => device.configure({ labels: paths.map((path) => ({ path, level: "confidential" })) });

/** Neither a file tool nor a command shows these paths, nor the secret anywhere. */
async function expectClosed(coder, ...paths) {
  for (const path of paths) expectDenied(await coder.call("file_read", { path }), "scope", "not_cleared");
  expect(await coder.out("grep -Rs SECRET-VALUE . -D skip; :")).toBe("");
  expect(await coder.ok("file_search", { pattern: "SECRET" })).toMatch(/No match/);
}

function relink(target, link) {
  fs.symlinkSync(target, `${link}.next`);
  fs.renameSync(`${link}.next`, link);
}

test("a file that only sometimes holds a credential is judged by what it holds now", { tags: "slow" }, async () => {
  const key = `-----BEGIN PRIVATE KEY-----\nSECRET-VALUE\n-----END PRIVATE KEY-----\n`;
  const plain = {
    ".npmrc": "save-exact=true\n",
    "server.pem": "-----BEGIN CERTIFICATE-----\nMIIB\n",
    deploy: "#!/bin/sh\n",
  };
  const coder = await coderOn(device, plain);
  for (const path of Object.keys(plain)) await coder.ok("file_read", { path });
  await coder.out("cat .npmrc server.pem deploy");
  fs.appendFileSync(`${coder.work}/.npmrc`, "//registry.example.com/:_authToken=SECRET-VALUE\n");
  for (const name of ["server.pem", "deploy"]) fs.appendFileSync(`${coder.work}/${name}`, key);
  await expectClosed(coder, ...Object.keys(plain));
  fs.writeFileSync(`${coder.work}/.npmrc`, plain[".npmrc"]);
  expect(await coder.out("cat .npmrc")).toBe("save-exact=true");
});

test("the denial of a harmless file advises a rule for that file alone, and the rule opens it", async () => {
  const reader = await device.caller("--role", "reader", "--read", folder({ "*.key": "talk", "real.key": SECRET }));
  const { text } = await reader.call("file_read", { path: "*.key" });
  expect(text).not.toMatch(/--clearance/);
  await device.ok("label", "add", /postern label add '(.*)' --level internal/.exec(text)[1], "--level", "internal");
  expect(await reader.ok("file_read", { path: "*.key" })).toMatch(/talk/);
  expectDenied(await reader.call("file_read", { path: "real.key" }), "scope", "not_cleared");
});

test("a secret that is a link is refused by both names, also once the link is gone", { tags: "slow" }, async () => {
  const work = folder({ "shared/environment": SECRET });
  fs.symlinkSync("shared/environment", `${work}/.env`);
  const coder = await coderOn(device, work);
  await expectClosed(coder, "shared/environment", ".env");
  expect((await device.run(["label", "remove", `${work}/shared/environment`])).stderr).toMatch(/still leads to/);
  await coder.out("rm .env");
  await device.stop();
  await device.serve();
  await expectClosed(coder, "shared/environment");
  await device.ok("label", "remove", `${work}/shared/environment`);
  expect(await coder.out("cat shared/environment")).toBe("SECRET-VALUE");
});

test("a caller's link neither closes another's files nor opens a secret", async () => {
  const [theirs, work] = [folder({ "notes.txt": "" }), folder({ ".env": SECRET, "test/.env": "A=1" })];
  device.configure({ labels: [{ path: `${work}/test/.env` }, { path: `${work}/customers`, level: "secret" }] });
  const [other, coder] = [await coderOn(device, theirs), await coderOn(device, work, "--mode", "auto")];
  await coder.out(`ln -s ${theirs}/notes.txt id_rsa; ln -s ${theirs} customers; rm -r test; ln -s . test`);
  await expectClosed(coder, ".env", "test/.env");
  await other.ok("file_read", { path: "notes.txt" });
});

test("only a rule that names a built-in secret lowers it", async () => {
  const work = folder({ "site/.env": SECRET, "site/.env.test": "A=1", "site/index.html": "" });
  device.configure({ labels: [{ path: `${work}/site/**`, level: "internal" }, { path: "**/.env.test" }] });
  const coder = await coderOn(device, work);
  await expectClosed(coder, "site/.env");
  expect(await coder.out("cat site/.env.test")).toBe("A=1");
  expect(await device.ok("label", "list")).toMatch(/site\/\.env is still secret/);
});

test.each(["current/data/**", "*/data/*.csv"])(
  "the rule %s follows a deploy's link, and keeps the old release",
  async (rule) => {
    const work = folder({ "releases/1/data/a.csv": SECRET, "releases/2/data/a.csv": "later" });
    fs.symlinkSync("releases/1", `${work}/current`);
    confidential(`${work}/${rule}`);
    const coder = await coderOn(device, work);
    await expectClosed(coder, "current/data/a.csv");
    fs.writeFileSync(`${work}/releases/2/data/a.csv`, SECRET);
    relink("releases/2", `${work}/current`);
    await expectClosed(coder, "current/data/a.csv", "releases/2/data/a.csv", "releases/1/data/a.csv");
  },
);

test.each(["customers/** ", "customers /**", "Customers/**", "custmers/**", "./x/../customers/", "CUSTOMERS/*.CSV"])(
  "the rule %j covers customers/",
  async (typed) => {
    const work = folder({ "customers/q3.csv": SECRET, "notes/a": "" });
    confidential(`${work}/${typed}`);
    const coder = await coderOn(device, work);
    await expectClosed(coder, "customers/q3.csv");
    await coder.ok("file_read", { path: "notes/a" });
  },
);

test.each([
  ["a/customers", "a", "b", "b/customers/q3.csv"],
  ["a/customers/q3.csv", "a", "b", "b/customers/q3.csv"],
  ["a/customers/q3.csv", "a/customers/q3.csv", "q3.txt", "q3.txt"],
  ["**/customers/**", "a/customers", "a/clients", "a/clients/q3.csv"],
])(
  "under the rule %s, %s stays labelled as %s, whether or not the service runs",
  { tags: "slow" },
  async (rule, from, to, path) => {
    for (const isStopped of [false, true]) {
      const work = folder({ "a/customers/q3.csv": SECRET });
      confidential(`${work}/${rule}`);
      const coder = await coderOn(device, work);
      await coder.out("true");
      if (isStopped) await device.stop();
      fs.renameSync(`${work}/${from}`, `${work}/${to}`);
      if (isStopped) await device.serve();
      await expectClosed(coder, path);
    }
  },
);

test("editors' backups of a labelled file have its label", async () => {
  const names = [
    "pay.csv~",
    ".pay.csv.swp",
    "#pay.csv#",
    "pay.csv.bak",
    "pay.csv.orig",
    "pay (1).csv",
    "pay.csv.1",
    "pay.bak",
    "pay.csv.gz",
    "hr.bak/a",
  ];
  const work = folder(Object.fromEntries(["pay.csv", ...names].map((name) => [name, SECRET])));
  confidential(`${work}/pay.csv`, `${work}/hr`);
  await expectClosed(await coderOn(device, work), ...names);
});

test("label add, list and remove edit the config, keep its comments, and say what each rule covers", {
  tags: "slow",
}, async () => {
  const work = folder({ "customers/q3.csv": SECRET, "customers/q4.csv": SECRET });
  device.configure("// mine\n{}");
  const coder = await coderOn(device, work);
  const added = await device.run(
    ["label", "add", "customers", "nowhere", "--level", "confidential", "--compartments", "sales"],
    { cwd: work },
  );
  expect(added.stdout).toMatch(/customers: confidential, sales, covers 2 files.*q3\.csv.*nowhere: .*no such path/s);
  await expectClosed(coder, "customers/q3.csv");
  expect((await device.run(["doctor"])).stdout).toMatch(/nowhere, which does not exist/);
  await device.ok("label", "add", `${work}/customers/**`, "--level", "secret");
  expect((await device.json("label", "list")).rules).toMatchObject([{ level: "secret", files: 2 }, { missing: true }]);
  expect((await device.run(["label", "add", work, "--level", "secrte"])).stderr).toMatch(/Did you mean secret/);
  expect(await device.run(["label", "remove", `${work}/costumers`])).toMatchObject({ code: 2 });
  await device.ok("label", "remove", `${work}/customers/`);
  await coder.ok("file_read", { path: "customers/q3.csv" });
  expect(fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8")).toMatch(/^\/\/ mine/);
});

test("a config that is not UTF-8 is refused, and the last good one holds", async () => {
  const work = folder({ "Verträge/a.txt": SECRET });
  confidential(`${work}/Verträge/**`);
  const coder = await coderOn(device, work);
  device.configure(
    Buffer.from(JSON.stringify({ labels: [{ path: `${work}/Verträge/**`, level: "secret" }] }), "latin1"),
  );
  await expectClosed(coder, "Verträge/a.txt");
  expect(await device.run(["doctor"])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/line 1: this is not UTF-8/),
  });
  device.configure({});
});

test("a deleted config is not made anew: the service refuses to start, and names the file", async () => {
  const own = await Device.create();
  fs.rmSync(`${own.home}/config/postern.jsonc`);
  await own.run(["init"]);
  const missing = expect.stringMatching(/config\/postern\.jsonc is missing\. Restore it/);
  expect(await own.run(["serve", "--port", "0"])).toMatchObject({ code: 2, stderr: missing });
  expect(await own.run(["doctor"])).toMatchObject({ code: 1, stdout: missing });
});

test("a built-in secret is known by a hard link, after a rename, and in a project that lies under vendor", async () => {
  const work = `${folder({ "vendor/portal/.env": SECRET, "vendor/portal/a/server.key": SECRET })}/vendor/portal`;
  const coder = await coderOn(device, work);
  await expectClosed(coder, ".env");
  fs.linkSync(`${work}/.env`, `${work}/settings`);
  fs.renameSync(`${work}/a/server.key`, `${work}/a/server.off`);
  await expectClosed(coder, "settings", "a/server.off");
});

test("a link closes neither an example, nor the folder of a caller that only sees the link", async () => {
  const [theirs, coder] = [folder({ "main.c": "" }), await coderOn(device, { ".env.example": "A=1" })];
  const other = await coderOn(device, theirs, "--read", coder.work);
  await coder.out(`ln -s .env.example .env; ln -s ${theirs} .ssh`);
  expect(await coder.out("cat .env")).toBe("A=1");
  await other.ok("file_read", { path: "main.c" });
});

test("a hint names only the mask that the command met", async () => {
  const coder = await coderOn(device, { "a/.env": SECRET, "b/.env": SECRET, ".kube/config": SECRET });
  for (const line of ["cat b/.env", "cd b; cat .env"])
    expect((await coder.sh(line)).text.match(/label add \S+/g)).toEqual([`label add ${coder.work}/b/.env`]);
  expect((await coder.sh("git config -l; echo .env")).text).not.toMatch(/masked/);
  expect((await coder.sh("touch new.key; until [ -c new.key ]; do sleep 0.02; done")).text).toMatch(
    /new\.key is labelled, so it was masked/,
  );
});
