// A server's refusal travels inside TLS or ssh, where the service does not see it. So this reads it from the output.
import type { Command } from "./command.ts";

const NEEDS_TOKEN =
  /could not read (Username|Password)|Authentication failed for|code E401|(returned error:|HTTP error) 401\b|User for \S+: /;
const NEEDS_KEY = /Permission denied \(publickey|Host key verification failed/;
const DISTRUSTS =
  /SSL certificate problem|certificate verif\w+ failed|unable to (verify the first|get local issuer) cert|PKIX path|unknown authority|UnknownIssuer/i;

/** `said` is a command's line with some of its output. */
export function credentialHints({ refusals, call }: Command, said: string, code: number | undefined): string[] {
  if (refusals.size > 0 || call.callerState().scope.hosts.some((list) => list.length === 0)) return [];
  const remedy = (entry: string): string =>
    `The operator can store one with "postern secret set NAME", and add to "hostSecrets" in the config: ${entry}`;
  if (NEEDS_TOKEN.test(said)) {
    const entry = '{ "url": "https://HOST", "secret": "NAME", "user": "USER", "commands": true }';
    return [`The server wants a credential, and none is stored for that URL. ${remedy(entry)}`];
  }
  if (NEEDS_KEY.test(said)) {
    const entry = '{ "url": "ssh://git@HOST", "secret": "NAME", "commands": true }';
    return [`Commands have no ssh key, and only git's fetch and push can use a stored one. ${remedy(entry)}`];
  }
  if (code === 0 || !DISTRUSTS.test(said)) return [];
  return [
    "If that host has a stored credential, postern answers for it with a certificate of its own. The program must " +
      "then trust the authorities in $SSL_CERT_FILE, in place of its own --cacert or trust store.",
  ];
}
