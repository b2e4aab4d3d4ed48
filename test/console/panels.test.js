// The panels for labels, streams, sign-ins, lasting processes and forwards.
import fs from "node:fs";
import { afterEach, expect, test } from "vitest";
import { issuer, protectedServer } from "../connectors/signing-in.js";
import { Device, folder, page as otherServer, until } from "../rig/index.js";
import { follow, looksRight, openBrowser, press, sees, visit } from "./browser.js";

const app = folder({ ".env": "TOKEN=hidden\n", "customers/q3.csv": "a\n", "customers/q4.csv": "b\n" });
const log = `${folder({ "boiler.log": "" })}/boiler.log`;
const labels = [
  { path: `${app}/customers`, level: "confidential" },
  { path: `${app}/payroll`, level: "secret" },
];
const [device, context] = await Promise.all([
  Device.serving({ labels, streams: { boiler: { file: log } } }),
  openBrowser(),
]);
const caller = await device.caller("--role", "coder", "--write", app);
const page = await context.newPage();
const panel = page.getByRole("dialog");
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
await page.goto((await device.json("console")).url);
afterEach(() => expect(faults.splice(0)).toEqual([]));

test("each label rule shows what it covers, and one that covers nothing says so", async () => {
  await visit(page, "Tools");
  await follow(page, "Labels");
  for (const text of ["Covers 2 files", `${app}/customers/q3.csv`, "there is no such path", `${app}/.env`])
    await sees(panel, text);
  await looksRight(page, "labels");
});

test("a stream's latest values are charted as they come, with secrets redacted", async () => {
  await device.run(["secret", "set", "pin"], { input: "sesame-sesame" });
  await visit(page, "Tools");
  await follow(page, "boiler");
  await sees(panel, "no grant names it");
  await device.caller("--tools", "stream_read", "--streams", "boiler");
  await sees(panel, "Connected");
  fs.appendFileSync(log, "temp=61 bar=1.2\ntemp=64.5 bar=1.3\ntemp=63 bar=1.1\ndoor sesame-sesame\n");
  await panel.getByRole("img", { name: "temp: 3 values, from 61 to 64.5" }).waitFor();
  await sees(panel, "door");
  expect(await panel.innerText()).not.toContain("sesame");
  await looksRight(page, "stream");
});

test("a server is signed in to and out of, and a refusal by its issuer is shown", async () => {
  const accounts = await issuer({ deny: true });
  await device.ok("connector", "add", "wiki", "--url", (await protectedServer(accounts)).url);
  await visit(page, "Tools");
  await follow(page, "wiki");
  async function consent() {
    const [tab] = await Promise.all([context.waitForEvent("page"), follow(panel, "continue there")]);
    await sees(tab, "You can close this tab");
    expect(tab.url()).not.toContain("state=");
    await tab.close();
  }
  await press(panel, "Sign in");
  await sees(panel.getByRole("definition"), accounts.url);
  await looksRight(page, "sign-in");
  await consent();
  await sees(panel, "access_denied");
  await press(panel, "Dismiss");
  accounts.plan.deny = false;
  await press(panel, "Sign in");
  await consent();
  await sees(panel, "wiki is signed in.");
  await sees(panel, "2 definitions");
  await press(panel, "Sign out");
  await press(panel, "Yes, sign out");
  await sees(panel, "wiki is signed out.");
  await panel.getByRole("button", { name: "Sign in" }).waitFor();
});

test("lasting processes and forwarded ports are listed while they last", async () => {
  const local = await otherServer("hello");
  const laptop = await device.paired("laptop", "--role", "coder", "--write", app, "--hosts", local.host);
  await caller.ok("shell_exec", { command: "echo up; sleep 600", name: "dev" });
  const forward = laptop.spawn(["forward", "gateway", `0:${local.port}`]);
  await visit(page, "Work");
  const list = page.getByRole("list", { name: "Forwarded ports" });
  await sees(list, String(local.port));
  await sees(page, "Lasting process dev");
  await looksRight(page, "forwards");
  await device.ok("switch", "off", "caller:laptop");
  await list.waitFor({ state: "detached" });
  await until(() => forward.exitCode !== null);
});
