// The keeper: the part of the machine that holds the key to the stored secrets, outside the home.
import { execFile, spawnSync } from "node:child_process";
import path from "node:path";
import * as z from "zod";
import { codeOf, Failure, messageOf } from "../lib/errors.ts";
import { readText } from "../lib/fs/files.ts";
import { isRoot } from "../lib/fs/owner.ts";
import { clip, oneLine } from "../lib/text.ts";
import { sha256 } from "../trust/keys.ts";
import type { Home } from "./home.ts";
import { readStored } from "./stored.ts";

/** A locked keychain may wait for its password for ever, and a TPM takes seconds. */
const KEEPER_TIMEOUT_MS = 20_000;

export const KEEPERS = ["systemd-creds", "keychain"] as const;
export type Keeper = (typeof KEEPERS)[number];

const id = z.string().regex(/^[\w-]{43}$/);

/** Root copies `credential` into a unit, so it is held to Base64. */
export const protectionSchema = z.discriminatedUnion("keeper", [
  z.object({ keeper: z.literal("keychain"), id }),
  z.object({ keeper: z.literal("systemd-creds"), id, user: z.boolean(), credential: z.base64() }),
]);

/** Where the key is, and `id`, which is its SHA-256. Nothing in it is secret. */
export type Protection = z.infer<typeof protectionSchema>;

export const protectionFile = (home: Home): string => home.certs("protection.json");

export const readProtection = (home: Home): Protection | undefined =>
  readStored(protectionFile(home), protectionSchema);

export const keeperName = (keeper: Keeper): string => (keeper === "keychain" ? "the keychain" : keeper);

/** systemd checks the name as it decrypts, so that root never opens one user's credential for another. */
export const credentialName = (uid = process.getuid?.()): string => `postern-secrets-${uid}`;

/** A key goes to a program on stdin, never in its arguments. */
type Run = { program: string; args: string[]; input?: string };

function systemdCreds(user: boolean, uid: number | undefined, input: string, ...verb: string[]): Run {
  const args = [...(user ? ["--user"] : []), `--name=${credentialName(uid)}`, ...verb, "-", "-"];
  return { program: "systemd-creds", args, input };
}

function keychainStore(account: string, key: string): Run {
  const args = ["store", "--label=postern: the key to stored secrets", "service", "postern", "account", account];
  return process.platform === "darwin"
    ? { program: "security", args: ["-i"], input: `add-generic-password -U -s postern -a ${account} -w ${key}\n` }
    : { program: "secret-tool", args, input: key };
}

function lookup(protection: Protection, uid?: number): Run {
  if (protection.keeper === "systemd-creds")
    return systemdCreds(protection.user, uid, protection.credential, "decrypt");
  const account = `key-${protection.id}`;
  return process.platform === "darwin"
    ? { program: "security", args: ["find-generic-password", "-s", "postern", "-a", account, "-w"] }
    : { program: "secret-tool", args: ["lookup", "service", "postern", "account", account] };
}

function failure(program: string, error: unknown, stderr: string): Failure {
  const said = clip(oneLine(stderr.trim().split("\n").at(-1) ?? ""), 200).replace(/\.$/, "");
  const why = codeOf(error) === "ENOENT" ? "it is not installed" : said || "it is locked, or has no such key";
  return new Failure("keeper_failed", why.startsWith(program) ? why : `${program}: ${why}`);
}

const LIMITS = { encoding: "utf8", timeout: KEEPER_TIMEOUT_MS, killSignal: "SIGKILL" } as const;

const run = ({ program, args, input }: Run): Promise<string> =>
  new Promise((resolve, reject) => {
    const child = execFile(program, args, LIMITS, (error, stdout, stderr) =>
      error ? reject(failure(program, error, stderr)) : resolve(stdout),
    );
    child.stdin?.on("error", () => {}).end(input);
  });

/** systemd decrypts the key for a system unit whose user cannot, and hands it over in memory. */
function handedOver(protection: Protection): string | undefined {
  const folder = process.env.CREDENTIALS_DIRECTORY;
  const key = folder && readText(path.join(folder, credentialName()));
  if (key && sha256(key) === protection.id) return key;
  if (protection.keeper !== "systemd-creds" || protection.user || isRoot()) return undefined;
  throw new Failure("keeper_failed", "systemd hands it only to the service's system unit, which must be running");
}

function checked({ id }: Protection, output: string): string {
  if (sha256(output.trim()) === id) return output.trim();
  throw new Failure("keeper_failed", "it holds another key");
}

/** Fails with `keeper_failed`. `uid` is the home's owner, if that is not this process's user. */
export const fetchKey = async (protection: Protection, uid?: number): Promise<string> =>
  handedOver(protection) ?? checked(protection, await run(lookup(protection, uid)));

/** As `fetchKey`, for the start, when nothing may run before the secrets can be redacted. */
export function fetchKeySync(protection: Protection): string {
  const handed = handedOver(protection);
  if (handed) return handed;
  const { program, args, input } = lookup(protection);
  const { status, error, stdout, stderr } = spawnSync(program, args, { ...LIMITS, input });
  if (status !== 0) throw failure(program, error, stderr ?? "");
  return checked(protection, stdout);
}

async function give(keeper: Keeper, key: string, uid?: number): Promise<Protection> {
  const [id, user] = [sha256(key), !isRoot()];
  if (keeper === "keychain") return run(keychainStore(`key-${id}`, key)).then(() => ({ keeper, id }));
  // Bound to a TPM's registers, the key would be lost at the next update of the firmware.
  const credential = await run(systemdCreds(user, uid, key, ...(user ? [] : ["--tpm2-pcrs="]), "encrypt"));
  return { keeper, id, user, credential: credential.replace(/\s/g, "") };
}

/** Gives the key to the first of these keepers that takes it and also gives it back. Else fails with what each said. */
export async function storeKey(keepers: readonly Keeper[], key: string, uid?: number): Promise<Protection> {
  const faults: string[] = [];
  for (const keeper of keepers) {
    try {
      const protection = await give(keeper, key, uid);
      checked(protection, await run(lookup(protection, uid)));
      return protection;
    } catch (error) {
      faults.push(messageOf(error));
    }
  }
  throw new Failure("keeper_failed", faults.join("; "));
}
