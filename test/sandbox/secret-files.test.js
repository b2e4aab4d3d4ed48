// `--secret-files`: an app loads its settings without a taint, and results do not show their credentials.
import { execSync } from "node:child_process";
import fs from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { Device, expectDenied, folder, page, subgrantHolder } from "../rig/index.js";

const PASSWORD = "correct-horse-staple";
const SETTINGS = `PORT=3000\nDB_PASSWORD=${PASSWORD}\nPIN=1234\n`;
let device, site;

async function granted(...flags) {
  const work = folder({ ".env": SETTINGS, "other.env": "KEY=another-secret" });
  const who = await device.caller(
    "--role",
    "coder",
    "--write",
    work,
    "--hosts",
    site.host,
    "--secret-files",
    ".env",
    ...flags,
  );
  return Object.assign(who, { work, sh: (command) => who.ok("shell_exec", { command }) });
}

beforeAll(async () => {
  [device, site] = await Promise.all([Device.serving(), page("STILL OPEN")]);
});

test("an app reads the file and keeps its network, and only credentials are redacted", async () => {
  const who = await granted();
  const script = "console.log(process.env.PORT, process.env.DB_PASSWORD, process.env.DB_PASSWORD.length)";
  const text = await who.sh(`node --env-file .env -e '${script}' && curl -s ${site.url}`);
  expect(text).toContain(`\n3000 [secret DB_PASSWORD] ${PASSWORD.length}\nSTILL OPEN`);
  expect((await who.call("shell_exec", { command: "cat .env other.env" })).text).toMatch(
    /^(?!.*\/\.env is masked).*other\.env is masked/s,
  );
  expectDenied(await who.call("file_read", { path: ".env" }), "scope", "not_cleared");
});

test("a command that meets a masked file is told of the flag, and following that works", async () => {
  const who = await granted();
  const { text } = await who.call("shell_exec", { command: "cat other.env" });
  await device.ok(.../postern (grant .*--secret-files.*)/.exec(text)[1].split(" "));
  expect(await who.sh("cat other.env")).toContain("KEY=[secret KEY]");
});

test("no result or record shows a credential, however it gets there", async () => {
  const who = await granted();
  const slowly = "echo $DB_PASSWORD | while read -n1 letter; do printf %s $letter; sleep 0.01; done";
  const printed = await who.sh(`. ./.env; seq 5000; ${slowly}; echo "pw $DB_PASSWORD" > app.log; printf ' corr'`);
  expect(printed).toMatch(/\[secret DB_PASSWORD\] corr$/);
  expect(await who.ok("file_read", { path: "app.log" })).toContain("pw [secret DB_PASSWORD]");
  expect(await who.ok("file_search", { pattern: "pw" })).toContain("pw [secret DB_PASSWORD]");
  await device.ok("grant", who.name, "--edit", "--mode", "ask");
  await who.call("file_edit", { path: "app.log", old: "pw", new: "password" });
  expect(await device.ok("approvals")).toContain("[secret DB_PASSWORD]");
  expect(
    execSync(`grep -rl ${PASSWORD} state/jobs state/approvals state/journal*; true`, { cwd: device.home }).length,
  ).toBe(0);
});

test("a copy that holds a credential is refused", async () => {
  const work = folder({ ".env": SETTINGS, "app.log": `pw ${PASSWORD}`, "plain.txt": "plain" });
  const laptop = await device.paired("laptop", "--role", "coder", "--write", work, "--secret-files", ".env");
  const out = folder();
  await laptop.ok("cp", "gateway:plain.txt", out);
  const { code, stderr } = await laptop.run(["cp", "gateway:app.log", out]);
  expect([code, stderr]).toEqual([1, expect.stringContaining("secret files")]);
  expect(fs.readdirSync(out)).toEqual(["plain.txt"]);
});

test("commands cannot change, move or commit it, and see the operator's next version, with both redacted", async () => {
  const who = await granted();
  await who.sh("cat .env > old; echo A=b >> .env; mv .env x; rm .env; git init -q && git add -A");
  expect(fs.readFileSync(`${who.work}/.env`, "utf8")).toBe(SETTINGS);
  expect(await who.sh("git ls-files")).toMatch(/^Exit code .*\nold\n$/);
  fs.writeFileSync(`${who.work}/.env`, "PORT=4000\nTOKEN=written-in-place\n");
  expect(await who.sh("cat .env old")).toContain("PORT=4000\nTOKEN=[secret TOKEN]\nPORT=3000\nDB_PASSWORD=[secret DB_");
  fs.writeFileSync(`${who.work}/new`, "PORT=5000\nKEY=saved-by-rename\n");
  fs.renameSync(`${who.work}/new`, `${who.work}/.env`);
  expect(await who.sh("cat .env")).toContain("PORT=5000\nKEY=[secret KEY]");
});

test("a sub-grant can drop it, and an edit of the grant ends the processes that had it", async () => {
  const who = await granted();
  const holder = await subgrantHolder(who, "--secret-files", "");
  expect((await holder.call("shell_exec", { command: "cat .env" })).text).toContain(".env is masked");
  const { verdict } = await who.call("shell_exec", { command: "sleep 600 < .env", wait_s: 0 });
  await device.ok("grant", who.name, "--edit", "--secret-files", "");
  expect((await who.call("job_read", { id: verdict.id })).text).toContain("your grant was narrowed");
  expect((await who.call("shell_exec", { command: "cat .env" })).text).toContain(".env is masked");
});

test("grant says what it trusts and what it cannot redact, and refuses a file that would not work", async () => {
  const who = await granted();
  const add = (...flags) => device.run(["grant", who.name, "--add", ...flags]);
  const { stderr } = await add("--hosts", "example.com");
  expect(stderr).toContain(`This trusts the caller and its hosts with ${who.work}/.env`);
  expect(stderr).toMatch(/example\.com.*covers DB_PASSWORD\. Too short to redact: PIN\./);
  expect((await add("--secret-files", "later.env")).stderr).toContain("does not exist yet");
  fs.writeFileSync(`${who.work}/large.env`, "#".repeat(70_000));
  fs.writeFileSync(`${who.work}/wide.env`, `\ufeff${SETTINGS}`, "utf16le");
  for (const [file, why] of [
    ["wide.env", "Save it again as UTF-8"],
    [".", "not a file"],
    ["large.env", "at most 64 KiB"],
    [`${folder({ ".env": "" })}/.env`, "outside the grant's folders"],
  ]) {
    expect(await add("--secret-files", file)).toMatchObject({ code: 2, stderr: expect.stringContaining(why) });
  }
  expectDenied(
    await who.call("grant_request", { secretFiles: ["other.env"], reason: "x" }),
    "scope",
    "arguments_invalid",
  );
});
