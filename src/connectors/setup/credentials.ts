// Tells a credential from a plain setting, by its name and its look. A stored secret is redacted from every result,
// so a region or a URL must not become one.
import fs from "node:fs";
import { portable } from "../pins.ts";

/** Matched against a name in lower case, with `_` between its words. */
const SECRET_NAME =
  /(token|secret|passw(or)?d|passphrase|credential|(api|access|secret|private|license)key|(^|_)(key|pass|pwd?|auth|authorization|bearer|cookie|session|signature|sig|pin|pat|jwt|creds))s?(_|$)/;
/** Names of settings that are about a credential, or that hold an identifier. */
const PLAIN_NAME =
  /^(max|min|no|use|enable|disable)_|(^|_)(id|name|type|mode|method|file|path|dir|url|uri|endpoint|host|port|region|limit|budget|count|size|length|timeout|ttl|env|var|sha|commit|version)$/;
const PLAIN_WORD = /^(true|false|yes|no|on|off|none|auto|basic|oauth2?|\$\{\w+\})?$/i;

/** A URL's password, a private key, a JWT, a well-known prefix, or a long run of both cases and digits. */
const CREDENTIAL = [
  /:\/\/[^\s/@:]*:[^\s/@]+@|:\/\/\w{20,}@|PRIVATE KEY-----|\beyJ[\w-]{10,}\.|\bBearer [^\s$]/,
  /\b(sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA|AIza|hf_|ntn_)[\w-]{12}/,
  /(?<![a-zA-Z\d])(?=[a-zA-Z]*\d)(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z])[a-zA-Z\d]{24}/,
];
/** It may as well be an identifier or a commit, so it counts only as a whole value whose name does not say that. */
const RANDOM = /^(?=.*\d)(?=.*[a-z])([\w-]*[a-z\d]{20}[\w-]*=*|[\da-f]{8}(-[\da-f]{4}){4}[\da-f]{8})$/i;

/** `name=value` and `name: value`, as in a flag, a query, a header, JSON or a connection string. */
const PAIR = /(?<![\w-])([\w-]+)[\\"']*\s*[=:](?=[\s\\"'[]*(?:Bearer )?(\$\{\w+\}|[^\s\\"',;&{}\]]*))/g;
const FLAG = /(?<!\S)(--?[\w-]+)\s+(?=([^\s-]\S*))/g;

const isPath = (value: string): boolean =>
  /^(~|\.\.?)\/|^\/.*\.\w{2,5}$/.test(value) || (value.startsWith("/") && fs.existsSync(value));

function namesSecret(given: string, value: string): boolean {
  const name = portable(given);
  const isCount = /tokens(_|$)/.test(name) && /^\d+$/.test(value);
  return SECRET_NAME.test(name) && !PLAIN_NAME.test(name) && !PLAIN_WORD.test(value) && !isCount && !isPath(value);
}

/** Whether a command line, a URL or a value has a credential somewhere in it. */
export const holdsSecret = (text: string): boolean =>
  CREDENTIAL.some((pattern) => pattern.test(text)) ||
  [...text.matchAll(PAIR), ...text.matchAll(FLAG)].some(([, name = "", value = ""]) => namesSecret(name, value));

/** Whether a variable's or a header's value must be stored as a secret. */
export function isSecret(name: string, value: string): boolean {
  const isIdentifier = PLAIN_NAME.test(portable(name)) && !SECRET_NAME.test(portable(name));
  return namesSecret(name, value) || holdsSecret(value) || (!isIdentifier && RANDOM.test(value.slice(0, 500)));
}
