import { expect, test } from "vitest";
import { Device, until } from "../../rig/index.js";
import { choose, click, fill, follow, looksRight, press, sees, visit } from "../browser.js";

export function peers(scene) {
  const { device, page, app } = scene;
  const panel = page.getByRole("dialog");
  const card = (name) => page.getByRole("article", { name, exact: true });
  const callerOf = async (name) => (await device.json("roster")).callers.find((caller) => caller.name === name);

  test("an invitation made here lets another device join", async () => {
    await visit(page, "Peers");
    await follow(page, "Invite");
    await fill(panel, "Name", "jetson");
    await choose(panel, "Role", "coder");
    await fill(panel, "Folders it writes", `${app}\n`);
    await looksRight(page, "invite");
    await press(panel, "Make the invitation");
    await press(panel, "Copy");
    await sees(panel, "Copied.");
    await looksRight(page, "invitation");
    const [, ...words] = (await page.evaluate("navigator.clipboard.readText()")).split(" ");
    await (await Device.create()).ok(...words);
    await sees(panel, "It has joined");
    await press(panel, "Close");
    await sees(card("jetson"), "shell_exec");
    expect((await callerOf("jetson")).grant.write).toEqual([app]);
  });

  test("editing a grant changes what was edited, and nothing else", async () => {
    await device.ok("grant", "ci", "--edit", "--env", "CI=1", "--expires", "8h", "--commands", "make");
    const before = (await callerOf("ci")).grant;
    expect(before.read).toEqual([app]);
    await sees(card("ci"), "make");
    await follow(card("ci"), "Edit grant");
    await fill(panel, "Hosts", "https://docs.example.com");
    await choose(panel, "Mode", "plan");
    await press(panel, "Sign the grant");
    await sees(panel.getByRole("alert"), /^“Hosts” .*no scheme or path/);
    await sees(panel.getByRole("definition"), /^CI$/);
    await looksRight(page, "grant");
    await fill(panel, "Hosts", "docs.example.com, *.example.org,");
    await choose(panel, "Clearance", "confidential");
    await fill(panel, "Programs", "");
    await panel.getByText("Limits", { exact: true }).click();
    await fill(panel, "Processes and threads", "many");
    await press(panel, "Sign the grant");
    await sees(panel.getByRole("alert"), "Processes and threads: give a number above 0");
    await fill(panel, "Processes and threads", "100");
    await press(panel, "Sign the grant");
    await sees(card("ci"), "*.example.org");
    const hosts = ["docs.example.com", "*.example.org"];
    const edits = { hosts, mode: "plan", clearance: "confidential", commands: undefined, limits: { processes: 100 } };
    expect((await callerOf("ci")).grant).toEqual({ ...before, ...edits });
  });

  test("a caller's posture, contact and unused powers show, and the posture can be reset", async () => {
    await scene.ci.ok("file_read", { path: "customers/q3.csv" });
    await sees(card("ci"), "Tainted: confidential");
    await card("ci")
      .getByText(/^\d+ powers$/)
      .click();
    await sees(card("ci"), "hosts docs.example.com");
    expect(await card("ci").innerText()).toMatch(/Last contact\s+\d\d:\d\d/);
    await press(card("ci"), "Reset posture");
    await looksRight(page, "peers");
    await press(card("ci"), "Yes, reset posture");
    await sees(card("ci"), "Clean");
    expect((await callerOf("ci")).posture.tainted).toBe(false);
  });

  test("a caller can be switched off and revoked, and its refusals are counted", async () => {
    await click(card("ci").getByRole("switch"));
    await until(async () => (await callerOf("ci")).status === "off");
    await press(card("ci"), "Revoke");
    await press(card("ci"), "Yes, revoke");
    await sees(card("ci"), "No grant");
    expect((await scene.ci.post("/mcp", {})).status).toBe(403);
    await sees(card("ci"), "grant_missing × 1");
  });
}
