// git over ssh with a stored key. In the sandbox, git starts a stand-in for ssh, which asks the broker for a session.
// The broker runs OpenSSH on the device, with one of git's two server programs and nothing else.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import type http from "node:http";
import net from "node:net";
import os from "node:os";
import path from "node:path";
import { unescape as unescaped } from "node:querystring";
import type { HostSecret } from "../../home/config/schema.ts";
import type { Secrets } from "../../home/secrets.ts";
import { attempt, codeOf, Failure } from "../../lib/errors.ts";
import { makeFolder, namesIn, readText } from "../../lib/fs/files.ts";
import { Quota } from "../../lib/quota.ts";
import { clip, oneLine } from "../../lib/text.ts";
import type { Target } from "../../trust/hosts.ts";
import type { Connection } from "../connection.ts";
import { targetOf } from "./entries.ts";
import { hasPassphrase, keyFileText } from "./ssh-key.ts";
import { PUSH, sshUrl, type Use } from "./use.ts";

/** For one pinned key. Each is a process on the device. */
const MAX_SESSIONS = 16;
const MAX_ERROR_LENGTH = 4000;

/** git runs it as `ssh [OPTION…] [-p PORT] [USER@]HOST COMMAND`. */
export const SSH_STAND_IN = `
const args = process.argv.slice(2);
const [, user = "", host] = /^(?:(.*)@)?(.*)$/.exec(args.at(-2));
const port = args.includes("-p") ? args[args.indexOf("-p") + 1] : 22;
const realSsh = () => process.exit(require("child_process").spawnSync("ssh", args, { stdio: "inherit" }).status ?? 255);
const proxy = URL.parse(process.env.https_proxy ?? "") ?? realSsh();
const headers = {
  "proxy-authorization": "Basic " + btoa(proxy.username + ":x"),
  "git-user": encodeURIComponent(user),
  "git-command": encodeURIComponent(args.at(-1)),
  "git-protocol": process.env.GIT_PROTOCOL ?? "",
};
const path = (host.includes(":") ? "[" + host + "]" : host) + ":" + port;
require("http")
  .request({ host: proxy.hostname, port: proxy.port, method: "CONNECT", path, headers, agent: false })
  .on("error", realSsh)
  .on("connect", ({ statusCode }, socket, head) => {
    if (statusCode === 404) realSsh();
    process.exitCode = statusCode === 200 ? 0 : 255;
    socket.on("error", () => process.exit(255)).unshift(head);
    if (statusCode !== 200) return socket.pipe(process.stderr);
    socket.on("close", () => process.stdin.destroy());
    process.stdin.pipe(socket).pipe(process.stdout.on("error", () => process.exit(255)));
  })
  .end();
`;

export interface GitRequest extends Use {
  /** For the server's shell. */
  command: string;
  /** The value of GIT_PROTOCOL. */
  protocol: string;
}

/** The server's shell reads the path, so it may hold nothing that could end its quotes, or make it an option. */
const GIT_COMMAND = /^git-(upload|receive)-pack '((?!-)[\p{L}\p{N} _.,~/@+=:-]+)'$/u;

/** Undefined unless it is a fetch or a push. */
export function gitRequestOf({ host, port }: Target, headers: http.IncomingHttpHeaders): GitRequest | undefined {
  const [user, command] = [unescaped(String(headers["git-user"] ?? "")), unescaped(String(headers["git-command"]))];
  const [, service, path] = GIT_COMMAND.exec(command) ?? [];
  if (!path || path.split("/").includes("..") || !/^[\w.-]*$/.test(user)) return undefined;
  const url = sshUrl(`${user}@${host}:${port}`, path);
  const isRead = service === "upload";
  const protocol = /^version=\d$/.exec(String(headers["git-protocol"]))?.[0] ?? "";
  return url && { url, method: isRead ? "git fetch" : PUSH, isRead, command, protocol };
}

const OPTIONS = [
  ...["BatchMode=yes", "PreferredAuthentications=publickey", "IdentitiesOnly=yes", "IdentityAgent=none"],
  ...["CheckHostIP=no", "UpdateHostKeys=no", "HashKnownHosts=no", "SendEnv=GIT_PROTOCOL", "LogLevel=ERROR"],
  ...["ConnectTimeout=30", "ServerAliveInterval=30"],
];

/** The name under which OpenSSH keeps a host's key. */
function knownAs(entry: HostSecret): string {
  const { host, port } = targetOf(new URL(entry.url));
  const name = host.replace(/[[\]]/g, "");
  return port === 22 ? name : `[${name}]:${port}`;
}

/**
 * Writes the files that pin the host's key into a session's folder, and returns the options that name them. Without
 * `hostKey`, the key is the one that the operator's own ssh knows, or else the first that the host showed.
 */
function pinningOptions(folder: string, entry: HostSecret): string[] {
  const ofOperator = (): string =>
    attempt(() => readText(`${process.env.HOME ?? os.homedir()}/.ssh/known_hosts`)) ?? "";
  fs.writeFileSync(`${folder}/given`, entry.hostKey ? `${knownAs(entry)} ${entry.hostKey}\n` : ofOperator());
  return entry.hostKey
    ? ["StrictHostKeyChecking=yes", "UserKnownHostsFile=given", "GlobalKnownHostsFile=/dev/null"]
    : ["StrictHostKeyChecking=accept-new", "UserKnownHostsFile=../known_hosts given"];
}

