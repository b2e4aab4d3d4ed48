// Records as sentences, for the console. `postern journal` prints their fields, with the keys and digests.
import type { JournalRecord } from "../../journal/record.ts";
import { oneLine } from "../../lib/text.ts";
import { describeRecord } from "./describe.ts";

type Fields = Record<string, unknown>;

/** A `{field}` stands for its value. A part in brackets is left out unless all of its fields have one. */
const CHANGES: Record<string, string> = {
  approve: "approved the call {id} of {name}",
  "approve always": "always allowed {name} a use of {tool}",
  "approvals forget": "forgot the rule {id}",
  "clock set": "set the clock from {from} to {to}",
  "cluster remove": "removed the hub {name} from the cluster",
  "connector add": "added the server {name}",
  "connector approve": "approved definitions of the server {name}",
  "connector login": "signed the server {name} in at {issuer}",
  "connector logout": "signed the server {name} out",
  "connector publish": "published the server {name} as version {version}",
  "connector remove": "removed the server {name}",
  "connector set": "changed the server {name}",
  "connector try": "inspected the server {name}",
  "console close": "shut the console",
  "console open": "opened the console on port {port}",
  "console sign in": "signed in to the console",
  deny: "denied the call {id} of {name}",
  "fleet enrol": "took in enrolments of devices",
  "fleet hub": "made this device a hub of the fleet {name}",
  "fleet join": "joined the fleet {name} as {as}",
  "fleet leave": "left the fleet {name}",
  "fleet log": "reached entry {seq}[, signed by {signers}]",
  grant: "signed a grant for {name}",
  invite: "invited {name}[ as an {role}] until {expires}",
  "invite withdraw": "withdrew the invitation for {name}",
  join: "joined {name}[ at {url}]",
  "key rotate": "rotated the device's key",
  "label accept": "accepted the labelled history of {repository}",
  "label add": "labelled {paths} {level}",
  "label remove": "removed the label of {path}",
  "pack add": "added the pack {name} {version}",
  "pack distrust": "stopped trusting packs from {name}",
  "pack remove": "removed the pack {name}",
  "pack trust": "trusted packs from {name}",
  pair: "admitted {name}[ as an {role}]",
  "peer add": "added the peer {name}[ at {url}]",
  "peer remove": "removed the peer {name}",
  "peer rotated": "pinned the new key of {name}",
  "posture reset": "reset the posture of {name}",
  "reports dismiss": "dismissed {count} of the reports",
  request: "sent the request “{action}”",
  revoke: "revoked the grant of {name}",
  "secret protect": "protected the secrets with {keeper}",
  "secret remove": "removed the secret {name}",
  "secret set": "set the secret {name}",
  "secret unprotect": "took the protection off the secrets",
  "switch off": "switched {switch} off",
  "switch on": "switched {switch} on",
  "token create": "made the token {name}",
  "token remove": "removed the token {name}",
  undo: "undid changes[ of the call {of}][ by {name}]",
  upgrade: "kept the upgrade to {to}",
  "upgrade start": "began an upgrade from {from} to {to}",
  "work cancel": "cancelled the work {id} of {name}",
};

const EVENTS: Record<string, string> = {
  start: "postern {version} started[ at {url}]",
  stop: "postern stopped",
  "config reloaded": "The config was reloaded",
  "config refused": "The changed config was refused",
  "connector changed": "The server {name} changed its definitions[, so these are off: {off}]",
  "cluster link": "{name} linked through the cluster",
};

const plain = (value: unknown): string => [value ?? []].flat().join(", ");

const filled = (template: string, fields: Fields): string =>
  template
    .replace(/\[(.*?)\]/g, (_, part: string) =>
      [...part.matchAll(/\{(\w+)\}/g)].every(([, field = ""]) => plain(fields[field])) ? part : "",
    )
    .replace(/\{(\w+)\}/g, (_, field: string) => plain(fields[field]));

/** For what has no sentence of its own: each number or text after its name. */
function inBrackets(fields: Fields = {}): string {
  const shown = Object.entries(fields).flatMap(([name, value]) =>
    /^(sha256|hash|key|trace|via)$/.test(name) || !["string", "number"].includes(typeof value)
      ? []
      : `${name.replaceAll("_", " ")} ${value}`,
  );
  return shown.length > 0 ? ` (${shown.join(", ")})` : "";
}

function changeIn({ action, detail, by }: Extract<JournalRecord, { kind: "operator" }>): string {
  const { name, via, why, expires, operator, approver } = detail;
  if (action === "console close" && why === "idle") return "The console was idle, and shut itself";
  const fields = {
    ...detail,
    expires:
      typeof expires === "number" ? `${new Date(expires).toISOString().slice(0, 16).replace("T", " ")} UTC` : expires,
    role: operator ? "operator" : approver && "approver",
    switch: name === "all" ? "everything" : `the ${plain(name).replace(":", " ")}`,
  };
  const who = by ?? (via === "fleet" ? "The fleet's log" : "The operator");
  const template = CHANGES[action];
  const did = template ? filled(template, fields) : `ran “${action}”${inBrackets(detail)}`;
  return `${who} ${did}${via === "console" ? ", in the console" : ""}`;
}

const counted = (counts: Record<string, number>): string =>
  Object.entries(counts)
    .map(([code, count]) => `${code.replaceAll("_", " ")} × ${count}`)
    .join(", ");

function sentence(record: JournalRecord): string {
  switch (record.kind) {
    case "operator":
      return changeIn(record);
    case "service": {
      const template = EVENTS[record.event];
      return template
        ? filled(template, record.detail ?? {})
        : `The service: ${record.event}${inBrackets(record.detail)}`;
    }
    case "approval":
      return `The call ${record.id} of ${record.caller} was ${record.allow ? "approved" : "denied"} by ${record.by}`;
    case "changes": {
      const counts = (["made", "changed", "removed"] as const).flatMap((verb) =>
        record[verb] ? `${verb} ${record[verb]} ${record[verb] === 1 ? "path" : "paths"}` : [],
      );
      return `${record.caller} ${counts.join(", ") || "changed files"}${record.uncovered > 0 ? `; no copy was kept of ${record.uncovered}` : ""}`;
    }
    case "outcome":
      return `It ended ${record.status === "error" ? "with an error" : record.status}, with ${record.bytes} bytes in ${record.ms} ms${inBrackets(record.notes)}`;
    case "refusals": {
      const callers = Object.entries(record.callers).map(([name, codes]) => `; from ${name}: ${counted(codes)}`);
      return `Requests were turned away: ${counted(record.codes)}${callers.join("")}`;
    }
    default:
      return describeRecord(record).replace("id" in record ? `${record.id} ` : "", "");
  }
}

/** One line, without the record's time. Control and invisible characters are escaped. */
export function sentenceOf(record: JournalRecord): string {
  try {
    return oneLine(sentence(record));
  } catch {
    return "A damaged record";
  }
}
