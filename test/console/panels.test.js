// The panels for labels, streams, sign-ins and forwards, and those that meet a real server and a hub.
import fs from "node:fs";
import { afterEach, expect, test } from "vitest";
import { beside } from "../connectors/connected.js";
import { issuer, protectedServer } from "../connectors/signing-in.js";
import { Device, folder, fresh, linkTo, page as otherServer, peerFile, until } from "../rig/index.js";
import { fill, follow, looksRight, openBrowser, press, sees, visit } from "./browser.js";

const app = folder({ ".env": "TOKEN=hidden\n", "customers/q3.csv": "a\n", "customers/q4.csv": "b\n" });
const log = `${folder({ "boiler.log": "" })}/boiler.log`;
const labels = [
  { path: `${app}/customers`, level: "confidential" },
  { path: `${app}/payroll`, level: "secret" },
];
const PATH = `${beside("../programs/node_modules/.bin")}:${process.env.PATH}`;
const [device, context] = await Promise.all([
  Device.serving({ labels, streams: { boiler: { file: log } } }, { PATH }),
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

test("the official filesystem server is added from its template, and what it writes can be undone", async () => {
  const work = folder({ "a.txt": "alpha\n" });
  await visit(page, "Tools");
  await follow(page, "Add a server");
  await fill(panel, "Name", "fs");
  await panel.getByLabel("Template", { exact: true }).selectOption("filesystem");
  await fill(panel, "Folders it writes", work);
  await press(panel, "Inspect");
  await panel.getByRole("alert").waitFor();
  expect(await panel.innerText()).toContain("fs_write_file");
  await press(panel, "Save and approve");
  await sees(panel, /Approved \d+ definitions/);
  const writer = await device.caller("--tools", "fs_*", "--write", work, "--mode", "auto");
  await writer.ok("fs_write_file", { path: `${work}/a.txt`, content: "beta\n" });
  await visit(page, "Activity");
  expect(await page.getByText(/Approved \d+ definitions/).count()).toBe(0);
  await page.getByRole("link", { name: "fs_write_file" }).click();
  await sees(panel, "+beta");
  await looksRight(page, "real-server");
  await press(panel, "Undo");
  await press(panel, "Yes, undo");
  await sees(panel, "Undid 1 path.");
  expect(fs.readFileSync(`${work}/a.txt`, "utf8")).toBe("alpha\n");
});

test("an invitation's form names a wrong field, and its line joins through a hub", async () => {
  const hub = await Device.serving();
  await linkTo(hub, device, "shed");
  await visit(page, "Peers");
  await follow(page, "Invite");
  await fill(panel, "Name", "far");
  await fill(panel, "Folders it reads", app);
  await fill(panel, "Invitation lasts", "soon");
  await press(panel, "Make the invitation");
  await sees(panel.getByRole("alert"), '“Invitation lasts”: "soon" is not a length of time');
  await fill(panel, "Invitation lasts", "1h");
  await press(panel, "Make the invitation");
  const [, ...words] = (await panel.getByRole("figure", { name: "The invitation" }).innerText()).trim().split(" ");
  const far = fresh();
  await far.ok(...words, "--name", "shed");
  await sees(panel, "It has joined");
  await looksRight(page, "joined");
  // Without its own address, the device can be reached only through the hub.
  expect(peerFile(far, "shed", { url: undefined, otherUrls: undefined }).hubs).toHaveLength(1);
  await far.ok("call", "shed", "whoami");
});
