// Chooses and opens the files of a search, and hands them to a worker in batches.
import fs from "node:fs";
import path from "node:path";
import { codeOf } from "../../lib/errors.ts";
import { within } from "../../lib/paths.ts";
import { oneLine } from "../../lib/text.ts";
import type { CallContext, EffectVerdict } from "../../trust/effects.ts";
import { type Opened, openRegular } from "../confine.ts";
import { globbed } from "../glob.ts";
import { LeftOut, walk } from "../walk.ts";
import { counted, withNotes } from "../words.ts";
import { Findings } from "./findings.ts";
import { compile } from "./pattern.ts";
import { type Ending, Searchers } from "./worker-pool.ts";

const FILES_IN_A_BATCH = 64;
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

type Named = Opened & { name: string };

const searchers = new Searchers();

/** Files are named so that `file_read` takes the name as it is. */
export function search(
  call: CallContext,
  root: EffectVerdict,
  stat: fs.Stats,
  query: Query,
): Promise<{ text: string; failed: boolean }> {
  const { glob, encoding, context = 0, offset = 1 } = query;
  const pattern = compile(query.pattern, query.ignore_case);
  const [findings, left, wanted] = [new Findings(), new LeftOut(), globbed(glob)];
  const { start } = call.callerState().scope;
  const nameOf = (real: string): string => (start && within(start, real) ? path.relative(start, real) : real);

  async function* files(): AsyncGenerator<Named> {
    const entries = stat.isDirectory() ? walk(call, root.what, left) : [{ name: "", kind: "file", verdict: root }];
    for await (const { name: inner, kind, verdict } of entries) {
      if (kind !== "file" && kind !== "link") continue;
      // What such a link leads to is searched under its own name.
      if (inner && (!wanted(inner) || (kind === "link" && within(root.what, verdict.what)))) continue;
      const name = nameOf(path.join(root.what, inner));
      if (verdict.taints) {
        findings.skip("taints", name);
        continue;
      }
      await call.saw(verdict);
      let opened: Opened | undefined;
      try {
        opened = openRegular(verdict);
      } catch (error) {
        if (!inner) throw error;
        findings.skip(kind === "link" && codeOf(error) === "not_a_file" ? "link" : "unreadable", name);
      }
      if (opened) yield { ...opened, name };
    }
  }

  return searchers.lend(call, async (searcher) => {
    const deadline = performance.now() + MAX_SECONDS * 1000;
    const batch: Named[] = [];
    let [ending, current, searched, unread] = ["done" as Ending, "", 0, false];
    const close = (): void => batch.splice(0).forEach(({ fd }) => void fs.closeSync(fd));
    const run = async (): Promise<Ending> => {
      const handed = batch.map(({ fd, stat }) => ({ fd, size: stat.size }));
      const order = { files: handed, pattern, encoding, context, offset, room: findings.room };
      const outcome = await searcher.run(order, deadline, call.signal, ({ file, hit, skipped }) => {
        current = (batch[file] as Named).name;
        if (hit) findings.add(current, hit);
        else if (skipped) findings.skip(skipped, current);
        else searched++;
        if (skipped === "binary") searched--;
        unread ||= skipped === "unreadable";
      });
      close();
      return outcome;
    };
    try {
      for await (const file of files()) {
        if (batch.push(file) < FILES_IN_A_BATCH) continue;
        ending = performance.now() > deadline ? "late" : await run();
        if (ending !== "done") break;
      }
      if (ending === "done" && batch.length > 0) ending = await run();
    } finally {
      close();
    }
    call.signal.throwIfAborted();
    const [{ hits }, next] = [searcher, offset + findings.shown];
    const text = withNotes(findings.lines(), [
      ending === "stuck" &&
        `The pattern was too slow, and was stopped in ${oneLine(current)}. Avoid nested repeats such as (a+)+, and a leading .*`,
      ending === "late" && `Stopped after ${MAX_SECONDS} s, in ${oneLine(current)}. Give a narrower path or a glob.`,
      ending === "done" && hits === 0 && `No match in ${counted(searched, "file")}.`,
      hits > 0 && offset > hits && `The hits end at ${hits}.`,
      next <= hits && `Hits ${offset} to ${next - 1} of ${hits}. Go on with offset=${next}, or narrow the pattern.`,
      ...findings.notes(),
      ...left.notes(),
    ]);
    // What a folder's search skips is only noted, and so is a file that would taint. Any other file must be searched.
    return { text, failed: ending !== "done" || (!stat.isDirectory() && !root.taints && (searched === 0 || unread)) };
  });
}
