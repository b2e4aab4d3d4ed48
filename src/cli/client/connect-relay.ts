// The part of `connect` that makes a device's model relay an editor's provider, and that undoes this.
import { hash, randomInt } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { SettingsFile, type Syntax } from "../../client/editors/config-file.ts";
import { EDITORS, type Editor, type Provider } from "../../client/editors/editors.ts";
import { type Endpoint, type RelayRecord, readRecord, recordFile } from "../../client/relay/record.ts";
import { writeStored } from "../../home/stored.ts";
import { attempt, messageOf, usage } from "../../lib/errors.ts";
import { readText, removeFile, writeAtomic } from "../../lib/fs/files.ts";
import { oneLine } from "../../lib/text.ts";
import { namesMany } from "../../peers/targets.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { randomToken } from "../../trust/keys.ts";
import { home, print, warn } from "../common.ts";
import { relayArguments } from "./relay.ts";

/** Below the ports that systems hand out by themselves, one of which might be in use when the relay starts. */
const PORTS = [20_000, 32_000] as const;

type Route = Pick<RelayRecord, "home" | "peer" | "flags">;

export function providerOf({ provider, title }: Editor): Provider {
  if (provider) return provider;
  const able = Object.keys(EDITORS).filter((id) => EDITORS[id]?.provider);
  throw usage(
    `--relay sets up ${able.join(" and ")}, and not ${title}. Give that a token: postern token create --help`,
  );
}

/** The authority's own key is dropped, so trusting it means trusting this one certificate. */
async function newCertificate(): Promise<Endpoint["tls"]> {
  const { certificate, issue } = await (await import("../../egress/credentials/authority.ts")).createAuthority();
  return { ca: certificate, ...(await issue(["127.0.0.1"])) };
}

export class EditorRelay {
  readonly #name: string;
  readonly #settingsFile: string;
  readonly #recordFile: string;
  readonly #certificatesFile: string;
  readonly #record: RelayRecord | undefined;

  /** `entry` is the name of the editor's MCP entry, in `file`. The relay comes and goes with it. */
  constructor(
    id: string,
    private readonly provider: Provider,
    file: string,
    private readonly syntax: Syntax,
    private readonly entry: string,
  ) {
    this.#settingsFile = provider.file?.() ?? file;
    this.#name = `${id}-${hash("sha256", file).slice(0, 6)}`;
    this.#recordFile = recordFile(home(), this.#name);
    this.#certificatesFile = this.#recordFile.replace(/json$/, "pem");
    this.#record = readRecord(this.#recordFile);
  }

  #open(): SettingsFile {
    return new SettingsFile(this.#settingsFile, this.syntax);
  }

