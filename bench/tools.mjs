// Commands, search and the relay, each beside the same work with no postern in the way.
import assert from "node:assert/strict";
import { exec, execFile } from "node:child_process";
import fs from "node:fs";
import { promisify } from "node:util";
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";
import { llamaServer } from "../test/llama/server.js";
import { Load, NEW } from "./mcp-load.mjs";
import { compared, interleaved, median, millisecondsOf } from "./measure.mjs";
import { folder, Postern } from "./servers.mjs";
import { PlainClient } from "./signed-client.mjs";

export async function command({ rounds, scale }) {
  const work = folder();
  const postern = await (await Postern.create({}, "--role", "coder", "--write", work)).start();
  const ours = new Load(postern, NEW, "shell_exec", { command: "/bin/echo ran" }, "ran");
  // It protects files in the folder that it is started from.
  const before = process.cwd();
  process.chdir(work);
  await SandboxManager.initialize({
    network: { allowedDomains: [], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: [work], denyWrite: [] },
  });
  const theirs = async (count) => {
    for (let done = 0; done < count; done++) {
      assert.equal((await promisify(exec)(await SandboxManager.wrapWithSandbox("/bin/echo ran"))).stdout, "ran\n");
    }
  };
  for (let round = 0; round < 3; round++) await ours.time(1000 * scale);
  await theirs(100 * scale);
  const figures = await interleaved(rounds, {
    ours: () => ours.rate(200 * scale, 1),
    theirs: async () => 20_000 / (await millisecondsOf(() => theirs(20))),
  });
  await Promise.all([SandboxManager.reset(), postern.stop()]);
  process.chdir(before);
  return [compared("A trivial command, beside sandbox-runtime", "/s", figures.ours, figures.theirs, { atLeast: 5 })];
}

function writeLog(file) {
  const words = ["request served", "cache refreshed", "sensor polled", "connection closed", "queue drained"];
  const line = (n) =>
    `2026-03-01T10:${String(n % 60).padStart(2, "0")}:00Z INFO worker-${n % 8} ${words[n % 5]} id=${(n * 7919) % 1e6} in ${n % 900} ms\n`;
  const block = Array.from({ length: 20_000 }, (_, n) => line(n)).join("");
  for (let size = 0; size < 200e6; size += block.length) fs.appendFileSync(file, block);
  fs.appendFileSync(file, "2026-03-01T11:00:00Z WARN worker-3 connection timeout after 5012 ms\n");
}

export async function search({ rounds }) {
  const log = `${folder()}/app.log`;
  writeLog(log);
  const postern = await (await Postern.create({}, "--role", "reader", "--read", `${log}/..`)).start();
  const rows = [];
  for (const [kind, pattern] of [
    ["a literal", "connection timeout"],
    ["a pattern", "timeout after [0-9]+ ms"],
  ]) {
    const ours = new Load(postern, NEW, "file_search", { path: log, pattern }, "after 5012 ms");
    const grep = async () =>
      assert.match((await promisify(execFile)("grep", ["-nE", pattern, log])).stdout, /after 5012 ms/);
    await ours.time(2);
    const figures = await interleaved(rounds, { ours: () => ours.time(1), theirs: () => millisecondsOf(grep) });
    rows.push(compared(`200 MB search for ${kind}, beside grep -n`, "ms", figures.ours, figures.theirs, { atMost: 2 }));
  }
  await postern.stop();
  fs.rmSync(log);
  return rows;
}

/** llama-server hangs up after a stream without saying so. */
const CLOSE = { connection: "close" };

/** The tiny model of the tests, and one that is wide enough to take as long as the quickest real ones. */
const QUERIES = [
  { model: "a tiny model", tokens: 50 },
  { model: "a tiny model", tokens: 1900 },
  { model: "a layer of 7 million weights", width: 1024, tokens: 500 },
];

async function firstToken(client, tokens, count) {
  // The model has a token for each character.
  const messages = [{ role: "user", content: "a".repeat(tokens) }];
  const query = { model: "tiny", messages, stream: true, max_tokens: 2, temperature: 0, cache_prompt: false };
  const times = [];
  while (times.length < count) {
    await client.refresh();
    const request = client.prepare("/v1/chat/completions", JSON.stringify(query), client.key ? {} : CLOSE);
    const started = performance.now();
    let first;
    const answer = await client.send(request, (text) => {
      if (text.includes('"content":"z')) first ??= performance.now();
    });
    client.check(request, answer);
    assert.ok(first, answer.text);
    times.push(first - started);
  }
  return median(times);
}

export async function relay({ rounds, scale }) {
  const rows = [];
  for (const { model, width, tokens } of QUERIES) {
    const llama = await llamaServer(folder(), width);
    process.on("exit", llama.stop);
    const config = { models: { tiny: { url: llama.url } } };
    const postern = await (await Postern.create(config, "--tools", "model_query", "--models", "tiny")).start();
    await firstToken(postern.client(), 1, 2000 * scale);
    const { ours, theirs } = await interleaved(rounds, {
      ours: () => firstToken(postern.client(), tokens, 20 * scale),
      theirs: () => firstToken(new PlainClient(llama.url), tokens, 20 * scale),
    });
    const name = `What the relay adds to the first token after ${tokens} tokens, from ${model}`;
    const added = median(ours.map((ms, round) => ms - theirs[round]));
    rows.push([name, `${added.toFixed(1)} ms`, `${median(theirs).toFixed(1)} ms without it`, "", ""]);
    await postern.stop();
    llama.stop();
  }
  return rows;
}
