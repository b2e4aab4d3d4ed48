// Chooses and opens the files of a search, and hands them to a worker in batches.
import fs from "node:fs";
import path from "node:path";
import { codeOf } from "../../lib/errors.ts";
import { within } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import type { CallContext, EffectVerdict } from "../../trust/effects.ts";
import { type OpenFile, openRegularFile } from "../confine.ts";
import { globMatcher } from "../glob.ts";
import { plural, withNotes } from "../reply.ts";
import { LeftOut, walk } from "../walk.ts";
import { Findings } from "./findings.ts";
import { compile } from "./pattern.ts";
import { type Outcome, withWorker } from "./worker-pool.ts";

const BATCH_SIZE = 64;
/** Editors give up on a call that is silent for much longer. */
const MAX_SECONDS = 25;

export interface Query {
  pattern: string;
  ignore_case?: boolean;
  glob?: string;
  context?: number;
  offset?: number;
  encoding?: string;
}

type NamedFile = OpenFile & { name: string };

/** Files are named so that `file_read` takes the name as it is. */
export function search(
  call: CallContext,
  root: EffectVerdict,
  stat: fs.Stats,
  query: Query,
): Promise<{ text: string; failed: boolean }> {
  const { glob, encoding, context = 0, offset = 1 } = query;
  const pattern = compile(query.pattern, query.ignore_case);
  const [findings, left, wanted] = [new Findings(), new LeftOut(), globMatcher(glob)];
  const { start } = call.callerState().scope;
  const nameOf = (real: string): string => (start && within(start, real) ? path.relative(start, real) : real);

  async function* files(): AsyncGenerator<NamedFile> {
    const entries = stat.isDirectory()
      ? walk(call, root.what, left, Infinity, true)
      : [{ name: "", kind: "file", verdict: root }];
    for await (const { name: inner, kind, verdict } of entries) {
      if (kind !== "file" && kind !== "link") continue;
      // A link to something under the root is skipped: its target is searched under its own name.
      if (inner && (!wanted(inner) || (kind === "link" && within(root.what, verdict.what)))) continue;
      const name = nameOf(path.join(root.what, inner));
      if (verdict.taints) {
        findings.skip("taints", name);
        continue;
      }
      await call.saw(verdict);
      let opened: OpenFile | undefined;
      try {
        opened = openRegularFile(verdict);
      } catch (error) {
        if (!inner) throw error;
        findings.skip(kind === "link" && codeOf(error) === "not_a_file" ? "link" : "unreadable", name);
      }
      if (opened) yield { ...opened, name };
    }
  }

  return withWorker(call.caller.root, async (worker) => {
    const deadline = performance.now() + MAX_SECONDS * 1000;
    const batch: NamedFile[] = [];
    let [outcome, current, searched, unread] = ["done" as Outcome, "", 0, false];
    const close = (): void => batch.splice(0).forEach(({ fd }) => void fs.closeSync(fd));
    const run = async (): Promise<Outcome> => {
      const fds = batch.map(({ fd, stat }) => ({ fd, size: stat.size }));
      const job = { files: fds, pattern, encoding, context, offset, bytesLeft: findings.bytesLeft };
      const result = await worker.run(job, deadline, call.signal, ({ file, hit, skipped }) => {
        current = (batch[file] as NamedFile).name;
        if (hit) findings.add(current, hit);
        else if (skipped) findings.skip(skipped, current);
        else searched++;
        if (skipped === "binary") searched--;
        unread ||= skipped === "unreadable";
      });
      close();
      return result;
    };
    try {
      for await (const file of files()) {
        if (batch.push(file) < BATCH_SIZE) continue;
        outcome = performance.now() > deadline ? "timeout" : await run();
        if (outcome !== "done") break;
      }
      if (outcome === "done" && batch.length > 0) outcome = await run();
    } finally {
      close();
    }
    call.signal.throwIfAborted();
    const [{ hits }, next] = [worker, offset + findings.shown];
    const text = withNotes(findings.lines(), [
      outcome === "stuck" &&
        `The pattern was too slow, and was stopped in ${oneLine(current)}. Avoid nested repeats such as (a+)+, and a leading .*`,
      outcome === "timeout" &&
        `Stopped after ${MAX_SECONDS} s, in ${oneLine(current)}. Give a narrower path or a glob.`,
      outcome === "done" && hits === 0 && `No match in ${plural(searched, "file")}.`,
      hits > 0 && offset > hits && `The hits end at ${hits}.`,
      next <= hits && `Hits ${offset} to ${next - 1} of ${hits}. Go on with offset=${next}, or narrow the pattern.`,
      ...findings.notes(),
      ...left.notes(),
    ]);
    // Skipping a file in a folder, or one that would taint, gets a note. Not searching the named file is an error.
    return { text, failed: outcome !== "done" || (!stat.isDirectory() && !root.taints && (searched === 0 || unread)) };
  });
}
