// Every connector of a device. Start-up reads only their pins: nothing connects until it is used.

import { readStored, storedNames, writeStored } from "../home/stored.ts";
import { Failure, messageOf, usage } from "../lib/errors.ts";
import { removeFile } from "../lib/fs/files.ts";
import { log } from "../lib/log.ts";
import { didYouMean } from "../lib/text.ts";
import { Connector, type ConnectorDeps } from "./connector.ts";
import { sourceOf, trialRootOf } from "./context.ts";
import { Login } from "./login/login.ts";
import { fileOf, type Saved, savedSchema, stateOf } from "./pins.ts";
import { settingsSchema } from "./settings.ts";
import { toolOf } from "./tools.ts";

export const MAX_CONNECTORS = 32;

export type Discovered = Saved & { needsLogin?: boolean };

export class Connectors {
  /** Why each file that could not be read was left out, by the connector's name. */
  readonly damaged = new Map<string, string>();
  readonly #all = new Map<string, Connector>();
  readonly #trials = new Map<string, Connector>();

  constructor(private readonly deps: ConnectorDeps) {
    for (const name of storedNames(deps.home.config("connectors"))) {
      try {
        const saved = readStored(fileOf(deps.home, name), savedSchema);
        if (saved) this.#add(name, saved);
      } catch (error) {
        this.damaged.set(name, messageOf(error));
        log("warn", `The connector ${name} is off. ${messageOf(error)}`);
      }
    }
  }

  all(): Connector[] {
    return [...this.#all.values()];
  }

  named(name: string): Connector {
    const connector = this.#all.get(name);
    if (connector) return connector;
    const next = didYouMean(name, [...this.#all.keys()], "Add one with: postern connector add NAME -- COMMAND");
    throw usage(this.damaged.get(name) ?? `No connector is named "${name}". ${next}`);
  }

  /**
   * A trial run: starts a server only to list what it offers. Nothing is stored, and no caller can reach it. A server
   * that lists nothing before a sign-in passes, with `needsLogin`.
   */
  async discover(name: string, saved: Saved, signal: AbortSignal): Promise<Discovered> {
    if (this.#trials.has(name)) throw new Failure("connector_busy", `${name} is being tried already. Wait for that.`);
    const trial = new Connector(this.deps, name, saved);
    this.#trials.set(name, trial);
    try {
      await trial.check(signal);
      return trial.saved;
    } catch (error) {
      const { login } = trial;
      if (login.unauthorized && (await (await import("./login/oauth.ts")).offersLogin(login)))
        return { ...saved, needsLogin: true };
      const printed = trial.health.output.map((line) => `\n  │ ${line}`).join("");
      throw new Failure(
        "connector_failed",
        `${name} did not start, and nothing was saved. ${messageOf(error)}${printed}`,
      );
    } finally {
      await trial.stop();
      await this.deps.sandbox.reset(trialRootOf(name));
      this.#trials.delete(name);
    }
  }

  /** Adds a connector, or replaces one and ends its process. */
  async put(name: string, { needsLogin, ...saved }: Discovered): Promise<Connector> {
    writeStored(fileOf(this.deps.home, name), saved);
    const before = this.#all.get(name);
    const connector = this.#add(name, saved);
    await before?.stop(true);
    if (before?.login.server !== connector.login.server) await (before ?? connector).login.signOut();
    if (needsLogin) connector.login.markNeeded();
    return connector;
  }

  /** Updates the pins. A definition that this switches off is off even if the file cannot be written. */
  save(connector: Connector, saved: Saved): void {
    const { name } = connector;
    if (this.#all.get(name) !== connector) return;
    const before = new Map(connector.saved.pins.map((pin) => [pin.name, stateOf(pin)]));
    const disabled = saved.pins.filter((pin) => stateOf(pin) !== "approved" && stateOf(pin) !== before.get(pin.name));
    connector.saved = saved;
    this.#register(connector);
    // The first list after a sign-in is no change.
    if (disabled.length > 0 && before.size > 0) {
      const off = disabled.map((pin) => `${pin.name} (${stateOf(pin)})`).join(", ");
      log("warn", `The connector ${name} has changed, and these are off: ${off}. See: postern connector show ${name}`);
      this.deps.gate.journal.note({ kind: "service", event: "connector changed", detail: { name, off } });
    }
    writeStored(fileOf(this.deps.home, name), saved);
  }

  /** Also deletes the home that it had in its sandbox. */
  async remove(name: string): Promise<void> {
    const connector = this.damaged.delete(name) ? undefined : this.named(name);
    removeFile(fileOf(this.deps.home, name));
    this.#all.delete(name);
    this.deps.gate.registry.set(sourceOf(name), []);
    await connector?.stop(true);
    await (connector?.login ?? new Login(this.deps, name, settingsSchema.parse({}))).signOut();
    await this.deps.sandbox.reset(sourceOf(name));
  }

  async review(): Promise<void> {
    await Promise.all(this.all().map((connector) => connector.review()));
  }

  async stop(): Promise<void> {
    await Promise.all([...this.all(), ...this.#trials.values()].map((connector) => connector.stop(true)));
  }

  #add(name: string, saved: Saved): Connector {
    const connector: Connector = new Connector(this.deps, name, saved, (found) => this.save(connector, found));
    this.#register(connector);
    return connector;
  }

  #register(connector: Connector): void {
    this.#all.set(connector.name, connector);
    const tools = connector.saved.pins.map((pin) => toolOf(this.deps, connector, pin));
    this.deps.gate.registry.set(sourceOf(connector.name), tools);
  }
}
