import fs from "node:fs";
import { expect, test } from "vitest";
import { folder } from "../../rig/index.js";
import { choose, follow, looksRight, press, sees, visit } from "../browser.js";

export function changes({ page, admit }) {
  const panel = page.getByRole("dialog");
  const preview = panel.getByRole("region", { name: "Preview of the undo" });
  const site = folder({ "index.html": "<h1>Old</h1>\n", "notes.txt": "keep\n" });
  const read = (name) => (fs.existsSync(`${site}/${name}`) ? fs.readFileSync(`${site}/${name}`, "utf8") : undefined);
  let editor;

  test("a call shows its files and its diff, and can be undone and redone", async () => {
    editor = await admit("editor", "--role", "coder", "--write", site, "--mode", "auto");
    await editor.ok("shell_exec", { command: "sed -i s/Old/New/ index.html; rm notes.txt" });
    await visit(page, "Activity");
    await page.getByRole("link", { name: /editor.*shell_exec/ }).click();
    await sees(panel, "+<h1>New</h1>");
    expect(await panel.innerText()).toMatch(/Changed\s+\S+index\.html\s+Removed\s+\S+notes\.txt/);
    await press(panel, "Undo");
    await sees(preview, "Bring back");
    expect(read("notes.txt")).toBeUndefined();
    await looksRight(page, "call-changes");
    await press(preview, "Yes, undo");
    await sees(panel, "Undid 2 paths.");
    expect([read("index.html"), read("notes.txt")]).toEqual(["<h1>Old</h1>\n", "keep\n"]);
    await press(panel, "Take the undo back");
    await press(preview, "Yes, undo");
    await panel.getByRole("region", { name: "What the undo did" }).nth(1).waitFor();
    expect([read("index.html"), read("notes.txt")]).toEqual(["<h1>New</h1>\n", undefined]);
  });

  test("a caller's span is undone only as it was previewed, and later edits only on request", async () => {
    await editor.ok("file_write", { path: "a.txt", content: "a\n" });
    await visit(page, "Peers");
    await follow(page.getByRole("article", { name: "editor" }), "Changes");
    await choose(panel, "In the last", "day");
    await sees(panel, `${site}/a.txt`);
    await press(panel, "Undo all of these");
    await sees(preview, `${site}/a.txt`);
    await editor.ok("file_write", { path: "b.txt", content: "b\n" });
    fs.writeFileSync(`${site}/a.txt`, "my own edit\n");
    await press(preview, "Yes, undo");
    await sees(panel, "nothing was undone");
    expect([read("b.txt"), read("notes.txt")]).toEqual(["b\n", undefined]);
    await press(panel, "Dismiss");
    await sees(preview, "it has changed since");
    await looksRight(page, "caller-changes");
    await press(preview, "Include what changed since");
    await sees(preview, "whoever changed it");
    await press(preview, "Yes, undo");
    await sees(panel, "What the undo did");
    expect(fs.readdirSync(site).sort()).toEqual(["index.html", "notes.txt"]);
    expect(read("index.html")).toBe("<h1>Old</h1>\n");
  });
}
