// Stored credentials that commands use and never see: which a command has, and when a request may carry one.
import type http from "node:http";
import type net from "node:net";
import tls from "node:tls";
import type { HostSecret } from "../../home/config/schema.ts";
import type { Secrets } from "../../home/secrets.ts";
import { attempt } from "../../lib/errors.ts";
import { readText } from "../../lib/fs/files.ts";
import { quoted } from "../../lib/text.ts";
import { type CallContext, Denied } from "../../trust/effects.ts";
import { reach, type Target } from "../../trust/hosts.ts";
import type { Connect, Connection } from "../connection.ts";
import type { Authority } from "./authority.ts";
import { entryFor, isAt, namesOf, targetOf } from "./entries.ts";
import { GitSsh, SSH_STAND_IN } from "./git-ssh.ts";
import { HttpSecret } from "./http.ts";
import { effectOf, PUSH, type Use } from "./use.ts";

/** Where Debian, Fedora, openSUSE and Alpine keep the authorities that the machine trusts. */
const SYSTEM_BUNDLES = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/ssl/cert.pem",
];
/** Each names the one file of authorities that some programs trust: OpenSSL and Go, curl, git, Python's, cargo. */
const BUNDLE_VARIABLES = [
  ...["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"],
  ...["REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO"],
];

/** The command behind a request. */
export interface Command {
  call: CallContext;
  /** Puts a denial into the command's result, since few programs show a proxy's answer. */
  refused(text: string): void;
  /** Whether it still runs, and one of its own processes holds the other end of this connection. */
  holds(socket: net.Socket): Promise<boolean>;
}

/** Seeks approval for an effect that a call's verdict did not cover. Gives the call that covers it, or throws a Denied. */
export type Approve = (effect: Connect) => Promise<CallContext>;

/** What a command needs in order to use credentials. None of it is secret. */
export interface Provision {
  env: Record<string, string>;
  /** By name. */
  files: Record<string, string>;
}

const textOf = (file: string | undefined): string => (file && attempt(() => readText(file))) || "";

export class Credentials {
  readonly ssh: GitSsh;
  /** The calls whose commands may use credentials. Those of connectors and packs are not among them. */
  readonly #approvers = new WeakMap<CallContext, Approve>();
  /** By host. Only the hosts of the config's entries get one. */
  readonly #certificates = new Map<string, Promise<tls.SecureContext>>();
  #authority: Promise<Authority> | undefined;
  #systemBundle: string | undefined;
  #trusted: tls.SecureContext | undefined;

  constructor(
    private readonly hostSecrets: () => readonly HostSecret[],
    private readonly secrets: Secrets,
    sshFolder: string,
  ) {
    this.ssh = new GitSsh(sshFolder, secrets);
  }

  /** Lets a call's command use credentials. Its sandbox must show the files in `folder`. */
  async provide(call: CallContext, folder: string, approve: Approve): Promise<Provision> {
    this.#approvers.set(call, approve);
    const protocols = this.#entriesOf(call).map(({ url }) => new URL(url).protocol);
    const { env, files }: Provision = { env: {}, files: {} };
    // The audit that follows an install is a POST, so each install would wait for approval.
    if (protocols.some((protocol) => protocol !== "ssh:")) env.NPM_CONFIG_AUDIT = "false";
    if (protocols.includes("https:")) {
      const { certificate } = await this.#loadAuthority();
      files["authority.pem"] = certificate;
      files["authorities.pem"] = `${certificate}${this.#system}`;
      files.wgetrc = `ca_certificate = ${folder}/authorities.pem\n`;
      for (const name of BUNDLE_VARIABLES) env[name] = `${folder}/authorities.pem`;
      Object.assign(env, { NODE_EXTRA_CA_CERTS: `${folder}/authority.pem`, SYSTEM_WGETRC: `${folder}/wgetrc` });
    }
    if (protocols.includes("ssh:")) {
      files["ssh.cjs"] = SSH_STAND_IN;
      Object.assign(env, { GIT_SSH_COMMAND: `${quoted(process.execPath)} ${folder}/ssh.cjs`, GIT_SSH_VARIANT: "ssh" });
    }
    return { env, files };
  }

