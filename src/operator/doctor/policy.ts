// Checks that what the operator has set up can take effect: packs, hooks, quorums and connectors.
import fs from "node:fs";
import path from "node:path";
import type { HookConfig } from "../../home/config/schema.ts";
import type { Peer } from "../../home/pins.ts";
import { Secrets } from "../../home/secrets.ts";
import { quoted } from "../../lib/text.ts";
import { missingSecrets } from "../../packs/packs.ts";
import { listed } from "../../trust/grant.ts";
import { rank } from "../../trust/labels/labels.ts";
import { OPERATOR } from "../../trust/scope.ts";
import { accessError } from "../access.ts";
import { connectorSummaries } from "../connectors/connectors.ts";
import { type Finding, fault, ok, warning } from "../findings.ts";
import { approverOf } from "../pairing/approver.ts";
import { CHECK_TIMEOUT_MS, type Check, type DoctorDeps } from "./check.ts";

export const packs: Check = ({ deps }) => {
  if (!deps) return [];
  const { packs, secrets, engagements } = deps;
  const added = packs.all().flatMap((pack): Finding[] => {
    const { name } = pack.signed.pack;
    const off = packs.distrust(pack) ?? missingSecrets(pack);
    if (off) return [fault(off.why, `Run: ${off.run}`)];
    const gone = Object.values(pack.secrets).filter((secret) => !secrets.names().includes(secret));
    if (gone.length === 0) return [ok(`${name} is signed by ${packs.signers.nameOf(pack.signed.signer)}`)];
    return gone.map((secret) => fault(`${name} needs the secret ${secret}.`, `Run: postern secret set ${secret}`));
  });
  const damaged = [...packs.damaged].map(([name, why]) => fault(`${name} is off. ${why}`));
  const lapsed = engagements.all().flatMap((engagement) => {
    const [{ name }, state] = [engagement.rules, engagements.stateOf(engagement)];
    if (state !== "for another key" && state !== "signer not trusted") return [];
    const remedy = `Sign and add it again, or run: postern engagement remove ${name}`;
    return fault(`The engagement ${name} is off (${state}).`, remedy);
  });
  return [...added, ...damaged, ...lapsed];
};

/** Where a program would be found from this folder. */
function candidatePaths(program: string, folder: string): string[] {
  const folders = program.includes("/") ? [""] : (process.env.PATH ?? "").split(path.delimiter);
  return folders.map((each) => path.resolve(folder, each, program));
}

/** The program that a script's first line names. */
function interpreterOf(file: string): string | undefined {
  if (accessError(file, fs.constants.R_OK)) return undefined;
  const [fd, start] = [fs.openSync(file, "r"), Buffer.alloc(256)];
  fs.readSync(fd, start);
  fs.closeSync(fd);
  return /^#![ \t]*(?:\/usr\/bin\/env[ \t]+(?!-))?([^ \t\n\0]+)/.exec(start.toString())?.[1];
}

/** Why it cannot start, and the remedy. Nothing is run, since a hook may page someone. */
function startFault(program: string, folder: string): [string, string] | undefined {
  const found = candidatePaths(program, folder).filter((file) => !accessError(file, fs.constants.F_OK));
  const file = found.find((each) => fs.statSync(each).isFile() && !accessError(each, fs.constants.X_OK));
  if (!file && found[0] && fs.statSync(found[0]).isFile())
    return [`${found[0]} is not executable`, `Run: chmod +x ${quoted(found[0])}`];
  if (!file) return [`there is no program ${program}`, `Install it, or correct "hooks". A path counts from ${folder}.`];
  const interpreter = interpreterOf(file);
  if (!interpreter || candidatePaths(interpreter, folder).some((each) => !accessError(each, fs.constants.X_OK)))
    return undefined;
  const remedy = interpreter.endsWith("\r") ? `Run: sed -i 's/\\r$//' ${quoted(file)}` : "Install that, or correct it.";
  return [`the first line of ${file} names ${JSON.stringify(interpreter)}, which is not there`, remedy];
}

