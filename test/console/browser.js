// Real Chromium, and what the tests ask of a page.
import { execFileSync } from "node:child_process";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { expect } from "vitest";
import { atEnd } from "../rig/index.js";

const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];
const WIDE = { width: 1200, height: 800 };
const PHONE = { width: 375, height: 740 };

/** `CHROMIUM` names the browser, where it is not `chromium` on the PATH. */
export async function openBrowser() {
  const executablePath = process.env.CHROMIUM ?? String(execFileSync("sh", ["-c", "command -v chromium"])).trim();
  const browser = await chromium.launch({ executablePath, args: [...QUIET, "--no-proxy-server"] });
  atEnd(() => browser.close());
  const context = await browser.newContext({ viewport: WIDE, permissions: ["clipboard-read", "clipboard-write"] });
  await context.addInitScript(() => {
    const note = ({ target }) => {
      window.wasHeeded = !!target.closest("button:not([aria-disabled=true])");
    };
    addEventListener("click", note, true);
  });
  return context;
}

/** A control that moves just as it is clicked ignores that, and is clicked again, as a person would. */
export async function click(button) {
  do await button.click();
  while (!(await button.page().evaluate("window.wasHeeded")));
}

export const press = (within, name) => click(within.getByRole("button", { name, exact: true }));
export const follow = (within, name) => within.getByRole("link", { name, exact: true }).first().click();
export const sees = (within, text) => within.getByText(text).first().waitFor();
export const fill = (within, label, text) => within.getByLabel(label, { exact: true }).fill(text);
export const choose = (within, label, value) => within.getByLabel(label, { exact: true }).selectOption(value);

export async function visit(page, screen) {
  if (await page.getByRole("dialog").count()) await page.keyboard.press("Escape");
  await page.getByRole("navigation").getByRole("link", { name: screen }).click();
  await page.getByRole("heading", { name: screen, level: 1 }).waitFor();
}

/**
 * Checks what is on the screen, wide and light, and dark at a phone's width: axe finds nothing, nothing runs off the
 * side, and the stop switch is in sight, unless the page is locked.
 * With `SCREENSHOTS=FOLDER`, it saves a picture of each.
 */
export async function looksRight(page, name) {
  await page.getByText("Loading…").first().waitFor({ state: "detached" });
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const { SCREENSHOTS } = process.env;
  const views = [
    ["phone", "dark"],
    ["wide", "light"],
  ];
  const panel = page.getByRole("dialog");
  const top = (await panel.count()) > 0 ? panel : page.getByRole("banner");
  for (const [size, colorScheme] of views) {
    await page.setViewportSize(size === "wide" ? WIDE : PHONE);
    await page.emulateMedia({ colorScheme });
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${size}-${colorScheme}.png` });
    const { violations } = await page.evaluate("axe.run({ preload: false, resultTypes: ['violations'] })");
    const found = violations.map(({ id, nodes }) => `${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    expect(found, `${name}, ${size}, ${colorScheme}`).toEqual([]);
    const wider = "[...document.querySelectorAll('html, dialog')].filter((box) => box.scrollWidth > box.clientWidth)";
    expect(await page.evaluate(`${wider}.length`), `${name} runs off the side`).toBe(0);
    if (await page.getByRole("heading", { name: "The console is locked" }).count()) continue;
    expect(await top.getByRole("button", { name: /^(Stop everything|Stop all devices|Resume)$/ }).isVisible()).toBe(
      true,
    );
  }
}
