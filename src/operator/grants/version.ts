// Lets a change name the grant that the operator saw, so that a stale form cannot undo what was done since.
import { Failure } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import { sha256 } from "../../trust/keys.ts";
import { type CallerStores, callerNamed, grantOf, type SigningDeps } from "./callers.ts";

const MAX_VALUE_LENGTH = 200;

/** A digest of the caller's key and of each field of its grant. */
export type GrantVersion = Record<string, string>;

function fieldsOf(deps: CallerStores, name: string): Record<string, unknown> {
  const { root } = callerNamed(deps, name);
  return { key: root, ...grantOf(deps, root) };
}

export const grantVersion = (deps: CallerStores, name: string): GrantVersion =>
  Object.fromEntries(
    Object.entries(fieldsOf(deps, name)).flatMap(([field, value]) =>
      value === undefined ? [] : [[field, sha256(JSON.stringify(value))]],
    ),
  );

function inWords(field: string, value: unknown): string {
  if (field === "expires") return value ? new Date(value as number).toISOString() : "never";
  if (field === "commands" && !value) return "any";
  if (field === "env") return Object.keys(value ?? {}).join(", ") || "none";
  if (field === "limits") return JSON.stringify(value ?? {});
  return [value].flat().join(", ") || "none";
}

/** What an invitation for a name replaces: the open one, by its id, and the grant of the peer with that name. */
export type InviteVersion = { invitation?: string; grant?: GrantVersion };

export function refuseStaleInvite(deps: SigningDeps, name: string, seen?: InviteVersion): void {
  if (!seen) return;
  const [open, isPinned] = [deps.invitations.openFor(name)?.key.kid, !!deps.pins.find(name)];
  const stale = (what: string): Failure =>
    new Failure("invitation_changed", `${what} since you opened the form, so nothing was done. Close it to see.`);
  if (open && open !== seen.invitation) throw stale(`Another invitation for ${name} was made`);
  if (isPinned !== !!seen.grant) throw stale(isPinned ? `${name} has joined` : `${name} was removed`);
  refuseStaleGrant(deps, name, seen.grant);
}

/** Throws, with what differs, if `seen` is given and is not the present version. */
export function refuseStaleGrant(deps: CallerStores, name: string, seen?: GrantVersion): void {
  if (!seen) return;
  const [now, fields] = [grantVersion(deps, name), fieldsOf(deps, name)];
  const differing = Object.keys({ ...seen, ...now }).filter((field) => seen[field] !== now[field]);
  if (differing.length === 0) return;
  let what = `Now: ${differing.map((field) => `${field} ${clip(inWords(field, fields[field]), MAX_VALUE_LENGTH)}`).join("; ")}`;
  // Every grant has a mode.
  if (!now.mode) what = "It was revoked";
  else if (!seen.mode) what = "It was given one";
  if (differing.includes("key")) what = "The name stands for another key now";
  throw new Failure(
    "grant_changed",
    `The grant of ${name} has changed since you saw it, so nothing was done. ${what}.`,
  );
}
