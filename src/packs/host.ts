// Host commands: entries that the operator lets run outside the sandbox.
import fs from "node:fs";
import { PassThrough } from "node:stream";
import { outOfScope } from "../gate/outcome.ts";
import { runProgram } from "../host/program.ts";
import { Failure } from "../lib/errors.ts";
import { MAX_TIMER_MS } from "../lib/timeout.ts";
import { Command } from "../sandbox/command.ts";
import { MaskScanner } from "../sandbox/masks/scanner.ts";
import { viewOf } from "../sandbox/view.ts";
import { allowed, type CallContext, type Effect } from "../trust/effects.ts";
import { sha256 } from "../trust/keys.ts";
import { INTERNAL, join, type Label, showLabel } from "../trust/labels/labels.ts";
import type { PackDeps } from "./runs.ts";

/**
 * A host command has no masks and has the network. So this refuses any path that is or contains a file which the
 * caller's sandbox would hide. `state` changes when one of the paths is written or replaced.
 */
export async function hostInputs(
  { gate }: PackDeps,
  call: CallContext,
  paths: Record<string, Effect>,
): Promise<{ label: Label; state: string }> {
  const hides = (label: Label): boolean => {
    const { denial, taints } = call.peek({ kind: "see", what: "a file", label });
    return taints || denial !== undefined;
  };
  await gate.deps.labels.prepare(call.caller.root);
  let label = join(INTERNAL, call.callerState().seen);
  const stamps: string[] = [];
  for (const effect of Object.values(paths)) {
    const given = allowed(call.peek(effect));
    const stat = fs.statSync(given.what, { throwIfNoEntry: false });
    if (!stat && effect.kind === "read") throw new Failure("file_missing", `${given.what} does not exist.`);
    const scanner = new MaskScanner(stat?.isDirectory() ? [given.what] : [], {
      labels: gate.deps.labels.for(call.caller.root),
      hides,
    });
    const found = await scanner.look().finally(() => scanner.close());
    const hidden = hides(given.label) ? { ...given, path: given.what } : found.find((each) => each.label);
    if (hidden?.label) {
      const reason = `${hidden.path} is labelled ${showLabel(hidden.label)}, and a host command could carry it off the device.`;
      throw outOfScope("label_on_host", reason, "Give a path that holds nothing so labelled.");
    }
    label = join(label, join(given.label, scanner.visible));
    stamps.push(`${stat?.ino} ${stat?.size} ${stat?.ctimeMs}`);
  }
  return { label, state: sha256(stamps.join()) };
}

/** It runs in the pack's folder, since a caller's folder may hold config files that the program would obey. */
export function startOnHost(
  { secrets }: PackDeps,
  call: CallContext,
  { argv, folder, effect, label }: { argv: string[]; folder: string; effect: Effect; label: Label },
  bound: Record<string, string>,
): Command {
  const variables = Object.entries(bound).map(([variable, name]) => [variable, secrets.get(name)]);
  const env = { ...process.env, PWD: folder, ...Object.fromEntries(variables) };
  const [output, kill, terminate] = [new PassThrough(), new AbortController(), new AbortController()];
  // Each stream holds back what could be the start of a secret.
  const held = { stdout: "", stderr: "" };
  const onOutput = (stream: keyof typeof held, text: string): void => {
    const [shown, rest] = secrets.redactStart(held[stream] + text);
    held[stream] = rest;
    output.write(shown);
  };
  const signals = { signal: kill.signal, terminate: terminate.signal };
  // The real timeout is the job's.
  const ran = runProgram(argv, { cwd: folder, env, timeoutMs: MAX_TIMER_MS, onOutput, ...signals });
  const setting = { view: viewOf(call.callerState()), masks: () => [], label, onHost: true };
  const controls = { terminate: () => terminate.abort(), kill: async () => kill.abort() };
  const command = new Command(call, effect, setting, { output }, controls);
  void ran.then(({ fault, code }) => {
    // What a killed program was in the middle of printing stays held back.
    const rest = kill.signal.aborted ? "" : `${held.stdout}${held.stderr}`;
    const why = code === undefined && !terminate.signal.aborted ? `${argv[0]}: ${fault}\n` : "";
    output.on("end", () => command.exited({ code: code ?? 127 })).end(secrets.redact(rest + why));
  });
  return command;
}
