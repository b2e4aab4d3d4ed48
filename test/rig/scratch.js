// Folders, servers and processes that end with the test file that made them.
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { text } from "node:stream/consumers";

let root;
const cleanups = [];

export const atEnd = (cleanup) => void cleanups.push(cleanup);

/** Ends all that the test file has made, the latest first. One failure does not keep the rest from ending. */
export async function cleanUp() {
  const errors = [];
  while (cleanups.length > 0) {
    try {
      await cleanups.pop()();
    } catch (error) {
      errors.push(error);
    }
  }
  // A killed service's children may write for a moment more.
  const removed = () =>
    fs.promises.rm(root, { recursive: true, force: true }).then(
      () => true,
      () => false,
    );
  if (root) await until(removed);
  root = undefined;
  if (errors.length > 0) throw new AggregateError(errors, "Cleaning up failed.");
}

/** A new folder that holds these files. */
export function folder(files = {}) {
  root ??= fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "postern-test-")));
  const dir = fs.mkdtempSync(path.join(root, "f"));
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(path.dirname(path.join(dir, name)), { recursive: true });
    fs.writeFileSync(path.join(dir, name), content);
  }
  return dir;
}

/** A loopback HTTP server. `answer(response, {method, url, headers, body})` replies; `seen` keeps each request. */
export async function server(answer) {
  const seen = [];
  const listener = http.createServer(async (request, response) => {
    const { method, url, headers } = request;
    const received = { method, url, headers, body: await text(request) };
    seen.push(received);
    await answer(response, received);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const close = () => listener.close().closeAllConnections();
  atEnd(close);
  const { port } = listener.address();
  return { seen, listener, port, close, host: `127.0.0.1:${port}`, url: `http://127.0.0.1:${port}` };
}

export const page = (content, type = "text/plain") =>
  server((response) => response.setHeader("content-type", type).end(content));

/** An OpenAI-compatible server that always gives this answer, streamed word by word if asked. */
export const scriptedModel = (answer) =>
  server((response, { body }) => {
    const { stream, model } = JSON.parse(body || "{}");
    const base = { id: "scripted", created: 0, model };
    if (!stream) {
      const choices = [{ index: 0, message: { role: "assistant", content: answer }, finish_reason: "stop" }];
      response.setHeader("content-type", "application/json");
      return response.end(JSON.stringify({ ...base, object: "chat.completion", choices }));
    }
    response.setHeader("content-type", "text/event-stream");
    const send = (choice) =>
      response.write(
        `data: ${JSON.stringify({ ...base, object: "chat.completion.chunk", choices: [{ index: 0, ...choice }] })}\n\n`,
      );
    for (const content of answer.split(/(?<= )/)) send({ delta: { content }, finish_reason: null });
    send({ delta: {}, finish_reason: "stop" });
    response.end("data: [DONE]\n\n");
  });

/** Waits until `check` returns something true, and returns that. */
export async function until(check, patienceMs = 30_000) {
  for (const started = performance.now(); performance.now() - started < patienceMs; ) {
    const value = await check();
    if (value) return value;
    await new Promise((resolve) => setTimeout(resolve, 25));
  }
  throw new Error(`This never held: ${check}`);
}
