// Reads an OpenAPI document from a file or a URL, in JSON or YAML.
import fs from "node:fs";
import { attempt, messageOf, usage } from "../../lib/errors.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { providerFetch } from "../../peers/http.ts";

const MAX_DOCUMENT_MIB = 64;
const TIMEOUT_MS = 60_000;

async function chunksOf(source: string): Promise<AsyncIterable<Uint8Array> | Uint8Array[]> {
  if (!/^https?:\/\//i.test(source)) return fs.createReadStream(typedPath(source));
  const response = await providerFetch(source, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 200) return response.body ?? [];
  await response.body?.cancel();
  throw new Error(`it answered with HTTP ${response.status}. Download it yourself, and give the file`);
}

export async function readDocument(source: string): Promise<unknown> {
  try {
    const chunks: Uint8Array[] = [];
    let size = 0;
    for await (const chunk of await chunksOf(source)) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_DOCUMENT_MIB * 2 ** 20) throw new Error(`it is over ${MAX_DOCUMENT_MIB} MiB`);
    }
    const text = new TextDecoder().decode(Buffer.concat(chunks));
    return attempt(() => JSON.parse(text)) ?? (await import("../../packs/yaml.ts")).readTypedYaml(text);
  } catch (error) {
    throw usage(`Cannot read the OpenAPI document ${source}: ${messageOf(error).split("\n")[0]}.`);
  }
}