  #settings(port: number, model: string): ReturnType<Provider["settings"]> {
    const command = [process.execPath, ...relayArguments(this.#name)];
    const { certificates } = this.provider;
    const url = `${certificates ? "https" : "http"}://127.0.0.1:${port}`;
    const settings = this.provider.settings({ url, model, command });
    return certificates ? [...settings, [certificates, this.#certificatesFile]] : settings;
  }

  /** The model that was asked for, else the editor's present one if it is granted, else the first that is. */
  async chooseModel(route: Route, asked: string | undefined): Promise<string> {
    const present = this.#open().get(["model"]);
    const { remoteOf } = await import("../../client/relay/server.ts");
    const remote = remoteOf(route);
    let granted: string[];
    try {
      const response = await remote.fetch(remote.url("/v1/models"), {
        signal: AbortSignal.timeout(3 * LIMITS.connectMs),
      });
      granted = ((await response.json()) as { data: { id: string }[] }).data.map(({ id }) => id);
    } catch (error) {
      if (asked === undefined)
        throw usage(`${messageOf(error)}\nTo connect without asking for its models, add: --model NAME`);
      warn(`Warning: the model ${asked} was not checked. ${messageOf(error)}`);
      return asked;
    }
    const model = asked ?? granted.find((name) => name === present) ?? granted[0];
    if (model !== undefined && granted.includes(model)) return model;
    throw usage(
      granted.length > 0
        ? `${asked} is not among the editor's models (${oneLine(granted.join(", "))}). Give one of those to --model.`
        : 'The editor would hold no model. The device needs one under "models" in its config, and the grant, with any ' +
            "flags given here, needs: --tools model_query --models NAME",
    );
  }

  print(model: string): void {
    const settings = this.#settings(this.#record?.port ?? PORTS[0], model);
    process.stdout.write(settings.reduce((text, [path, value]) => this.syntax.set(text, path, value), ""));
    warn(`--relay would write that to ${this.#settingsFile}. It works only once connect has made the relay.`);
  }

  /** The present port and token, so that an editor that is running goes on, unless another program has the port. */
  async #endpoint(): Promise<Endpoint> {
    const { listenerAt } = await import("../../client/relay/server.ts");
    const tls = this.provider.certificates && (this.#record?.tls ?? (await newCertificate()));
    const fresh = (): Endpoint => ({ port: randomInt(...PORTS), token: randomToken(32), tls });
    const first: Endpoint = { ...(this.#record ?? fresh()), tls };
    for (let [endpoint, tries] = [first, 0]; tries < 5; [endpoint, tries] = [fresh(), tries + 1])
      if ((await listenerAt(endpoint)) !== "other") return endpoint;
    throw usage("No free port was found on 127.0.0.1. Check that the loopback interface is up.");
  }

  async set(route: Route, model: string): Promise<void> {
    const { port, token, tls } = await this.#endpoint();
    const config = this.#open();
    const settings = this.#settings(port, model).map(([path, value]) => {
      const [present, earlier] = [
        config.get(path),
        this.#record?.settings.find((one) => isDeepStrictEqual(one.path, path)),
      ];
      return { path, value, was: earlier && isSame(present, earlier.value) ? earlier.was : present };
    });
    // The record comes first, since it holds what the settings replace.
    writeStored(this.#recordFile, { port, token, tls, ...route, entry: this.entry, settings });
    const { certificates } = this.provider;
    if (tls && certificates) {
      // The editor takes one file, so the certificates that it trusted before go in too.
      const file = settings.find(({ path }) => path === certificates)?.was ?? process.env[certificates[1]];
      const earlier = (typeof file === "string" && attempt(() => readText(file))) || "";
      writeAtomic(this.#certificatesFile, earlier.includes(tls.ca) ? earlier : `${earlier}\n${tls.ca}`);
    }
    config.change(settings.map(({ path, value }) => [path, value]));
    print(
      `Set the model to ${model}, through the relay, in ${this.#settingsFile}. The model's server must serve ${this.provider.route}.`,
      "The provider's key stays on the device. --model picks another model, and --remove puts your settings back.",
    );
    if (!tls) warn("Warning: while the relay is not running, another user of this machine could pose as it.");
    for (const name of this.provider.overriddenBy ?? [])
      if (process.env[name] || config.get(["env", name]))
        warn(`Warning: unset ${name}, or the editor will use that instead.`);
  }

  /** A relay never holds more than its entry, so it follows an entry that is connected again without --relay. */
  follow(route: Route): void {
    if (this.#record?.entry !== this.entry) return;
    if (namesMany(route.peer)) return void this.remove();
    writeStored(this.#recordFile, { ...this.#record, ...route });
    print("The editor still gets its model through the relay, under the same flags. --remove ends that.");
  }

  /** Puts back each setting that the user has not changed since. Returns whether there was a relay. */
  remove(): boolean {
    if (this.#record?.entry !== this.entry) return false;
    const config = this.#open();
    const own = this.#record.settings.filter(({ path, value }) => isSame(config.get(path), value));
    config.change(own.reverse().map(({ path, was }) => [path, was]));
    for (const file of [this.#recordFile, this.#certificatesFile]) removeFile(file);
    print(`Removed the relay from ${this.#settingsFile}.`);
    return true;
  }
}

/** Parsed tables have no prototype. */
const isSame = (a: unknown, b: unknown): boolean => isDeepStrictEqual(structuredClone(a), structuredClone(b));
