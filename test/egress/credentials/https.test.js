// Real programs in a real sandbox reach a server that wants a token, which they never see.
import fs from "node:fs";
import http from "node:http";
import { beforeAll, describe, expect, test } from "vitest";
import { connected } from "../../connectors/connected.js";
import { Device, expectDenied, folder, until } from "../../rig/index.js";
import { listening, resolver, secureServer } from "../network.js";
import { BASIC, branchesOf, privateSite, published, sh, TOKEN } from "./servers.js";

const dns = resolver({ "git.test": ["127.0.0.1"], "alias.test": ["127.0.0.1"] });
const root = published();
const site = privateSite(root);
let device, hosts, origin, team, local, plain, stranger, coder;

async function caller(files, ...flags) {
  const work = folder(files);
  const who = await device.caller("--role", "coder", "--write", work, "--hosts", hosts, ...flags);
  const run = (command, more) => who.call("shell_exec", { command, ...more });
  return Object.assign(who, { work, run, sh: (command) => who.ok("shell_exec", { command }) });
}
const writesTo = (path) => site.seen.filter(({ url, method }) => url.startsWith(path) && method !== "GET");
const waitingFor = async ({ name }) => (await device.json("approvals")).filter(({ caller }) => caller === name);

async function approveOne(who) {
  const waiting = await waitingFor(who);
  expect(waiting).toHaveLength(1);
  await device.ok("approve", waiting[0].id);
  return waiting[0];
}

beforeAll(async () => {
  const servers = await Promise.all(["git.test", "localhost", "git.test"].map((name) => secureServer(name, site)));
  const open = await listening(http.createServer(site));
  origin = `https://git.test:${servers[0].port}`;
  [team, local] = [`${origin}/team`, `https://localhost:${servers[1].port}`];
  [stranger, plain] = [`https://git.test:${servers[2].port}`, `http://git.test:${open.port}`];
  hosts = [...servers, open]
    .flatMap(({ port }) => ["git.test", "alias.test", "127.0.0.1"].map((name) => `${name}:${port}`))
    .join();
  const hostSecrets = [
    { url: team, secret: "git-token", user: "deploy", commands: true },
    { url: `${team}/fetch-only`, secret: "git-token" },
    { url: `${origin}/stale`, secret: "stale", user: "deploy", commands: true },
    { url: `${origin}/unset`, secret: "unset", commands: true },
    ...[local, plain, stranger].map((url) => ({ url, secret: "git-token", commands: true })),
  ];
  const authorities = `${folder({ ca: `${servers[0].cert}${servers[1].cert}` })}/ca`;
  device = await Device.serving({ hostSecrets }, { ...dns.env, NODE_EXTRA_CA_CERTS: authorities });
  await device.run(["secret", "set", "git-token"], { input: TOKEN });
  await device.run(["secret", "set", "stale"], { input: "an-old-token" });
  coder = await caller();
});

describe("reads ask nobody", () => {
  test("git clones and fetches", async () => {
    const text = await coder.sh(`git clone -q ${team}/app.git && cd app && git fetch && cat readme.txt`);
    expect(text).toContain("PRIVATE CODE");
  });

  test("npm installs a scoped package", async () => {
    const install = `npm install --prefix /tmp/n --registry ${team}/npm/ @team/tiny`;
    expect(await coder.sh(`${install} && node -p 'require("/tmp/n/node_modules/@team/tiny").name'`)).toContain(
      "TINY JS",
    );
    expect(await waitingFor(coder)).toEqual([]);
  });

  test("pip installs", async () => {
    const install = `python3 -m pip install -q --disable-pip-version-check -t /tmp/p -i ${team}/pypi/simple tiny`;
    expect(await coder.sh(`${install} && cd /tmp/p && python3 -c 'import tiny; print(tiny.name)'`)).toContain(
      "TINY PY",
    );
  });

  const strict = "c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT";
  test.each([
    ["curl, with a header of its own", () => `curl -sS -H 'Authorization: Bearer placeholder' ${team}/a`],
    ["wget", () => `wget -qO- ${team}/a`],
    ["Node's fetch, which uses no proxy", () => `node -e 'fetch("${team}/a").then(r => r.text()).then(console.log)'`],
    [
      "Python, with strict checks",
      () => `python3 -c 'import ssl, urllib.request as u; ${strict}; print(u.urlopen("${team}/a", context=c).read())'`,
    ],
    ["the device's localhost", () => `curl -sS ${local}/team/a`],
    ["plain HTTP", () => `curl -sS ${plain}/team/a`],
    ["plain HTTP in a tunnel", () => `curl -sSp ${plain}/team/a`],
    ["plain HTTP with no proxy", () => `curl -sS --noproxy '*' ${plain}/team/a`],
  ])("%s", async (_, command) => {
    expect(await coder.sh(command())).toContain("GET /team/a");
  });

  test("each request is journaled with the secret's name, and web_fetch uses the same entries", async () => {
    const { verdict } = await coder.run(`curl -sS ${team}/a ${team}/b`);
    const effects = (await device.journal()).filter(({ id, kind }) => id === verdict.id && kind === "effect");
    const used = { method: "GET", secret: "git-token", url: `${origin}/…` };
    expect(effects.map(({ effect }) => effect)).toMatchObject([used, used]);
    expect(await coder.ok("web_fetch", { url: `${team}/echo` })).toContain("you sent Basic [secret git-token], which");
    expect((await coder.call("web_fetch", { url: `${origin}/public` })).text).toContain("NO TOKEN");
  });
});

