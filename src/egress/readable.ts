// From a download's bytes to text that an agent can read. Loaded on first use.
import converter from "worker:./markdown.worker.ts";
import { once } from "node:events";
import { MIMEType } from "node:util";
import { Worker } from "node:worker_threads";
import type { Secrets } from "../home/secrets.ts";
import { getEncoding, legacyHookDecode } from "../lib/encodings.shared.ts";
import { attempt, Failure } from "../lib/errors.ts";
import { type Download, MAX_BYTES } from "./download.ts";

const CONVERTER_MB = 256;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"' };
const HTML = /^(text\/html|application\/xhtml\+xml)$/;
const MARKUP = /^text\/html$|[/+]xml$/;
const BINARY = /^(image\/(?!svg)|audio\/|video\/|font\/|application\/pdf$)/;

interface Text {
  text: string;
  cut: boolean;
}

const typeOf = (header = ""): MIMEType => attempt(() => new MIMEType(header)) ?? new MIMEType("text/plain");

export async function readable(download: Download, raw: boolean, secrets: Secrets, signal: AbortSignal): Promise<Text> {
  const { essence, params } = typeOf(download.type);
  const transportLayerEncodingLabel = params.get("charset") ?? undefined;
  // Only markup declares its own encoding. Other text may merely quote such a declaration.
  const declaring = MARKUP.test(essence) ? download.body : new Uint8Array();
  const encoding = getEncoding(declaring, { transportLayerEncodingLabel, defaultEncoding: "utf-8" });
  const decoded = legacyHookDecode(download.body, encoding);
  if (BINARY.test(essence) || (!HTML.test(essence) && decoded.slice(0, 8192).includes("\0"))) {
    const what = BINARY.exec(essence)?.[0].replace(/^application|\//g, "") ?? "binary";
    const next = "Download it with curl in shell_exec, if your grant names the host.";
    throw new Failure("not_text", `The answer (status ${download.status}) is ${what} data, not text. ${next}`);
  }
  // Before and after converting, since tags may split a secret.
  const clean = ({ text, cut }: Text): Text => ({
    text: redacted(secrets, cut ? secrets.redactStart(text)[0] : text),
    cut,
  });
  const source = clean({ text: decoded, cut: download.cut });
  return HTML.test(essence) && !raw ? clean(await markdown(source, download.url, signal)) : source;
}

/** HTML, JSON and Markdown escape punctuation, also in a secret. A line that hides one that way loses its escapes. */
function redacted(secrets: Secrets, text: string): string {
  const hides = (plain: string): boolean => secrets.redact(plain) !== plain;
  const rest = secrets.redact(text);
  if (secrets.names().length === 0 || !hides(unescaped(rest))) return rest;
  return rest.replace(/.+/g, (line) => (hides(unescaped(line)) ? secrets.redact(unescaped(line)) : line));
}

const unescaped = (text: string): string =>
  text.replace(
    /\\u(00[\da-f]{2})|\\([^\w\s]|_)|&#(\d{2,3}|x[\da-f]{2});|&(amp|lt|gt|quot);/gi,
    (all, hex, mark, code, name) =>
      name ? (ENTITIES[name] ?? all) : (mark ?? String.fromCharCode(Number(hex ? `0x${hex}` : `0${code}`))),
  );

/** In a worker, because some HTML takes minutes or gigabytes to convert, and that must stall nobody else. */
async function markdown({ text: html, cut }: Text, url: URL, signal: AbortSignal): Promise<Text> {
  signal.throwIfAborted();
  const worker = new Worker(converter, {
    eval: true,
    execArgv: [],
    workerData: { html, origin: url.href, maxLength: MAX_BYTES },
    resourceLimits: { maxOldGenerationSizeMb: CONVERTER_MB },
  });
  try {
    const [text] = (await once(worker, "message", { signal })) as [string];
    return { text: text.slice(0, MAX_BYTES), cut: cut || text.length > MAX_BYTES };
  } catch {
    throw new Failure(
      "page_too_complex",
      "The page's HTML takes too long or too much memory to convert. Try raw: true.",
    );
  } finally {
    await worker.on("error", () => {}).terminate();
  }
}