/** In a shell command line, only a plain first word that is no builtin or keyword can be checked. */
function programOf({ command }: HookConfig): string | undefined {
  if (typeof command !== "string") return command[0];
  const word = /^\s*([\w./+-]+)(?:\s|$)/.exec(command)?.[1];
  return word && !SHELL_WORDS.test(word) ? word : undefined;
}

const SHELL_WORDS =
  /^(\.|if|for|while|until|case|cd|command|eval|exec|exit|export|read|set|unset|trap|type|ulimit|umask|wait)$/;

export const hooks: Check = ({ home, config }) =>
  (config?.hooks ?? []).flatMap((hook) => {
    const program = programOf(hook);
    if (program === undefined) return [];
    const [why, remedy] = startFault(program, home.config()) ?? [];
    if (!why) return ok(`${program} can start`);
    const result = hook.on === "before" ? `, so every call of ${hook.tools.join(", ")} is denied` : "";
    return fault(`The hook on "${hook.on}" cannot start${result}: ${why}.`, remedy);
  });

/** The peers that may answer approvals. A token cannot, since it signs nothing. */
const approversOf = ({ pins, clock, gate }: DoctorDeps): string[] =>
  pins.all().flatMap(({ name, key }) => {
    const { tools = [], expires = Infinity } = pins.powers(key.kid) ?? {};
    return (expires > clock.now() && listed(tools, "approval_answer")) || gate.deps.isOperator(key.kid) ? name : [];
  });

function enrolStep({ pins, tokens }: DoctorDeps, name: string): string {
  if (tokens.find(name)) return `A token cannot approve: replace ${name} in policy.quorum.of with a peer's name.`;
  const peer = pins.find(name);
  if (!peer) return `postern invite ${quoted(name)} --role approver`;
  const grant = pins.powers(peer.key.kid);
  const renewal = grant?.expires === undefined ? "" : " --expires 30d";
  return `postern grant ${quoted(name)}${grant ? " --add" : ""} --role approver${renewal}`;
}

/** How to make approvers of `count` of these names. An invitation alone enrols nobody. */
function enrolRemedy(deps: DoctorDeps, count: number, names: string[]): string {
  const steps = names.map((name) => enrolStep(deps, name));
  const lines =
    steps.length === 1 ? [`Enrol ${count} more, with: ${steps[0]}`] : [`Enrol ${count} more of these:`, ...steps];
  if (steps.some((step) => step.startsWith("postern invite"))) {
    lines.push(
      "Then, while this device serves, run the `postern join` line that invite prints on the approver's machine.",
      "The approver answers there with: postern approvals --watch --peer DEVICE",
    );
  }
  return lines.join("\n");
}

/** A peer's approver key has a grant of its own, which must be cleared as high and last as long as the peer's. */
function checkApproverGrant(deps: DoctorDeps, { name, key }: Peer): Finding[] {
  const approver = approverOf(deps, name);
  const held = approver && deps.pins.powers(approver.key.kid);
  const powers = deps.pins.powers(key.kid);
  if (!held || !powers || approver.operator) return [];
  const { clearance, compartments, expires = Infinity } = powers;
  const days = Math.min(Math.ceil((expires - deps.clock.now()) / 86_400_000), 3650);
  const flags = [
    rank(held.clearance) < rank(clearance) && `--clearance ${clearance}`,
    compartments.some((one) => !listed(held.compartments, one)) && `--compartments ${quoted(compartments.join(","))}`,
    (held.expires ?? Infinity) < expires && `--expires ${days}d`,
  ].filter(Boolean);
  if (flags.length === 0) return [];
  const remedy = `Run: postern grant ${approver.name} --add ${flags.join(" ")}`;
  return [warning(`${approver.name} is cleared for less than ${name}, or expires sooner.`, remedy)];
}

/** It posts nothing, so it knows of a fault only after a call has waited. */
export const notify: Check = ({ deps }) =>
  deps?.config.current.notify.map((endpoint) => {
    const [{ origin }, { secret }, why] = [new URL(endpoint.url), endpoint, deps.notifier?.faultOf(endpoint)];
    if (secret && !deps.secrets.names().includes(secret))
      return fault(`${origin} needs the secret ${secret}, which is not stored.`, `Run: postern secret set ${secret}`);
    const remedy = 'Check its "url" and "secret" under "notify" in the config.';
    return why
      ? fault(`${origin} did not take the last notice: ${why}.`, remedy)
      : ok(`${origin} is told of waiting calls`);
  }) ?? [];

