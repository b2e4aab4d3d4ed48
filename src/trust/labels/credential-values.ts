// Finds the values that are credentials in a file of settings: dotenv, JSON, YAML, TOML, INI, PEM, or one bare token.
import { unescape as unescaped } from "node:querystring";
import { parseEnv } from "node:util";

const CREDENTIAL_NAME =
  /secret|token|passw(or)?d|passphrase|credential|apikey|authorization|(^|_)(key|pass|pwd?|psk|pin|salt|pepper|auth|sig|signature)s?(_|\d|$)/;
/** `TOKEN_TTL` and `KEY_FILE` only speak of one. */
const OTHER_ENDING =
  /_(file|path|dir|ur[il]|endpoint|host|port|domain|name|user(name)?|header|prefix|type|mode|method|provider|backend|alg(orithm)?|issuer|audience|scopes?|ttl|timeout|expir\w+|lifetime|seconds|ms|length|size|rounds|limit|enabled|required)$|^max_|public_key$/;
const NOT_A_VALUE = /^(true|false|null|none|yes|no|on|off|enabled|disabled|required|optional|[[{|>].?|\$\{?\w+\}?|)$/i;

const SETTING =
  /(?<![\w.-])([\w.-]{1,100})["']?[ \t]{0,40}[:=][ \t]{0,40}(?:"((?:\\.|[^"\\\n])*)"|'([^'\n]*)'|([^\s,;&"']+))?/g;
const URL_PASSWORD = /:\/\/[^\s/:@]{0,200}:([^\s/]{1,2000})@/g;
/** A token under any name, as in a webhook's URL: many letters and digits, mixed. */
const RANDOM_WORD = /[\w+-]{16,}={0,2}/g;
const isRandom = (word: string): boolean =>
  word.split(/[_+=-]/).some((part) => part.length >= 16 && /\d/.test(part) && /\D/.test(part));
/** A line of a key in PEM. */
const BASE64_LINE = /(?<=^|\\n)[A-Za-z0-9+/]{40,}={0,2}(?=\r?$|\\n)/gm;

function isCredential(name: string): boolean {
  const words = name
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/[.-]/g, "_")
    .toLowerCase();
  return CREDENTIAL_NAME.test(words) && !OTHER_ENDING.test(words);
}

function settingsIn(text: string): [name: string, value: string][] {
  return [...text.matchAll(SETTING)].map(([, name = "", double, single, bare]) => [
    name,
    double?.replace(/\\(["\\/])/g, "$1") ?? single ?? bare ?? "",
  ]);
}

/** Each value, with the name of its setting, or `fileName` where it has none. */
export function credentialValues(text: string, fileName: string): Map<string, string> {
  const values = new Map<string, string>();
  const add = (name: string, value = ""): void => {
    if (!NOT_A_VALUE.test(value) && !values.has(value)) values.set(value, name);
  };
  const fromEnv = Object.entries(parseEnv(text)).filter(([name]) => /^[\w.-]+$/.test(name)) as [string, string][];
  // Parsers differ on where an unquoted value ends, so the rest of its line counts too.
  const wholeLines = [...text.matchAll(/^[ \t]{0,40}(?:export )?([\w.-]+)[ \t]*[:=][ \t]*([^\s"'].*)/gm)].map(
    ([, name = "", value = ""]): [string, string] => [name, value.trim()],
  );
  const settings = [...fromEnv, ...wholeLines, ...settingsIn(text)];
  // A value may hold settings itself, as a connection string or a URL's query does.
  const inner = settings.flatMap(([, value]) => settingsIn(value.replaceAll("?", " ").replaceAll("://", " ")));
  for (const [name, value] of [...settings, ...inner]) if (isCredential(name)) add(name, value);
  for (const [name, value] of [...settings, [fileName, text] as const]) {
    for (const [, password = ""] of value.matchAll(URL_PASSWORD))
      for (const form of [password, unescaped(password)]) add(name, form);
    for (const word of [...(value.match(BASE64_LINE) ?? []), ...(value.match(RANDOM_WORD) ?? []).filter(isRandom)])
      add(name, word);
  }
  if (/^[^\s:=]+=*$/.test(text.trim())) add(fileName, text.trim());
  return values;
}
