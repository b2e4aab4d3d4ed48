// A stored ssh key, as OpenSSH takes it.

/** OpenSSH wants bare lines and a final line break. A pasted key may be indented, and `secret set` drops that break. */
export const keyFileText = (secret: string): string =>
  secret
    .trim()
    .split(/[\r\n]+/)
    .map((line) => `${line.trim()}\n`)
    .join("");

/** OpenSSH's own format names its cipher first. */
const UNENCRYPTED = "openssh-key-v1\0\0\0\0\x04none";

/** ssh skips such a key in silence, so it looks as if the server had refused it. */
export function hasPassphrase(secret: string): boolean {
  const [first = "", second = ""] = keyFileText(secret).split("\n");
  if (!first.includes("OPENSSH PRIVATE KEY")) return `${first}${second}`.includes("ENCRYPTED");
  return !Buffer.from(second, "base64").toString("latin1").startsWith(UNENCRYPTED);
}