export const quorum: Check = ({ deps }) => {
  if (!deps) return [];
  const { quorum, connectorsNeedApprover } = deps.config.current.policy;
  const peers = approversOf(deps);
  const findings = deps.pins.all().flatMap((peer) => checkApproverGrant(deps, peer));
  if (connectorsNeedApprover && peers.length === 0) {
    const text = "No connector can be approved: policy.connectorsNeedApprover is set, and no peer is an approver.";
    findings.push(fault(text, enrolRemedy(deps, 1, ["NAME"])));
  }
  const entries = deps.packs.all().flatMap(({ signed }) => signed.pack.entries);
  const offensive = entries.some((entry) => entry.kind === "assessment" && entry.offensive);
  const needs = Math.max(quorum?.needs ?? 0, offensive ? 2 : 0);
  if (needs === 0) return findings;
  const able = [OPERATOR.name, ...peers].filter((name) => quorum?.of?.includes(name) ?? true);
  const text = `${needs} approvers are needed, and ${able.length} can answer (${able.join(", ") || "nobody"})`;
  if (able.length >= needs) return [...findings, ok(text)];
  const absent = quorum?.of?.filter((name) => !able.includes(name)) ?? ["NAME"];
  const remedy = enrolRemedy(deps, needs - able.length, absent);
  return able.length < (quorum?.needs ?? 0)
    ? [...findings, fault(`No call that waits for the quorum can be approved: ${text}.`, remedy)]
    : [...findings, warning(`No offensive assessment can be approved: ${text}.`, remedy)];
};

/** Starts each connector that has something approved and is not switched off, and compares its definitions. */
export const connectors: Check = async ({ deps }) => {
  if (!deps) return [];
  const { off } = deps.gate.deps.switches;
  const on = deps.connectors.all().filter(({ name }) => !off.has("all") && !off.has(`connector:${name}`));
  const due = on.filter(({ saved }) => saved.pins.some((pin) => pin.approved));
  await Promise.allSettled(due.map((connector) => connector.check(AbortSignal.timeout(CHECK_TIMEOUT_MS))));
  return connectorSummaries(deps.connectors).map(({ name, settings, health, counts }) => {
    const programs = Object.keys(settings?.programs ?? {}).map((variable) => [variable, settings?.env[variable] ?? ""]);
    const [variable, lost] = programs.find(([, file = ""]) => !fs.existsSync(file)) ?? [];
    if (variable)
      return fault(
        `${name} needs ${lost}, which is missing.`,
        `Install it, or run: postern connector set ${name} --env ${variable}=PATH`,
      );
    const remedy = `See: postern connector show ${name}`;
    const { state = "signed in" } = health.login ?? {};
    if (state !== "signed in" && counts.changed === 0) {
      const text = `${name}${{ expired: "'s sign-in has expired", "signed out": " is not signed in", "needs scope": " needs more scope for some calls" }[state]}.`;
      return (state === "expired" ? fault : warning)(text, `Run: postern connector login ${name}`);
    }
    if (health.fault) return fault(`${name} is failing. ${health.fault}`, remedy);
    if (counts.changed > 0) return fault(`${name} has ${counts.changed} changed since approval, and off.`, remedy);
    if (health.state === "starting")
      return warning(`${name} has not started within ${CHECK_TIMEOUT_MS / 1000} s.`, `${remedy} --check`);
    if (counts.approved === 0) return warning(`${name} has nothing approved.`, remedy);
    return ok(`${name} has ${counts.approved} approved${counts.new > 0 ? ` and ${counts.new} not approved` : ""}.`);
  });
};

/** No query is sent, since one may cost money. */
export const search: Check = ({ home, config }) => {
  if (!config?.search) return [];
  const { provider, secret } = config.search;
  if (!secret || new Secrets(home).names().includes(secret)) return [ok(`${provider} is set`)];
  return [fault(`${provider} needs the secret ${secret}.`, `Run: postern secret set ${secret}`)];
};
