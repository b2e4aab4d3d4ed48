// Names the file that a caller probably meant by a path that does not exist. Only names that it may list are offered.
import path from "node:path";
import { codeOf, Failure } from "../lib/errors.ts";
import { statOf } from "../lib/fs/files.ts";
import { between, foldName, within } from "../lib/paths.ts";
import { distance, oneLine } from "../lib/text.ts";
import type { CallContext } from "../trust/effects.ts";
import { type Entry, LeftOut, walk } from "./walk.ts";

/** In each folder on the way, and in the search of the whole granted folder. */
const MAX_ENTRIES = 5000;
const MAX_NAME_COMPARED = 100;
const MAX_OFFERED = 3;

/** Without what people and models get wrong most: case, accents, kinds of space, dash and quote, and a line number. */
const plain = (name: string): string =>
  foldName(name.replace(/:\d+(:\d+)?$/, ""))
    .normalize("NFKD")
    .replace(/[\p{M}\p{Pd}\p{Quotation_Mark}\s_`\\]/gu, "");

const stemOf = (name: string): string => name.replace(/(?<=.)\.[^.]*$/, "");

/** Lower is nearer. Infinity if `name` is no near miss. Both are `plain`. */
function costOf(typed: string, name: string): number {
  if (typed === name) return 0;
  if ([name, stemOf(name)].includes(stemOf(typed)) || stemOf(name) === typed) return 1.5;
  const most = Math.min(3, Math.max(1, stemOf(typed).length / 3));
  if (Math.abs(typed.length - name.length) > most || typed.length > MAX_NAME_COMPARED) return Infinity;
  const cost = distance(typed, name);
  return cost <= most ? cost : Infinity;
}

async function nearestIn(call: CallContext, folder: string, typed: string, depth: number): Promise<Entry[]> {
  const wanted = plain(typed);
  const near: [cost: number, Entry][] = [];
  let count = 0;
  for await (const entry of walk(call, folder, new LeftOut(), depth, true)) {
    const cost = costOf(wanted, plain(path.basename(entry.name)));
    // In another folder, only the same name is likely.
    if (depth === 1 ? cost < Infinity : cost === 0) near.push([cost, entry]);
    if (++count === MAX_ENTRIES) break;
  }
  const least = Math.min(...near.map(([cost]) => cost));
  const found = near.flatMap(([cost, entry]) => (cost === least ? [entry] : [])).slice(0, MAX_OFFERED);
  // As in a listing, seeing a name never taints.
  for (const { verdict } of found) if (!verdict.taints) await call.saw(verdict);
  return found;
}

/** The nearest name at each step of the path, or else the same name in other folders. */
async function pathsMeant(call: CallContext, real: string): Promise<string[]> {
  const top = call.callerState().scope.read.find((folder) => within(folder, real));
  if (top === undefined) return [];
  let found = [top];
  for (const name of [...between(top, real), real].map((each) => path.basename(each))) {
    const folder = found.find((each) => statOf(each)?.isDirectory());
    const exact = folder && path.join(folder, name);
    if (!folder || !exact) found = [];
    else if (statOf(exact) && !call.peek({ kind: "read", path: exact }).denial) found = [exact];
    else found = (await nearestIn(call, folder, name, 1)).map((entry) => path.join(folder, entry.name));
  }
  if (found.length > 0) return found.filter((each) => each !== real);
  return (await nearestIn(call, top, path.basename(real), Infinity)).map(({ name }) => path.join(top, name));
}

/** Runs `work`. If that fails because its file is missing, the error also names what was probably meant. */
export async function namingNearMiss<T>(call: CallContext, givenPath: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (codeOf(error) !== "not_found") throw error;
    const { what, denial } = await call.judge({ kind: "read", path: givenPath });
    const meant = denial ? [] : await pathsMeant(call, what).catch(() => []);
    if (meant.length === 0) throw error;
    throw new Failure("not_found", `${oneLine(what)} does not exist. Did you mean ${meant.map(oneLine).join(" or ")}?`);
  }
}
