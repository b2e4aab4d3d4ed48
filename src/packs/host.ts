// Host commands: entries that the operator lets run outside the sandbox.
import fs from "node:fs";
import { PassThrough } from "node:stream";
import { runProgram } from "../host/program.ts";
import { Command } from "../sandbox/command.ts";
import { Survey } from "../sandbox/survey.ts";
import { viewOf } from "../sandbox/view.ts";
import { type Acting, allowed, Denied, type Effect } from "../trust/effects.ts";
import { Failure } from "../trust/errors.ts";
import { sha256 } from "../trust/keys.ts";
import { INTERNAL, join, type Label, showLabel } from "../trust/labels.ts";
import type { Surroundings } from "./surroundings.ts";

/** The job holds it to its time limit. This is only the longest that a timer can wait. */
const MOST_TIMER_MS = 2 ** 31 - 1;

/**
 * Nothing is masked on the host, and the command can reach out. So it is given no path that is, or that holds, anything
 * which its caller's sandbox would hide. `state` changes when one of the paths is written or replaced.
 */
export async function hostInputs(
  { gate }: Surroundings,
  call: Acting,
  paths: readonly [string, Effect][],
): Promise<{ label: Label; state: string }> {
  const hides = (label: Label): boolean => {
    const { denial, taints } = call.peek({ kind: "see", what: "a file", label });
    return taints || denial !== undefined;
  };
  await gate.world.labels.prepare(call.caller.root);
  let label = join(INTERNAL, call.standing().seen);
  const stamps: string[] = [];
  for (const [, effect] of paths) {
    const given = allowed(call.peek(effect));
    const stat = fs.statSync(given.what, { throwIfNoEntry: false });
    if (!stat && effect.kind === "read") throw new Failure("file_missing", `${given.what} does not exist.`);
    const survey = new Survey(stat?.isDirectory() ? [given.what] : [], {
      labels: gate.world.labels.for(call.caller.root),
      hides,
    });
    const found = await survey.look().finally(() => survey.close());
    const hidden = hides(given.label) ? { ...given, path: given.what } : found.find((each) => each.label);
    if (hidden?.label) {
      const reason = `${hidden.path} is labelled ${showLabel(hidden.label)}, and a host command could carry it off the device.`;
      const next = "Give a path that holds nothing so labelled.";
      throw new Denied({ decision: "deny", layer: "scope", code: "label_on_host", reason, next });
    }
    label = join(label, join(given.label, survey.visible));
    stamps.push(`${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`);
  }
  return { label, state: sha256(stamps.join()) };
}

/** It starts among its own files, since a caller's folder may hold settings that the program would obey. */
export function startOnHost(
  { secrets }: Surroundings,
  call: Acting,
  { argv, folder, effect, label }: { argv: string[]; folder: string; effect: Effect; label: Label },
  bound: Record<string, string>,
): Command {
  const variables = Object.entries(bound).map(([variable, name]) => [variable, secrets.get(name)]);
  const env = { ...process.env, PWD: folder, ...Object.fromEntries(variables) };
  const [output, kill, terminate] = [new PassThrough(), new AbortController(), new AbortController()];
  // Each stream holds back what could be the start of a secret.
  const held = { stdout: "", stderr: "" };
  const heard = (stream: keyof typeof held, text: string): void => {
    const [shown, rest] = secrets.redactStart(held[stream] + text);
    held[stream] = rest;
    output.write(shown);
  };
  const signals = { signal: kill.signal, terminate: terminate.signal };
  const ran = runProgram(argv, { cwd: folder, env, timeoutMs: MOST_TIMER_MS, heard, ...signals });
  const setting = { view: viewOf(call.standing()), masks: () => [], label, onHost: true };
  const command = new Command(
    call,
    effect,
    setting,
    { output },
    { terminate: () => terminate.abort(), kill: async () => kill.abort() },
  );
  void ran.then(({ fault, code }) => {
    // What a killed program was in the middle of printing stays held back.
    const rest = kill.signal.aborted ? "" : `${held.stdout}${held.stderr}`;
    const why = code === undefined && !terminate.signal.aborted ? `${argv[0]}: ${fault}\n` : "";
    output.on("end", () => command.exited({ code: code ?? 127 })).end(secrets.redact(rest + why));
  });
  return command;
}
