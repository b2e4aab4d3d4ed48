// What the page says when the device changes behind it, is slow, or is gone.
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { afterEach, expect, test } from "vitest";
import { connected, scripted, tool } from "../connectors/connected.js";
import { atEnd, Device, folder, server, until } from "../rig/index.js";
import { waitFor } from "../sandbox/commands.js";
import { choose, fill, follow, looksRight, openBrowser, press, sees, visit } from "./browser.js";
import { signedIn } from "./session.js";

const app = folder({ "a.txt": "one\n", "customers/q3.csv": "a customer\n", "customers/eu/q4.csv": "another\n" });
/** It asks for one command that must wait, and then gives up. */
const model = await server((response, { body }) => {
  const command = { name: "shell_exec", arguments: JSON.stringify({ command: "rm -r customers.old" }) };
  const message = body.includes('"role":"assistant"')
    ? { role: "assistant", content: "Done." }
    : { role: "assistant", content: null, tool_calls: [{ id: "c", type: "function", function: command }] };
  response.end(JSON.stringify({ choices: [{ message }] }));
});
const labels = [
  { path: `${app}/customers`, level: "confidential" },
  { path: `${app}/customers/eu`, level: "confidential", compartments: ["eu"] },
];
const [device, context] = await Promise.all([
  Device.spawned({ labels, models: { local: { url: model.url } } }),
  openBrowser(),
]);
const newLink = async () => (await device.json("console")).url;
const page = await context.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
await page.goto(await newLink());
afterEach(() => expect(faults.splice(0)).toEqual([]));

const panel = page.getByRole("dialog");
const card = (name) => page.getByRole("article", { name, exact: true });
const grantOf = async (name) => (await device.json("roster")).callers.find((caller) => caller.name === name).grant;
const coder = (...flags) => device.caller("--role", "coder", "--write", app, ...flags);

/** Clicks a button, and clicks again as soon as `next` matches one. Both happen in the page, so load cannot part them. */
const clickTwice = (first, next) =>
  page.evaluate(
    async ([first, next]) => {
      const find = ([within, text]) =>
        [...document.querySelectorAll(`${within} button`)].find((button) => button.textContent === text);
      const clicked = find(first);
      const changed = new Promise((resolve) => {
        const isReady = () => find(next) && (!clicked.isConnected || clicked.textContent !== first[1]);
        new MutationObserver(() => isReady() && resolve()).observe(document, {
          subtree: true,
          childList: true,
          characterData: true,
        });
      });
      clicked.click();
      await changed;
      await new Promise((resolve) => setTimeout(resolve, 300));
      find(next).click();
    },
    [first, next],
  );

test("a form that was left open undoes neither an edit nor a revoke, and says what changed", async () => {
  const { name } = await coder("--hosts", "a.example,b.example");
  await visit(page, "Peers");
  await follow(card(name), "Edit grant");
  await fill(panel, "Hosts", "a.example, b.example, c.example");
  await device.ok("grant", name, "--edit", "--hosts", "a.example");
  await sees(panel, "This grant was changed after you opened the form");
  await press(panel, "Sign the grant");
  await sees(panel.getByRole("alert"), "nothing was done. Now: hosts a.example.");
  expect((await grantOf(name)).hosts).toEqual(["a.example"]);
  await looksRight(page, "grant-stale");
  await press(panel, "Start again");
  expect(await panel.getByLabel("Hosts", { exact: true }).inputValue()).toBe("a.example");
  await device.ok("revoke", name);
  await sees(panel, "This grant was revoked");
  await press(panel, "Sign the grant");
  await sees(panel.getByRole("alert"), "It was revoked");
  expect(await grantOf(name)).toBeUndefined();
});

test("a token's expiry cannot be never", async () => {
  await device.ok("token", "create", "script", "--role", "reader", "--read", app);
  await visit(page, "Peers");
  await follow(card("script"), "Edit grant");
  await fill(panel, "Expires in", "never");
  await press(panel, "Sign the grant");
  await sees(panel.getByRole("alert"), "A token always expires");
  await looksRight(page, "token-expiry");
});

