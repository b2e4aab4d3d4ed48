// Checks that what the operator has set up can take effect: packs, hooks and quorums.
import fs from "node:fs";
import path from "node:path";
import type { HookConfig } from "../../home/config/schema.ts";
import type { Peer } from "../../home/pins.ts";
import { quoted } from "../../lib/text.ts";
import { lackOf } from "../../packs/packs.ts";
import { listed } from "../../trust/grant.ts";
import { rank } from "../../trust/labels/labels.ts";
import { OPERATOR } from "../../trust/scope.ts";
import { type Finding, fault, ok, warning } from "../findings.ts";
import { approverOf } from "../pairing/approver.ts";
import type { Parts } from "../parts.ts";
import { refusal } from "./access.ts";
import type { Check } from "./check.ts";

export const packs: Check = ({ parts }) => {
  if (!parts) return [];
  const { packs, secrets, engagements } = parts;
  const added = packs.all().flatMap((pack): Finding[] => {
    const { name } = pack.signed.pack;
    const off = packs.distrust(pack) ?? lackOf(pack);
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
function placesOf(program: string, folder: string): string[] {
  const folders = program.includes("/") ? [""] : (process.env.PATH ?? "").split(path.delimiter);
  return folders.map((each) => path.resolve(folder, each, program));
}

/** The program that a script's first line names. */
function interpreterOf(file: string): string | undefined {
  if (refusal(file, fs.constants.R_OK)) return undefined;
  const [fd, start] = [fs.openSync(file, "r"), Buffer.alloc(256)];
  fs.readSync(fd, start);
  fs.closeSync(fd);
  return /^#![ \t]*(?:\/usr\/bin\/env[ \t]+(?!-))?([^ \t\n\0]+)/.exec(start.toString())?.[1];
}

/** Why it cannot start, and the remedy. Nothing is run, since a hook may page someone. */
function whyNoStart(program: string, folder: string): [string, string] | undefined {
  const found = placesOf(program, folder).filter((file) => !refusal(file, fs.constants.F_OK));
  const file = found.find((each) => fs.statSync(each).isFile() && !refusal(each, fs.constants.X_OK));
  if (!file && found[0] && fs.statSync(found[0]).isFile())
    return [`${found[0]} is not executable`, `Run: chmod +x ${quoted(found[0])}`];
  if (!file) return [`there is no program ${program}`, `Install it, or correct "hooks". A path counts from ${folder}.`];
  const interpreter = interpreterOf(file);
  if (!interpreter || placesOf(interpreter, folder).some((each) => !refusal(each, fs.constants.X_OK))) return undefined;
  const remedy = interpreter.endsWith("\r") ? `Run: sed -i 's/\\r$//' ${quoted(file)}` : "Install that, or correct it.";
  return [`the first line of ${file} names ${JSON.stringify(interpreter)}, which is not there`, remedy];
}

/** Of a line for `sh`, only a plain first word can be checked, and `sh` knows some of those itself. */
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
    const [why, remedy] = whyNoStart(program, home.config()) ?? [];
    if (!why) return ok(`${program} can start`);
    const result = hook.on === "before" ? `, so every call of ${hook.tools.join(", ")} is denied` : "";
    return fault(`The hook on "${hook.on}" cannot start${result}: ${why}.`, remedy);
  });

/** A token cannot answer, since it signs nothing. */
const approversOf = ({ pins, clock }: Parts): string[] =>
  pins.all().flatMap(({ name, key }) => {
    const { tools = [], expires = Infinity } = pins.powers(key.kid) ?? {};
    return expires > clock.now() && listed(tools, "approval_answer") ? name : [];
  });

function howToEnrol({ pins }: Parts, name: string): string {
  const grant = pins.find(name) && pins.powers(pins.named(name).key.kid);
  if (!pins.find(name)) return `postern invite ${quoted(name)} --role approver`;
  const renewal = grant?.expires === undefined ? "" : " --expires 30d";
  return `postern grant ${quoted(name)}${grant ? " --add" : ""} --role approver${renewal}`;
}

/** A peer's approver key has a grant of its own, which must keep up with the peer's to answer its calls. */
function approverBehind(parts: Parts, { name, key }: Peer): Finding[] {
  const approver = approverOf(parts, name);
  const held = approver && parts.pins.powers(approver.key.kid);
  const powers = parts.pins.powers(key.kid);
  if (!held || !powers) return [];
  const { clearance, compartments, expires = Infinity } = powers;
  const days = Math.min(Math.ceil((expires - parts.clock.now()) / 86_400_000), 3650);
  const flags = [
    rank(held.clearance) < rank(clearance) && `--clearance ${clearance}`,
    compartments.some((one) => !listed(held.compartments, one)) && `--compartments ${quoted(compartments.join(","))}`,
    (held.expires ?? Infinity) < expires && `--expires ${days}d`,
  ].filter(Boolean);
  if (flags.length === 0) return [];
  const remedy = `Run: postern grant ${approver.name} --add ${flags.join(" ")}`;
  return [warning(`${approver.name} is cleared for less than ${name}, or expires sooner.`, remedy)];
}

export const quorum: Check = ({ parts }) => {
  if (!parts) return [];
  const { quorum, connectorsNeedApprover } = parts.config.current.policy;
  const peers = approversOf(parts);
  const findings = parts.pins.all().flatMap((peer) => approverBehind(parts, peer));
  if (connectorsNeedApprover && peers.length === 0) {
    const text = "No connector can be approved: policy.connectorsNeedApprover is set, and no peer is an approver.";
    findings.push(fault(text, `Run: ${howToEnrol(parts, "NAME")}`));
  }
  const offensive = parts.packs
    .all()
    .some(({ signed }) => signed.pack.entries.some((entry) => entry.kind === "assessment" && entry.offensive));
  const needs = Math.max(quorum?.needs ?? 0, offensive ? 2 : 0);
  if (needs === 0) return findings;
  const able = [OPERATOR.name, ...peers].filter((name) => quorum?.of?.includes(name) ?? true);
  const text = `${needs} approvers are needed, and ${able.length} can answer (${able.join(", ") || "nobody"})`;
  if (able.length >= needs) return [...findings, ok(text)];
  const absent = quorum?.of?.filter((name) => !able.includes(name)) ?? ["NAME"];
  const remedy = `Enrol ${needs - able.length} more, with: ${absent.map((name) => howToEnrol(parts, name)).join("; or: ")}`;
  return able.length < (quorum?.needs ?? 0)
    ? [...findings, fault(`No call that waits for the quorum can be approved: ${text}.`, remedy)]
    : [...findings, warning(`No offensive assessment can be approved: ${text}.`, remedy)];
};
