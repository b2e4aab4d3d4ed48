// The whole console in one browser, against one device. The screens' tests run in order, and fill it as they go.
import { afterEach, describe, expect, test } from "vitest";
import { Caller, Device, expectDenied, folder, page as otherServer, scriptedModel, until } from "../rig/index.js";
import { follow, looksRight, openBrowser, press, sees, visit } from "./browser.js";
import { activity } from "./screens/activity.js";
import { approvals } from "./screens/approvals.js";
import { changes } from "./screens/changes.js";
import { peers } from "./screens/peers.js";
import { tools } from "./screens/tools.js";
import { work } from "./screens/work.js";

// A browser is slow on a small or busy machine.

const app = folder({
  "config.toml": '[mqtt]\nhost = "10.0.0.4"\nport = 1883\nretain = false\n\n[log]\nlevel = "info"\n',
  ".env": "TOKEN=hidden\n",
  "customers/q3.csv": "a customer\n",
});
const model = await scriptedModel("Nothing needs to change.");
const config = {
  name: "gateway",
  labels: [{ path: `${app}/customers`, level: "confidential" }],
  models: { local: { url: model.url } },
};
const [device, context] = await Promise.all([Device.serving(config), openBrowser()]);
const link = (await device.json("console")).url;
const page = await context.newPage();
const [faults, requested] = [[], new Set()];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (said) => /Content Security Policy|Trusted/.test(said.text()) && faults.push(said.text()));
page.on("request", (request) => requested.add(new URL(request.url()).origin));
await page.goto(link);
afterEach(() => expect(faults.splice(0)).toEqual([]));

async function admit(name, ...flags) {
  const caller = new Caller(device, name);
  await device.pin(name, caller.jwk);
  await device.ok("grant", name, ...flags);
  return caller;
}

const scene = { device, config, page, app, admit };

test.each([
  ["Activity", "No calls yet"],
  ["Approvals", "No call is waiting"],
  ["Tools", "No servers yet"],
  ["Peers", "Nobody is admitted yet"],
  ["Work", "Nothing is running"],
])("an empty %s screen says what to do first", async (screen, words) => {
  await visit(page, screen);
  await sees(page, words);
  await looksRight(page, `empty-${screen.toLowerCase()}`);
});

describe("Activity", () => activity(scene));
describe("Approvals", () => approvals(scene));
describe("Tools", () => tools(scene));
describe("Peers", () => peers(scene));
describe("Work", () => work(scene));
describe("Changes", () => changes(scene));

test("the stop switch ends running work and denies every call, by keyboard", async () => {
  const running = scene.laptop.call("shell_exec", { command: "echo up; sleep 600" });
  await visit(page, "Work");
  await sees(page.getByRole("list", { name: "Under way" }), "echo up");
  await page.getByRole("link", { name: "Work" }).focus();
  for (const key of ["Tab", "Enter"]) await page.keyboard.press(key);
  await sees(page, "Everything is stopped");
  expect((await running).isError).toBe(true);
  expectDenied(await scene.laptop.call("file_list", { path: "." }), "policy");
  await visit(page, "Activity");
  await looksRight(page, "stopped");
  await press(page, "Resume");
  await sees(page, "Calls can run again");
  await scene.laptop.ok("file_list", { path: "." });
});

test("each action is in the journal as the console's, and the CLI's are not", async () => {
  const changes = (await device.journal()).filter(({ kind }) => kind === "operator");
  const mine = new Set(changes.filter(({ detail }) => detail.via === "console").map(({ action }) => action));
  expect([...mine].sort()).toEqual([
    ...["approvals forget", "approve", "approve always", "connector add", "connector approve", "connector remove"],
    ...[
      "connector try",
      "deny",
      "grant",
      "invite",
      "posture reset",
      "reports dismiss",
      "revoke",
      "switch off",
      "switch on",
      "undo",
      "work cancel",
    ],
  ]);
  expect(changes.find(({ action }) => action === "peer add").detail.via).toBeUndefined();
});

test("the page loads nothing from outside, and its policy stops markup and other hosts", async () => {
  expect([...requested]).toEqual([new URL(link).origin]);
  const other = await otherServer("hello");
  await expect(page.evaluate("document.body.innerHTML = '<b>x</b>'")).rejects.toThrow(/TrustedHTML/);
  await expect(page.evaluate(`fetch("${other.url}", { mode: "no-cors" })`)).rejects.toThrow();
  expect(other.seen).toEqual([]);
  await until(() => faults.some((fault) => fault.includes("connect-src")));
  faults.length = 0;
});

test("the session survives a reload, and another server of the same host sees nothing of it", async () => {
  expect(page.url()).not.toContain(new URL(link).hash);
  const [session, other] = [await page.evaluate("sessionStorage.session"), await otherServer("hello")];
  await page.goto(other.url);
  expect(await page.evaluate("document.cookie + sessionStorage.length + localStorage.length")).toBe("00");
  expect(JSON.stringify(other.seen)).not.toContain(session);
  expect(await context.cookies()).toEqual([]);
  await page.goto(`${new URL(link).origin}/#/peers`);
  await page.getByRole("article", { name: "laptop" }).waitFor();
});

test("a used link says so, a new one works in that same tab, and the page can shut the console", async () => {
  const second = await context.newPage();
  await second.goto(link);
  await sees(second, "This link was used");
  await second.goto((await device.json("console")).url);
  await follow(second, "Tools");
  await press(second, "Shut the console");
  await sees(second, "You have shut it");
  await sees(page, "The device does not answer");
  await expect(fetch(link)).rejects.toThrow();
});
