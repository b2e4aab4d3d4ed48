import fs from "node:fs";
import { expect, test } from "vitest";
import { expectDenied } from "../../rig/index.js";
import { looksRight, press, sees, visit } from "../browser.js";

export function approvals({ device, config, page, app, admit }) {
  const card = (text) => page.getByRole("article").filter({ hasText: text });
  let agent;

  test("a waiting call shows its diff or its command, and one click answers it", async () => {
    agent = await admit("agent", "--role", "coder", "--write", app, "--mode", "ask");
    await visit(page, "Approvals");
    const edit = () =>
      agent.call("file_edit", { path: "config.toml", old: "port = 1883", new: "port = 8883\ntls = true" });
    const remove = () => agent.call("shell_exec", { command: "rm -r build # \u202etidy" });
    const first = [edit(), remove()];
    await sees(card("file_edit"), "+tls = true");
    await sees(card("shell_exec"), "$ rm -r build # \\u{202e}tidy");
    await sees(page.getByRole("navigation"), "2");
    await press(card("file_edit"), "Approve");
    await press(card("shell_exec"), "Deny");
    await sees(page, "No call is waiting");
    // Neither was asked twice: with the page open, a call waits for its answer.
    const [edited, removed] = await Promise.all(first);
    expect(edited.verdict.decision).toBe("allow");
    expect(fs.readFileSync(`${app}/config.toml`, "utf8")).toContain("tls = true");
    expectDenied(removed, "policy", "approval_denied");
  });

  test("a report shows as text with its label, and can be dismissed", async () => {
    await agent.ok("report", { kind: "escalation", text: "<b>Reset</b> me \u202eplease" });
    await sees(card("Escalation"), "<b>Reset</b> me \\u{202e}please");
    await looksRight(page, "report");
    await press(card("Escalation"), "Dismiss");
    await card("Escalation").waitFor({ state: "detached" });
    expect(await device.json("reports")).toEqual([]);
  });

  test("a long preview is on the page to its end before it can be approved", async () => {
    const content = `${`${"x".repeat(99)}\n`.repeat(950)}the last line\n`;
    const call = agent.call("file_write", { path: "long.txt", content });
    await card("long.txt").getByRole("button", { name: "Approve" }).waitFor();
    expect(await card("long.txt").textContent()).toMatch(/\+the last line.*Any change to this file/s);
    await press(card("long.txt"), "Deny");
    await call;
  });

  test("always allow holds for that very command, until it is forgotten", async () => {
    const touch = () => agent.call("shell_exec", { command: "touch stamp" });
    const first = touch();
    await press(card("touch stamp"), "Always allow");
    expect([await first, await touch()].map(({ verdict }) => verdict.decision)).toEqual(["allow", "allow"]);
    await sees(page, "Always allowed");
  });

  test("it shows who has approved so far, and a double click answers only one call", async () => {
    device.configure({ ...config, policy: { quorum: { needs: 2, at: "R2" } } });
    const approver = await admit("phone", "--role", "approver");
    const calls = [agent.call("file_edit", { path: "config.toml", old: '"info"', new: '"debug"' })];
    await card("debug").waitFor();
    calls.push(agent.call("shell_exec", { command: "rm -rf dist && npm run build" }));
    await sees(card("rm -rf dist"), "Nobody yet (0 of 2)");
    await approver.ok("approval_answer", { id: (await device.json("approvals"))[1].id, allow: true });
    await sees(card("rm -rf dist"), "phone (1 of 2)");
    await looksRight(page, "approvals");
    const approve = card("rm -rf dist").getByRole("button", { name: "Approve", disabled: false });
    await approve.dispatchEvent("click", { detail: 2 });
    await press(card("debug"), "Deny");
    await card("debug").waitFor({ state: "detached" });
    expect(await device.json("approvals")).toHaveLength(1);
    await press(card("rm -rf dist"), "Deny");
    await Promise.all(calls);
    device.configure(config);
    await press(page, "Forget");
    await page.getByText("Always allowed").waitFor({ state: "detached" });
  });
}