test("a tainted card names its cause, and a reset says what it costs and covers only what was seen", async () => {
  const caller = await coder("--clearance", "confidential", "--compartments", "eu");
  await caller.ok("file_read", { path: "customers/q3.csv" });
  await visit(page, "Peers");
  await sees(card(caller.name), `${app}/customers/q3.csv`);
  await press(card(caller.name), "Reset posture");
  await sees(card(caller.name), "Its jobs end, its sandbox's home and /tmp are emptied");
  await looksRight(page, "tainted");
  const { act } = await signedIn(device);
  const { versions } = (await act("callerList")).callers.find(({ name }) => name === caller.name);
  await caller.ok("file_read", { path: "customers/eu/q4.csv" });
  await page.getByRole("button", { name: "Yes, reset posture" }).waitFor({ state: "detached" });
  expect((await act("postureReset", { name: caller.name, seen: versions.posture })).code).toBe("posture_changed");
  expect((await act("revoke", { name: caller.name, seen: {} })).code).toBe("grant_changed");
  expect(await device.ok("posture", "reset", caller.name)).toContain("Its jobs have ended, and its sandbox's home");
});

test("an open invitation is listed, and can be withdrawn", async () => {
  const { invitation } = await device.json("invite", "guest", "--role", "reader", "--read", app);
  await visit(page, "Peers");
  const list = page.getByRole("list", { name: "Open invitations" });
  await list.getByText("What it grants").click();
  await sees(list, app);
  await looksRight(page, "invitations");
  await press(list, "Withdraw");
  await list.waitFor({ state: "detached" });
  expect((await (await Device.create()).run(["join", invitation])).stderr).toContain("withdrawn");
  await visit(page, "Activity");
  await sees(page, /The operator invited guest until \d{4}-\d\d-\d\d/);
  expect(await page.getByRole("list", { name: "Calls and changes" }).innerText()).not.toMatch(/\w=\w/);
});

test("an invitation's form replaces neither an invitation nor a grant that it has not seen", async () => {
  const { name } = await coder();
  await visit(page, "Peers");
  await card(name).waitFor();
  await follow(page, "Invite");
  await fill(panel, "Folders it reads", app);
  await device.ok("invite", "guest");
  await device.ok("revoke", name);
  const late = await coder();
  for (const [invited, why] of [
    ["guest", "Another invitation for guest was made"],
    [name, "It was revoked"],
    [late.name, `${late.name} has joined`],
  ]) {
    await fill(panel, "Name", invited);
    await press(panel, "Make the invitation");
    await sees(panel.getByRole("alert"), why);
  }
  const { act } = await signedIn(device);
  expect((await act("callerList")).invitations).toMatchObject([{ name: "guest" }]);
  await act("invitationWithdraw", { name: "guest" });
});

test("a Resume that arrives after another's stop is refused, and a stop never is", async () => {
  await visit(page, "Work");
  await press(page, "Stop everything");
  await page.route("**/do/switch", (route) => device.ok("switch", "off", "all").then(() => route.continue()), {
    times: 1,
  });
  await press(page, "Resume");
  await sees(page, "It was switched off again after you saw it");
  const { act } = await signedIn(device);
  expect((await act("switch", { target: "all", on: false, seen: "older" })).off).toEqual(["all"]);
  await page.reload();
  await press(page, "Resume");
  await sees(page, "Calls can run again");
});

