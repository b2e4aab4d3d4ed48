import { parentPort, workerData } from "node:worker_threads";
import { htmlToMarkdown } from "@mdream/js/core";

const { html, origin, maxLength } = workerData as { html: string; origin: string; maxLength: number };

// An inline image is pages of Base64 that nobody can read.
const markdown = htmlToMarkdown(html, { origin }).replace(/\]\(data:[^)\s]*/g, "](");
parentPort?.postMessage(markdown.trim().slice(0, maxLength + 1));