function complaintOf({ url, secret }: HostSecret, key: string, stderr: string): string {
  if (/Host key verification failed/.test(stderr)) {
    const next = 'If the key was changed on purpose, the operator can set "hostKey" in that entry of "hostSecrets".';
    return `The host key of ${url} is not the pinned one, so nothing was sent. ${next}`;
  }
  const store = `postern secret set ${secret} < KEY_FILE`;
  const isRefused = /Permission denied \(/.test(stderr);
  if (/^Load key/m.test(stderr) || (isRefused && hasPassphrase(key)))
    return `The secret ${secret} is not a private key without a passphrase. The operator can store one with: ${store}`;
  if (isRefused)
    return `${url} did not accept the stored key ${secret}. The operator can authorise it there, or run: ${store}`;
  return `${url} says: ${clip(oneLine(stderr.trim()), 400) || "nothing, and hung up"}`;
}

/** ssh takes a key only from a file. An encrypted secret's must not reach the disk, and no grant can name /dev/shm. */
const keyInMemory = (session: string): string => `/dev/shm/postern-${path.basename(session)}`;

function removeSession(folder: string): void {
  for (const file of [keyInMemory(folder), folder]) fs.rmSync(file, { recursive: true, force: true });
}

export class GitSsh {
  readonly #quota = new Quota(MAX_SESSIONS);
  #isPrepared = false;

  /** `folder` holds the host keys that were pinned on first use, and a folder for each session. */
  constructor(
    private readonly folder: string,
    private readonly secrets: Secrets,
  ) {}

  /**
   * Runs a session between `client` and the host at `upstream`. It calls `started` before the first byte for the client.
   * A failure before that is thrown, and a later one is returned.
   */
  async run(
    connection: Connection,
    upstream: net.Socket,
    entry: HostSecret,
    request: GitRequest,
    client: net.Socket,
    started: () => void,
  ): Promise<string | undefined> {
    const { signal } = connection;
    const key = this.secrets.get(entry.secret);
    const release = this.#quota.acquire(connection.call.caller.root);
    if (!release) throw new Failure("too_many_sessions", `You have ${MAX_SESSIONS} git sessions open. Let some end.`);
    // ssh cannot be handed a socket, so it gets the judged one through a port that takes a single connection.
    const relay = net.createServer({ noDelay: true }, (socket) => {
      relay.close();
      upstream.once("close", () => socket.destroySoon());
      socket.on("error", () => upstream.destroy());
      socket.pipe(upstream).pipe(socket);
    });
    let folder: string | undefined;
    try {
      await once(relay.listen(0, "127.0.0.1"), "listening", { signal });
      folder = this.#sessionFolder();
      const keyFile = this.secrets.vault.protection ? keyInMemory(folder) : "key";
      fs.writeFileSync(path.resolve(folder, keyFile), keyFileText(key), { mode: 0o600, flag: "wx" });
      const options = [...OPTIONS, `HostKeyAlias=${knownAs(entry)}`, ...pinningOptions(folder, entry)];
      const args = [
        ...["-F", "/dev/null", "-T", "-i", keyFile, "-l", new URL(entry.url).username],
        ...["-p", String((relay.address() as net.AddressInfo).port), ...options.map((option) => `-o${option}`)],
      ];
      const env = { PATH: process.env.PATH, GIT_PROTOCOL: request.protocol };
      const ssh = spawn("ssh", [...args, "127.0.0.1", request.command], { cwd: folder, env, signal });
      let [stderr, hasStarted] = ["", false];
      ssh.on("error", () => {});
      ssh.stderr.on("data", (chunk) => (stderr = `${stderr}${chunk}`.slice(-MAX_ERROR_LENGTH)));
      ssh.stdout.once("data", () => {
        hasStarted = true;
        started();
      });
      ssh.stdout.pipe(client, { end: false });
      client.pipe(ssh.stdin.on("error", () => {}));
      const [code] = await once(ssh, "close");
      if (!hasStarted) throw new Failure("ssh_failed", complaintOf(entry, key, stderr));
      return code === 0 ? undefined : complaintOf(entry, key, stderr);
    } catch (error) {
      if (codeOf(error) !== "ENOENT") throw error;
      throw new Failure("ssh_missing", "The device has no ssh. The operator can install the package openssh-client.");
    } finally {
      relay.close();
      release();
      if (folder) removeSession(folder);
    }
  }

  #sessionFolder(): string {
    makeFolder(this.folder);
    // A crash leaves the folders of its sessions behind.
    const left = this.#isPrepared ? [] : namesIn(this.folder).filter((name) => name.startsWith("session-"));
    for (const name of left) removeSession(`${this.folder}/${name}`);
    this.#isPrepared = true;
    fs.appendFileSync(`${this.folder}/known_hosts`, "", { mode: 0o600 });
    return fs.mkdtempSync(`${this.folder}/session-`);
  }
}