test("a second click neither resumes nor approves the next card", async () => {
  const caller = await coder("--mode", "ask");
  await visit(page, "Approvals");
  const calls = [caller.call("file_edit", { path: "a.txt", old: "one", new: "two" })];
  await sees(page, "+two");
  calls.push(caller.call("file_write", { path: "b.txt", content: "unread\n" }));
  await until(async () => (await page.getByRole("button", { name: "Approve", disabled: false }).count()) === 2);
  await clickTwice(["article", "Approve"], ["article", "Approve"]);
  await press(page, "Deny");
  expect((await Promise.all(calls)).map(({ verdict }) => verdict.decision)).toEqual(["allow", "deny"]);

  await clickTwice(["header", "Stop everything"], ["header", "Resume"]);
  await page.getByRole("button", { name: "Resume", disabled: false }).waitFor();
  expect((await device.json("roster")).off).toEqual(["all"]);
  await press(page, "Resume");
  await sees(page, "Calls can run again");

  await visit(page, "Activity");
  await page.getByRole("img", { name: "2 had to wait" }).waitFor();
  await sees(page, `of ${caller.name} was denied by operator`);
  const row = await page.getByRole("link", { name: "file_edit" }).first().innerText();
  expect(row.split("a.txt")).toHaveLength(2);
});

test("a filter survives a reload and its caller's removal, and a removed caller can be chosen", async () => {
  const caller = await coder();
  await caller.ok("whoami");
  await visit(page, "Activity");
  await choose(page, "Caller", caller.name);
  await press(page, "day");
  await device.ok("peer", "remove", caller.name);
  await page.reload();
  await until(async () => (await page.locator("[name=caller] :checked").innerText()) === `${caller.name} (removed)`);
  await page.getByRole("button", { name: "day", pressed: true }).waitFor();
  await looksRight(page, "removed-caller");
  await choose(page, "Caller", "All");
  await page.getByRole("link", { name: "file_edit" }).first().waitFor();
  await choose(page, "Caller", `${caller.name} (removed)`);
  await page.getByRole("link", { name: "whoami" }).click();
  await press(panel, "Close");
  expect(page.url()).toContain(`caller=${caller.name}`);
});

test("a watched command shows its end, with output as a terminal would show it", async () => {
  const caller = await coder();
  const redraw = String.raw`printf '\033[1mfetching 10%%\033[0m\r\033[Kdone\n'`;
  const long = String.raw`head -c 40000 /dev/zero | tr '\0' x; echo THE END`;
  fs.writeFileSync(`${app}/quick.sh`, `${redraw}; ${waitFor("go")}; ${long}; exit 3`);
  await visit(page, "Work");
  const call = caller.call("shell_exec", { command: "sh quick.sh" });
  await follow(page, "sh quick.sh");
  await sees(panel, /^done$/);
  fs.writeFileSync(`${app}/go`, "");
  await call;
  await sees(panel, "Exit 3");
  await sees(panel, "xxTHE END");
  await looksRight(page, "job-ended");
});

test("a server's panel follows its death, and its waiting calls go with it", async () => {
  await connected(device, "notes", { tools: [tool("echo"), tool("die")] });
  const caller = await device.caller("--tools", "notes_*", "--mode", "auto");
  await caller.ok("notes_echo", { text: "a" });
  await visit(page, "Tools");
  await follow(page, "notes");
  await sees(panel, "Running");
  await caller.call("notes_die");
  await sees(panel.getByRole("alert"), /\b7\b/);
  await looksRight(page, "server-died");
  const asker = await device.caller("--tools", "notes_*", "--mode", "ask");
  const call = asker.call("notes_echo", { text: "b" });
  await visit(page, "Approvals");
  await sees(page, "notes_echo");
  const { act } = await signedIn(device);
  expect((await act("connectorRemove", { name: "notes", digest: "old" })).code).toBe("connector_changed");
  await device.ok("connector", "remove", "notes");
  await sees(page, "No call is waiting");
  await call;
});

test("Save and approve says so when it fails", async () => {
  const { dir, replan } = scripted({ tools: [tool("echo")] });
  await visit(page, "Tools");
  await follow(page, "Add a server");
  await fill(panel, "Name", "fickle");
  await fill(panel, "Command or URL", `node ${dir}/scripted.mjs ${dir}/plan.json`);
  await press(panel, "Inspect");
  await sees(panel, "Nothing is saved yet. Models");
  replan({ tools: [tool("echo"), tool("cat")] });
  await press(panel, "Save and approve");
  await sees(panel, "Held by");
  await sees(panel, "nothing was approved");
  await looksRight(page, "approve-failed");
  await press(panel, "Dismiss");
});