  /** The name of the secret that a command would use at a URL. */
  secretFor(url: URL): string | undefined {
    const entry = entryFor(this.hostSecrets(), url);
    return entry?.commands ? entry.secret : undefined;
  }

  /** A narrower entry that is not for commands keeps a wider one from its path. */
  entryFor(call: CallContext, url: URL): HostSecret | undefined {
    const entry = entryFor(this.hostSecrets(), url);
    return entry && this.#entriesOf(call).includes(entry) ? entry : undefined;
  }

  /** `http:` or `https:`, if the call has a credential for a web server at that host and port, and may reach it now. */
  protocolAt(call: CallContext, target: Target): string | undefined {
    const urls = this.#entriesOf(call).map(({ url }) => new URL(url));
    const protocol = urls.find((url) => url.protocol !== "ssh:" && isAt(url, target))?.protocol;
    return protocol && !call.peek({ kind: "connect", via: "command", ...target }).denial ? protocol : undefined;
  }

  /** Answers a program's TLS handshake in the name of `target`. */
  async secure(socket: net.Socket, { host }: Target): Promise<tls.TLSSocket> {
    const issued =
      this.#certificates.get(host) ??
      this.#loadAuthority().then(async ({ issue }) => tls.createSecureContext(await issue(namesOf(host))));
    this.#certificates.set(host, issued);
    return new tls.TLSSocket(socket, { isServer: true, secureContext: await issued, ALPNProtocols: ["http/1.1"] });
  }

  /** The authorities for the real host: those that the command would have trusted, and the service's extra ones. */
  get trusted(): tls.SecureContext {
    this.#trusted ??= tls.createSecureContext({ ca: [this.#system, textOf(process.env.NODE_EXTRA_CA_CERTS)] });
    return this.#trusted;
  }

  httpSecret(entry: HostSecret, headers: http.IncomingHttpHeaders): HttpSecret {
    return new HttpSecret(entry, this.secrets.get(entry.secret), headers);
  }

  /**
   * Makes a connection one that uses a credential, or throws a Denied. What is not a read is R2. If that needs approval,
   * the approval must have shown this destination, and `socket` must come from the approved command's own processes.
   */
  async authorize(
    connection: Connection,
    entry: HostSecret,
    use: Use,
    command: Command,
    socket: net.Socket,
  ): Promise<void> {
    const { call } = command;
    // The host stays the one that was dialled, which may be an address of `localhost`.
    const effect = { ...effectOf(use, entry.secret), host: connection.effect.host };
    // No approval covers this form of it, so it passes only where none is needed.
    const unapproved = { ...effect, method: `${effect.method} (not by an approved command)` };
    const { denial } = call.peek(unapproved);
    if (!denial || call.peek(connection.effect).denial) {
      connection.effect = effect;
      return;
    }
    if (!(await command.holds(socket))) {
      await call.judge(unapproved);
      const reason = `${effect.method} to ${effect.url} would use the stored secret ${entry.secret}, which needs approval.`;
      const next =
        "A process in the background, or another command's, cannot have one. Run it as a command of its own.";
      throw new Denied({ ...denial, reason, next });
    }
    // Servers redirect a repository's name to the one that ends in `.git`.
    const spellings = use.method === PUSH ? [effect, { ...effect, url: effect.url?.replace(/\.git$/, "") }] : [effect];
    const shown = spellings.find((each) => !call.peek(each).denial);
    if (!shown) connection.call = await (this.#approvers.get(call) as Approve)(effect);
    connection.effect = shown ?? effect;
  }

  /** `*` in a grant unlocks none. */
  #entriesOf(call: CallContext): HostSecret[] {
    if (!this.#approvers.has(call)) return [];
    const isGranted = ({ url }: HostSecret): boolean =>
      call.callerState().scope.hosts.every((list) => reach(list, targetOf(new URL(url))) === "name");
    return this.hostSecrets().filter((entry) => entry.commands && isGranted(entry));
  }

  #loadAuthority(): Promise<Authority> {
    this.#authority ??= import("./authority.ts").then(({ createAuthority }) => createAuthority());
    return this.#authority;
  }

  get #system(): string {
    this.#systemBundle ??= SYSTEM_BUNDLES.map(textOf).find(Boolean) ?? tls.rootCertificates.join("\n");
    return this.#systemBundle;
  }
}
