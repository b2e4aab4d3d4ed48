// The approver key: a second key on an operator's laptop, which answers approvals. It is encrypted with a passphrase.
import crypto from "node:crypto";
import * as z from "zod";
import { Failure } from "../lib/errors.ts";
import { writeAtomic } from "../lib/fs/files.ts";
import { type Identity, identityOf, newKeyPem, randomToken } from "../trust/keys.ts";
import type { Home } from "./home.ts";
import { readStored, storedText } from "./stored.ts";

/** Whoever can read the file can try passphrases offline, and the 2,048 rounds of PKCS#8 would hardly slow that. */
const SCRYPT = { N: 2 ** 17, r: 8, p: 1, maxmem: 256 * 1024 * 1024 };

const lockedSchema = z.object({
  salt: z.string(),
  key: z.string().startsWith("-----BEGIN ENCRYPTED PRIVATE KEY-----"),
});

type LockedKey = z.infer<typeof lockedSchema>;

export const approverFile = (home: Home): string => home.certs("approver.json");

export const lockedApproverKey = (home: Home): LockedKey | undefined => readStored(approverFile(home), lockedSchema);

/** Normalised, because keyboards encode accented letters differently. */
const deriveKey = (passphrase: string, salt: string): string =>
  crypto.scryptSync(passphrase.normalize("NFKC"), salt, 32, SCRYPT).toString("base64url");

export function makeApproverKey(home: Home, passphrase: string): Identity {
  const [identity, salt] = [identityOf(newKeyPem()), randomToken()];
  const cipher = { cipher: "aes-256-cbc", passphrase: deriveKey(passphrase, salt) };
  const key = identity.privateKey.export({ type: "pkcs8", format: "pem", ...cipher });
  writeAtomic(approverFile(home), storedText({ salt, key }), { replace: false });
  return identity;
}

export function unlock({ salt, key }: LockedKey, passphrase: string): Identity {
  const encrypted = { key, passphrase: deriveKey(passphrase, salt) };
  try {
    return identityOf(crypto.createPrivateKey(encrypted).export({ type: "pkcs8", format: "pem" }).toString());
  } catch {
    throw new Failure("passphrase_wrong", "That passphrase does not open the approver key.");
  }
}