test("an approval goes with its coding run, and cannot be given once its caller is revoked", async () => {
  const caller = await device.caller(
    "--role",
    "coder",
    "--write",
    folder({ "customers.old/a": "a" }),
    "--models",
    "local",
  );
  await visit(page, "Approvals");
  await caller.ok("coding_submit", { goal: "Tidy up" });
  await sees(page, "rm -r customers.old");
  const [run] = (await device.json("work")).pieces.filter(({ kind }) => kind === "coding run");
  await device.ok("work", "cancel", run.id);
  await sees(page, "No call is waiting");

  const call = caller.call("shell_exec", { command: "rm -r customers.old" });
  await sees(page, "rm -r customers.old");
  const [{ id }] = await device.json("approvals");
  await device.ok("revoke", caller.name);
  await sees(page, "No call is waiting");
  expect((await device.run(["approve", id])).stderr).toContain("holds no grant any more");
  await device.ok("deny", id);
  await call;
});

test("with the service frozen, Stop is not confirmed until it thaws, and an open panel says that it is lost", async () => {
  await visit(page, "Peers");
  await follow(page, "Invite");
  device.process.kill("SIGSTOP");
  try {
    await press(panel, "Stop everything");
    await sees(panel, /Not confirmed.*postern switch off all/);
    await sees(panel, "this may be out of date");
    await looksRight(page, "not-confirmed");
  } finally {
    device.process.kill("SIGCONT");
  }
  await sees(panel, "All running work has ended");
  await press(panel, "Resume");
  await sees(panel, "Calls can run again");
});

test("seven tabs work, also after the one that held the stream is closed", async () => {
  const tabs = [];
  for (let count = 0; count < 6; count++) {
    tabs.push(await context.newPage());
    await tabs[count].goto(await newLink());
    await follow(tabs[count], "Approvals");
  }
  await press(tabs[5], "Stop everything");
  await sees(tabs[0], "Everything is stopped");
  await page.close();
  await device.ok("switch", "on", "all");
  await tabs[5].getByText("Everything is stopped").waitFor({ state: "detached" });
  for (const tab of tabs) await tab.close();
});

test("when the tunnel drops, neither Stop nor Shut claims success, and the page recovers with it", async () => {
  const link = new URL(await newLink());
  const [far, sockets] = [link.port, new Set()];
  let isUp = true;
  const tunnel = net.createServer((near) => {
    if (!isUp) return near.destroy();
    const onward = net.connect(far, "127.0.0.1");
    for (const socket of [near, onward]) sockets.add(socket.on("error", () => {}));
    near.pipe(onward).pipe(near);
  });
  await once(tunnel.listen(0, "127.0.0.1"), "listening");
  atEnd(() => tunnel.close());
  link.port = tunnel.address().port;
  const tab = await context.newPage();
  await tab.goto(link.href);
  await sees(tab, "signed in to the console");
  isUp = false;
  for (const socket of sockets) socket.destroy();
  await press(tab, "Stop everything");
  await sees(tab, /Not confirmed.*postern switch off all/);
  await press(tab, "Shut the console");
  await sees(tab, /Not confirmed.*postern console --close/);
  await sees(tab, "this may be out of date");
  await looksRight(tab, "tunnel-down");
  isUp = true;
  await tab.getByText("this may be out of date").first().waitFor({ state: "detached" });
  expect((await device.json("roster")).off).toEqual([]);
  await tab.close();
});

test("a session that expires locks its page", async () => {
  const timed = await Device.serving();
  const tab = await context.newPage();
  await tab.goto((await timed.json("console", "--idle", "1d")).url);
  await sees(tab, "No calls yet");
  await timed.clock.advance(12 * 3_600_000);
  await sees(tab, "You are not signed in");
  await looksRight(tab, "locked");
});
