// A command line as the journal keeps it. Any word may be a password, so only those that the device knew before stay.

/** Stands for what the journal leaves out. */
export const OMITTED = "…";

const MAX_CHARACTERS_READ = 2000;
const MAX_WORDS = 40;

/** A quoted text is part of one word. A wrong split costs only clarity, since each word is checked by itself. */
const TOKEN = /<<|\d?[<>]+(?:&\d)?|[;&|()\n]+|(?:'[^']*'?|"(?:\\.|[^"\\])*"?|\\.|[^\s;&|()<>'"\\])+/gs;

/** Subcommands and flags that say what a line does. */
const VOCABULARY = new Set(
  `add apply branch build check checkout ci clean clone commit config diff exec fetch init install lint list log merge
  publish pull push rebase remote remove reset restart restore revert rm run show start stash status stop switch tag
  test uninstall update upgrade --all --amend --cached --delete --dry-run --force --force-with-lease --hard --help
  --no-verify --recursive --version -delete -exec -name`.split(/\s+/),
);
/** With more letters it could be a flag and its value, as in `-pSECRET`. */
const SHORT_FLAG = /^-[A-Za-z]{1,2}$/;

export interface KnownWords {
  isProgram(word: string): boolean;
  isFile(word: string): boolean;
}

/** `curl -u me:pw -o out.json URL` becomes `curl -u … -o out.json …`, if that file exists. A heredoc ends it. */
export function outline(line: string, { isProgram, isFile }: KnownWords): string {
  const kept: string[] = [];
  const omit = (): void => void (kept.at(-1) !== OMITTED && kept.push(OMITTED));
  let startsCommand = true;
  let words = 0;
  for (const [token] of line.slice(0, MAX_CHARACTERS_READ).matchAll(TOKEN)) {
    if (token === "<<" || ++words > MAX_WORDS) return [...kept, ...(token === "<<" ? [token] : []), OMITTED].join(" ");
    const isSeparator = /^[;&|()\n]/.test(token);
    if (isSeparator || /^\d?[<>]/.test(token)) kept.push(token.replace(/\n+/g, ";").slice(0, 4));
    else if (startsCommand ? isProgram(token) : VOCABULARY.has(token) || SHORT_FLAG.test(token)) kept.push(token);
    else if (isFile(token)) kept.push(token);
    else omit();
    startsCommand = isSeparator || (startsCommand && /^\w+=/.test(token));
  }
  if (line.length > MAX_CHARACTERS_READ) omit();
  return kept.join(" ");
}