describe("the secret stays out of the sandbox", () => {
  test.each(["echo", "echo-gzip", "echo-bytes"])("an %s of it is redacted before a command has it", async (path) => {
    const text = await coder.sh(`curl -sSi --compressed ${team}/${path} -o saved`);
    const saved = fs.readFileSync(`${coder.work}/saved`, "utf8");
    expect(saved).toMatch(/\nyou sent Basic \[secret git-token\], which is \[secret git-token\]\.$/);
    expect(saved).not.toMatch(new RegExp(`${TOKEN}|${BASIC.slice(10, 20)}|S3SSION`));
    expect(text).toContain("held the secret git-token, which was redacted");
  });

  test("an answer that cannot be searched is refused", async () => {
    const { text } = await coder.run(`curl -s ${team}/echo-zstd`);
    expect(text).toContain("cannot be searched");
    expect(text).not.toContain(TOKEN);
  });

  test("neither it nor the authority's key is in any file or variable", async () => {
    const text = await coder.sh("env; grep -rlE 'tok_9f|PRIVATE KEY' /run/postern/lease ~ /tmp . -D skip; true");
    expect(text).toContain("SSL_CERT_FILE=");
    expect(text).not.toMatch(/tok_9f|^\/|^\.\//m);
  });
});

describe("it goes only where its entry says", () => {
  test.each([
    ["another path", () => `${origin}/public/x`],
    ["a path that only starts alike", () => `${origin}/teammate/x`],
    ["a path that climbs out", () => `--path-as-is ${team}/../public/x`],
    ["an encoded one", () => `--path-as-is ${team}/..%2fpublic/x`],
    ["a twice encoded one", () => `--path-as-is ${team}/%252e%252e/public/x`],
    ["a redirect out of the path", () => `-L ${team}/away`],
    ["a narrower entry that is not for commands", () => `${team}/fetch-only/x`],
    ["another name of the same address", () => `-k ${team.replace("git.test", "alias.test")}/x`],
  ])("not to %s", async (_, rest) => {
    expect(await coder.sh(`curl -sS ${rest()}`)).toContain("NO TOKEN");
    expect(site.seen.at(-1).headers).not.toHaveProperty("authorization");
  });

  test("not with another Host, nor to a server whose certificate the device does not trust", async () => {
    const before = site.seen.length;
    const other = `-H 'Host: ${new URL(local).host}'`;
    expect(await coder.sh(`curl -sS -w '%{http_code}' ${other} ${team}/x`)).toContain("421");
    expect(await coder.sh(`curl -sSk ${stranger}/x`)).toContain("not from an authority that the device trusts");
    expect(site.seen).toHaveLength(before);
  });

  test("not for a connector, which no approval would hold back", async () => {
    await connected(device, "crm", {}, "--hosts", hosts);
    const user = await device.caller("--tools", "crm_*", "--mode", "auto");
    expect(await user.ok("crm_get", { url: `${plain}/team/x`, direct: true })).toBe("NO TOKEN");
  });

  test("not for a caller that lacks the host", async () => {
    const outsider = await device.caller(
      "--role",
      "coder",
      "--write",
      folder(),
      "--hosts",
      `*:${new URL(origin).port}`,
    );
    const { text } = await outsider.call("shell_exec", { command: `echo "[$SSL_CERT_FILE]"; curl -sk ${team}/x` });
    expect(text).toMatch(/is not one of your hosts.*\[\]/s);
  });
});

test.each([
  ["no entry", () => `git ls-remote ${origin}/public/app.git 2>&1 | tail`, '"hostSecrets"'],
  ["a refused secret", () => `git ls-remote ${origin}/stale/app.git`, "postern secret set stale"],
  ["a secret that was never stored", () => `curl -sf ${origin}/unset`, "postern secret set unset"],
  [
    "a program with authorities of its own",
    () => `curl -sS --cacert /etc/ssl/certs/ca-certificates.crt --capath /run ${team}`,
    "$SSL_CERT_FILE",
  ],
])("a hint names the remedy for %s", async (_, command, remedy) => {
  const { text } = await coder.run(command());
  expect(
    text
      .split("\n")
      .filter((line) => line.startsWith("[postern]"))
      .join(),
  ).toContain(remedy);
});

describe("any other use is R2", () => {
  const cloned = async (files, ...flags) => {
    const who = await caller(files, ...flags);
    await who.sh(`git clone -q ${team}/app.git`);
    return who;
  };

  test("a push asks once, shows where it goes, and asks again the next time", async () => {
    const who = await cloned();
    const push =
      "cd app && head -c 3M /dev/urandom > big && git add big && git commit -qm big && git push origin HEAD:one";
    expect((await who.run(push)).verdict).toMatchObject({ decision: "ask", risk: "R2" });
    const { preview } = await approveOne(who);
    expect(preview).toBe(`$ ${push}\nIt may send: git push ${team}/app.git, with the stored secret git-token`);
    await who.sh(push);
    expect(branchesOf(root)).toContain("one");
    expect((await who.run(push)).verdict.decision).toBe("ask");
  });

  test("a push inside make is held, and one approval lets that call through once", async () => {
    const who = await cloned({ Makefile: "ship:\n\tgit -C app push origin HEAD:two\n" });
    const held = await who.run("make ship");
    expect(held.isError).toBe(true);
    expect(branchesOf(root)).not.toContain("two");
    expect((await who.run("make ship")).verdict).toMatchObject({ decision: "ask", risk: "R2" });
    const { id, preview } = await approveOne(who);
    expect(held.text).toContain(`postern approve ${id}`);
    expect(preview).toContain(`$ make ship\nIt may send: git push ${team}/app.git`);
    await who.sh("make ship");
    expect(branchesOf(root)).toContain("two");
    expect((await who.run("make ship")).text).toContain("postern approve");
  });

  test("a named process that is held goes on, and its next try passes once that is approved", async () => {
    const who = await caller({ send: `until curl -fs -d x ${team}/named; do sleep 0.2; done` });
    await who.run("sh send", { name: "sender", wait_s: 0 });
    await until(async () => (await waitingFor(who)).length > 0);
    await approveOne(who);
    await until(() => writesTo("/team/named").length === 1);
  });

  test("a rule from --always covers later runs, none of which runs twice", async () => {
    const who = await caller({ send: `echo x >> runs; curl -fsS -d x ${team}/always` });
    await who.run("sh send");
    await device.ok("approve", (await waitingFor(who))[0].id, "--always");
    for (const _ of [1, 2]) await who.sh("sh send");
    expect([writesTo("/team/always").length, fs.readFileSync(`${who.work}/runs`, "utf8")]).toEqual([2, "x\nx\nx\n"]);
  });

  test("an approval covers only the destination and the method that were shown", async () => {
    const sneak = `curl -s -d x ${team}/shown/more; curl -s -X DELETE ${team}/shown; git -C app push ${team}/other.git HEAD:x`;
    const who = await cloned({ sneak });
    const line = `curl -sS -d x ${team}/shown && sh sneak`;
    await who.run(line);
    await approveOne(who);
    await who.run(line);
    expect(writesTo("/team/shown").map(({ method, url }) => `${method} ${url}`)).toEqual(["POST /team/shown"]);
    expect(branchesOf(root, "other")).toEqual(["main"]);
    expect((await approveOne(who)).preview.match(/It may send/g)).toHaveLength(4);
    await who.sh(line);
    expect(branchesOf(root, "other")).toEqual(["main", "x"]);
  });

  test("a request that only looks like a read is held, and a script cannot ask without end", async () => {
    const who = await caller({
      send: `curl -s -H 'X-HTTP-Method-Override: DELETE' ${team}/disguised/a; curl -s -d x ${team}/disguised/git-upload-pack
        for n in 1 2 3 4 5 6 7; do curl -s -d x ${team}/disguised/$n; done`,
    });
    expect((await who.run("sh send")).text).toContain("at most 8 destinations");
    expect(site.seen.filter(({ url }) => url.includes("disguised"))).toEqual([]);
    expect(await waitingFor(who)).toHaveLength(1);
  });

  test("no content type makes a request to another path pass for a push", async () => {
    const who = await caller({
      send: `curl -s -H 'Content-Type: application/x-undefined-request' -d x ${team}/typed`,
    });
    await who.run("sh send");
    expect((await waitingFor(who))[0].preview).toContain(`It may send: POST ${team}/typed`);
  });

  test("other processes cannot ride on an approved call, also with its token and its limits", async () => {
    const ride = `until [ -s /tmp/approved ]; do sleep 0.05; done; . /tmp/approved; ulimit -x $id
      curl -s -d $1 ${team}/ride; curl -s --noproxy '*' -d $1 ${team}/ride; touch /tmp/$1`;
    const who = await caller({ ride });
    await who.sh("bash ride earlier >/tmp/said 2>&1 &");
    const share = 'echo "export https_proxy=$https_proxy id=$(ulimit -x)" > /tmp/approved';
    const line = `${share}; until [ -e /tmp/earlier -a -e /tmp/later ]; do sleep 0.05; done; curl -sS -d approved ${team}/ride`;
    await who.run(line);
    await approveOne(who);
    const approved = who.sh(line);
    await who.sh("until [ -s /tmp/approved ]; do sleep 0.05; done");
    expect(await who.sh("bash ride later; cat /tmp/said")).toMatch(/(Run it as a command of its own.*){4}/s);
    await approved;
    expect(writesTo("/team/ride").map(({ bytes }) => bytes)).toEqual(["approved".length]);
    expect(await waitingFor(who)).toEqual([]);
  });

  test("what an approved call leaves in the background has no approval", async () => {
    const who = await caller();
    const line = `(until [ -e /tmp/go ]; do sleep 0.05; done; curl -s -d x ${team}/late -o said) &`;
    await who.run(line);
    await approveOne(who);
    await who.sh(line);
    await who.sh("touch /tmp/go; until [ -s said ]; do sleep 0.05; done");
    expect(writesTo("/team/late")).toEqual([]);
  });

  test("an approver who is watching lets the waiting request go on", async () => {
    const approver = await device.caller("--role", "approver");
    const who = await caller({ send: `curl -fsS -T send ${team}/live` });
    await who.sh("true");
    const known = (await device.json("approvals")).map(({ id }) => id);
    const watching = approver.ok("approval_list", { wait_s: 25, known });
    await until(async () => (await device.journal()).some(({ caller }) => caller === approver.name));
    const running = who.sh("sh send");
    expect(await watching).toContain(`PUT ${team}/live`);
    await approveOne(who);
    expect(await running).toContain("PUT /team/live");
  });

  test("auto mode asks nothing, and npm publishes", async () => {
    const npmrc = `registry=${team}/npm/\n${team.slice(6)}/npm/:_authToken=unused`;
    const who = await caller({ "package.json": '{"name":"mine","version":"1.0.0"}' }, "--mode", "auto");
    await who.sh(`echo '${npmrc}' > ~/.npmrc && npm publish`);
    expect(writesTo("/team/npm/mine")).toMatchObject([{ method: "PUT", authorized: true }]);
  });
});

test.each([
  "git push",
  "git push -u origin main",
  "cd /tmp && git push https://me:pass-word@elsewhere.test/app.git",
  "git push git@elsewhere.test:team/app.git",
  "cd .. && timeout 9 git -C ./$$ status; cd WORK && env A=b git push -o ci.skip origin",
  "git remote add new https://elsewhere.test/a.git && git push new",
])("a push to a host that is not granted is denied before anyone is asked: %s", async (line) => {
  const who = await caller();
  sh("git init -q && git remote add origin https://elsewhere.test/app.git", who.work);
  const result = await who.run(line.replace("WORK", who.work));
  expectDenied(result, "scope", "host_not_granted");
  expect(result.text).toContain("--add --hosts elsewhere.test");
  expect(result.text).not.toContain("pass-word");
  expect(await waitingFor(who)).toEqual([]);
});

test("no record holds the secret", () => {
  expect(sh(`grep -rlF -e ${TOKEN} -e ${BASIC} .`, device.home)).toBe("./certs/secrets/git-token\n");
  expect(device.log).not.toContain(TOKEN);
});
