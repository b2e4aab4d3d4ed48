import { parentPort, workerData } from "node:worker_threads";
import type { TransformPlugin } from "@mdream/js";
import { htmlToMarkdown } from "@mdream/js/core";

const { html, origin, maxLength } = workerData as { html: string; origin: string; maxLength: number };

let hasBase = false;
/** The first `<base href>` says what the page's links are relative to. */
const base: TransformPlugin = {
  onNodeEnter({ name, attributes }, { options }) {
    if (name !== "base" || attributes?.href === undefined || hasBase) return;
    hasBase = true;
    const url = URL.parse(attributes.href, origin);
    if (options && url && /^https?:$/.test(url.protocol)) options.origin = url.href;
  },
};

// An inline image is pages of Base64 that nobody can read.
const markdown = htmlToMarkdown(html, { origin, hooks: [base] }).replace(/\]\(data:[^)\s]*/g, "](");
parentPort?.postMessage(markdown.trim().slice(0, maxLength + 1));
