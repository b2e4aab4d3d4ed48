// The live sources of the config. One is connected while the service runs and some grant names it.
import fs from "node:fs";
import type { ConfigFile } from "../home/config/config.ts";
import type { StreamConfig } from "../home/config/streams.ts";
import type { Secrets } from "../home/secrets.ts";
import { Failure } from "../lib/errors.ts";
import { typedPath } from "../lib/fs/user-path.ts";
import { within } from "../lib/paths.ts";
import { listed } from "../trust/grant.ts";
import { join, type Label, PUBLIC } from "../trust/labels/labels.ts";
import { fileSource } from "./file.ts";
import { serialSource } from "./serial.ts";
import { realSourcePath, type Source } from "./source.ts";
import { Stream } from "./stream.ts";

const DEFAULT_BAUD = 115_200;

interface StreamsDeps {
  /** postern's own home folder. */
  home: string;
  config: ConfigFile;
  secrets: Secrets;
  now(): number;
  /** The `--streams` of all grants, and the folders that any caller can write. */
  granted(): string[];
  writable(): string[];
  labelOf(real: string): Label;
  /** Whether someone works in this terminal. */
  isInUse(device: string): boolean;
}

interface Running {
  stream: Stream;
  /** Its entry in the config, as JSON. */
  settings: string;
  /** For a log: the file that it last read, and the label of all the files that it has read. */
  read: { real?: string; label: Label };
}

export class Streams {
  readonly #running = new Map<string, Running>();
  #serving = false;

  constructor(private readonly deps: StreamsDeps) {}

  names(): string[] {
    return Object.keys(this.deps.config.current.streams);
  }

  settingsOf(name: string): StreamConfig | undefined {
    return this.names().includes(name) ? this.deps.config.current.streams[name] : undefined;
  }

  /** A log has its file's label too. */
  labelOf(name: string): Label {
    const { level = "internal", compartments = [], file } = this.settingsOf(name) ?? {};
    const read = this.#running.get(name)?.read;
    const ofFile = file ? this.deps.labelOf(read?.real ?? typedPath(file)) : PUBLIC;
    return [ofFile, read?.label ?? PUBLIC].reduce(join, { level, compartments });
  }

  running(name: string): Stream | undefined {
    return this.#running.get(name)?.stream;
  }

  /** The stream as the config has it now. */
  get(name: string): Stream {
    this.review();
    const stream = this.running(name);
    if (stream) return stream;
    throw new Failure("stream_down", `The stream ${name} is not running. The operator can see why: postern doctor`);
  }

  states(): { name: string; state: "connected" | "down" | "idle"; fault?: string }[] {
    return this.names().map((name) => {
      const stream = this.running(name);
      return { name, state: !stream ? "idle" : stream.fault ? "down" : "connected", fault: stream?.fault };
    });
  }

  serve(serving: boolean): void {
    this.#serving = serving;
    this.review();
  }

  /** Applies the config and the grants. A changed entry starts with an empty buffer, so no data gets a lower label. */
  review(): void {
    const { granted, now, secrets } = this.deps;
    const patterns = this.#serving && this.names().length > 0 ? granted() : [];
    const wanted = this.names().filter((name) => listed(patterns, name));
    for (const [name, { stream, settings }] of this.#running) {
      if (wanted.includes(name) && settings === JSON.stringify(this.settingsOf(name))) continue;
      stream.stop();
      this.#running.delete(name);
    }
    for (const name of wanted.filter((each) => !this.#running.has(each))) {
      const [settings, read] = [this.settingsOf(name) as StreamConfig, { label: PUBLIC }];
      const stream = new Stream(name, this.#sourceOf(settings, read), { now, redact: (text) => secrets.redact(text) });
      this.#running.set(name, { stream, settings: JSON.stringify(settings), read });
    }
  }

  #sourceOf(settings: StreamConfig, read: Running["read"]): Source {
    const { mqtt, topics = [], user, secret, ca, serial, baud = DEFAULT_BAUD, file } = settings;
    const { home, secrets, writable, labelOf, isInUse } = this.deps;
    if (mqtt) {
      return async (sink, signal) => {
        const login = { username: user, password: secret && secrets.get(secret) };
        const broker = { url: new URL(mqtt), topics, ...login, ca: ca ? fs.readFileSync(typedPath(ca)) : undefined };
        return (await import("./mqtt.ts")).followBroker(broker, sink, signal);
      };
    }
    const locate = (): string => {
      const real = realSourcePath(typedPath(serial ?? file ?? ""), writable());
      if (within(home, real)) throw new Error(`${real} is in postern's own home`);
      if (serial && isInUse(real)) throw new Error(`${real} is a terminal that someone works in`);
      return real;
    };
    if (serial) return serialSource(locate, baud);
    return fileSource(locate, (real) => Object.assign(read, { real, label: join(read.label, labelOf(real)) }));
  }
}
