// How soon a running process loses a labelled file, and what a large history costs a command.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Load, NEW } from "./mcp-load.mjs";
import { compared, interleaved, median, millisecondsOf } from "./measure.mjs";
import { folder, Postern } from "./servers.mjs";

/** Reads one file as fast as it can, and notes each content that it gets. Caught with the file open, it is ended. */
const READER = `
import os, time
log = open("/tmp/read", "a", buffering=1)
while not os.path.exists("stop"):
    try:
        with open(".env") as file:
            print(file.read(), time.monotonic_ns(), file=log)
    except OSError:
        pass
`;

const coderOn = async (work) => (await Postern.create({}, "--role", "coder", "--write", work)).start();
const run = (postern, command) => new Load(postern, NEW, "shell_exec", { command }, "Exit code 0");

export async function window({ scale }) {
  const work = folder();
  fs.writeFileSync(`${work}/reader.py`, READER);
  fs.writeFileSync(`${work}/.env`, "");
  const postern = await coderOn(work);
  await run(postern, "until python3 reader.py; do :; done >/dev/null 2>&1 &").time(1);
  const saved = [];
  for (let save = 0; save < 200 * scale; save++) {
    await sleep(200);
    const draft = `${folder()}/draft`;
    fs.writeFileSync(draft, `${save}`);
    saved.push(process.hrtime.bigint());
    fs.renameSync(draft, `${work}/.env`);
  }
  await run(postern, "touch stop; cp /tmp/read .").time(1);
  await postern.stop();
  const read = new Map(
    fs
      .readFileSync(`${work}/read`, "utf8")
      .split("\n")
      .map((line) => line.split(" ")),
  );
  const windows = saved.map((at, save) => (read.has(`${save}`) ? Number(BigInt(read.get(`${save}`)) - at) / 1e6 : 0));
  const figure = `${median(windows).toFixed(2)} ms, at most ${Math.max(...windows).toFixed(1)} ms`;
  return [["How long a process can read a labelled file that is replaced", figure, "", "", ""]];
}

function repositoryOf(commits) {
  const work = folder();
  const commit = (n) =>
    `commit refs/heads/master\ncommitter a <a@example.com> ${n} +0000\ndata 0\nM 644 inline src/${n % 50}/${n % 1000}.c\ndata <<E\n${n}\nE\n\n`;
  execFileSync("git", ["init", "-q", "-b", "master", work]);
  execFileSync("git", ["-C", work, "fast-import", "--quiet"], {
    input: Array.from({ length: commits }, (_, n) => commit(n)).join(""),
  });
  execFileSync("git", ["-C", work, "reset", "-q", "--hard"]);
  return work;
}

export async function history({ rounds, scale }) {
  const commits = 50_000 * scale;
  const [small, large] = [repositoryOf(1000), repositoryOf(commits)];
  const posterns = [await coderOn(small)];
  const first = await millisecondsOf(async () => posterns.push(await coderOn(large)));
  const rows = [[`A grant and a start over ${commits} commits`, `${(first / 1000).toFixed(1)} s`, "", "", ""]];
  for (const [what, command, count] of [
    ["A trivial command", "true", 100],
    ["A commit", "git commit -q --allow-empty -m $RANDOM", 10],
  ]) {
    const [theirs, ours] = posterns.map(
      (postern) => () =>
        run(postern, command)
          .time(count)
          .then((ms) => ms / count),
    );
    await Promise.all([ours(), theirs()]);
    const figures = await interleaved(rounds, { ours, theirs });
    rows.push(
      compared(`${what} over ${commits} commits, beside 1000`, "ms", figures.ours, figures.theirs, { atMost: 1.2 }),
    );
  }
  await Promise.all(posterns.map((postern) => postern.stop()));
  return rows;
}
