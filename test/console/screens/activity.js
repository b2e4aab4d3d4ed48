import { expect, test } from "vitest";
import { until } from "../../rig/index.js";
import { choose, looksRight, press, sees, visit } from "../browser.js";

export function activity(scene) {
  const { page, app, admit } = scene;
  const calls = page.getByRole("list", { name: "Calls and changes" }).getByRole("link");
  const count = (wanted) => until(async () => (await calls.count()) === wanted);

  test("calls appear as they happen, and the chart counts them", async () => {
    await visit(page, "Activity");
    const coder = ["--role", "coder", "--write", app, "--models", "local", "--limits", "tokens_per_day=20000"];
    [scene.laptop, scene.ci] = [await admit("laptop", ...coder), await admit("ci", "--role", "reader", "--read", app)];
    await scene.laptop.ok("file_read", { path: "config.toml" });
    await scene.laptop.call("file_read", { path: ".env" });
    await scene.ci.call("shell_exec", { command: "make deploy" });
    await scene.ci.ok("file_list", { path: "." });
    await scene.laptop.ok("shell_exec", { command: "ls -l" });
    await count(5);
    await page.getByRole("img", { name: "3 allowed, 0 had to wait, 2 denied" }).waitFor();
    await looksRight(page, "activity");
  });

  test("filters narrow the list and the chart", async () => {
    await choose(page, "Caller", "ci");
    await count(2);
    await page.getByRole("img", { name: "1 allowed, 0 had to wait, 1 denied" }).waitFor();
    await choose(page, "Verdict", "Denied");
    await count(1);
    expect(await calls.innerText()).toMatch(/shell_exec.*Denied by scope/s);
    await choose(page, "Tool", "file_list");
    await sees(page, "Nothing matches");
    for (const label of ["Caller", "Tool", "Verdict"]) await choose(page, label, "All");
    await count(5);
  });

  test("a call opens by keyboard, with its four layers, its risk and what would change the verdict", async () => {
    await calls.filter({ hasText: /ci.*shell_exec/ }).press("Enter");
    const panel = page.getByRole("dialog");
    await sees(panel, "What would change it");
    expect(await panel.innerText()).toMatch(
      /Risk.*Scope\s+Denies.*postern grant ci --add --tools shell_exec.*Policy\s+Passed.*Mode.*Posture/s,
    );
    await looksRight(page, "call");
    await page.keyboard.press("Escape");
    await until(async () => (await page.evaluate("document.activeElement.innerText")).includes("shell_exec"));
  });

  test("a caller's text stays text, with its hidden characters spelled out", async () => {
    await scene.ci.call("file_read", { path: "<img src=x onerror=alert(1)>\u202egpj.exe\nforged" });
    const row = calls.filter({ hasText: "<img src=x onerror=alert(1)>\\u{202e}gpj.exe\\nforged" });
    await row.click();
    await sees(page.getByRole("dialog").getByRole("definition"), "\\u{202e}gpj.exe\\nforged");
    expect(await page.getByRole("main").locator("img").count()).toBe(0);
    await press(page, "Close");
  });

  test("a paused list stands still, and older pages can be reached", async () => {
    await press(page, "Pause list");
    // More than a page holds, however their records interleave.
    await Promise.all(Array.from({ length: 150 }, () => scene.ci.ok("whoami")));
    await page.getByRole("img", { name: /: 154 allowed/ }).waitFor();
    expect(await calls.count()).toBe(6);
    await press(page, "Pause list");
    await press(page, "Older");
    await page.getByRole("button", { name: "Newer" }).waitFor();
    const older = await calls.first().getAttribute("href");
    await press(page, "Newer");
    await page.getByRole("button", { name: "Newer" }).waitFor({ state: "detached" });
    await calls.first().waitFor();
    expect(await calls.and(page.locator(`[href="${older}"]`)).count()).toBe(0);
  });

  test("a command that was refused a host shows that it ran, with the refusal and its remedy", async () => {
    await scene.laptop.call("shell_exec", { command: "curl -s http://unlisted.test" });
    await choose(page, "Tool", "shell_exec");
    await choose(page, "Verdict", "Denied");
    await count(2);
    await calls.filter({ hasText: /on the way.*unlisted\.test/ }).click();
    const panel = page.getByRole("dialog");
    await sees(panel, "It ran, and was refused on the way");
    expect(await panel.innerText()).toContain("postern grant laptop --add --hosts unlisted.test");
    expect(await panel.innerText()).toMatch(/Verdict\s+Refused on the way/);
    const why = await scene.device.ok("why", /activity\/(\w+)/.exec(page.url())[1]);
    expect(why).toMatch(/^laptop shell_exec.*but refused on the way\n.*--add --hosts unlisted\.test/s);
    await looksRight(page, "call-refused");
    await press(page, "Close");
  });
}
