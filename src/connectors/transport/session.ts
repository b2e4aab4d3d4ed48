// One run of a connector, on the official client. This file and the SDK's client load on first use.
import {
  Client,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type Transport,
} from "@modelcontextprotocol/client";
import { milliseconds } from "../../lib/duration.ts";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import { VERSION } from "../../protocol/version.ts";
import type { Command } from "../../sandbox/command.ts";
import { ConnectorContext } from "../context.ts";
import { type ConnectorDeps, valuesOf } from "../deps.ts";
import type { Saved } from "../pins.ts";
import type { Settings } from "../settings.ts";
import { httpTransport } from "./http.ts";
import type { Output } from "./output.ts";
import { PipeTransport } from "./stdio.ts";

export { lookAt } from "../discovery.ts";

/** A first start may have to download the server. */
const START_MS = 120_000;
/** Some old servers ignore a request that they do not know, and the probe for the current protocol is one. */
const PROBE_MS = 5000;

const NOT_REACHED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"];

export interface Plan {
  name: string;
  settings: Settings;
  era: Saved["era"];
  trial: boolean;
  output: Output;
  signal: AbortSignal;
}

export class Session {
  readonly acting: ConnectorContext;
  readonly client: Client;
  /** The variables or headers that it started with. */
  readonly values: Record<string, string>;
  command: Command | undefined;
  /** Why it ended by itself, in words that follow its name. */
  ending: string | undefined;
  /** It has said that one of its lists has changed. */
  onListChanged: () => void = () => {};
  onEnd: () => void = () => {};
  #closing: Promise<void> | undefined;

  private constructor(
    private readonly deps: ConnectorDeps,
    private readonly plan: Plan,
    mode: "auto" | "legacy",
  ) {
    this.values = valuesOf(plan.settings, deps.secrets);
    this.acting = new ConnectorContext(deps.gate, plan.name, plan.settings, plan.trial);
    const hint = { autoRefresh: false, debounceMs: 0, onChanged: () => this.onListChanged() };
    const probe = plan.settings.command && { timeoutMs: Math.min(PROBE_MS, this.patience) };
    // It declares no capability: a connector gets no model, no questions to the user and no roots.
    this.client = new Client(
      { name: "postern", version: VERSION },
      { versionNegotiation: { mode, probe }, listChanged: { tools: hint, prompts: hint, resources: hint } },
    );
  }

  /** Speaks the protocol that it spoke last. If that is refused, or the probe ended the server, it tries the other. */
  static async open(deps: ConnectorDeps, plan: Plan): Promise<Session> {
    const first = new Session(deps, plan, plan.era === "legacy" ? "legacy" : "auto");
    try {
      return await first.#connect();
    } catch (error) {
      const refused = error instanceof ProtocolError || statusOf(error) === 400;
      if (!refused && !(plan.era === undefined && first.ending)) throw first.#failure(error);
    }
    plan.output.lines.length = 0;
    const second = new Session(deps, plan, plan.era === "legacy" || !first.ending ? "auto" : "legacy");
    return second.#connect().catch((error) => Promise.reject(second.#failure(error)));
  }

  get patience(): number {
    return Math.min(START_MS, milliseconds(this.plan.settings.timeout));
  }

  get closed(): boolean {
    return this.#closing !== undefined;
  }

  async #connect(): Promise<this> {
    const { signal } = this.plan;
    const close = (): void => void this.close();
    signal.addEventListener("abort", close);
    try {
      const transport = await this.#transport();
      signal.throwIfAborted();
      this.acting.signal.addEventListener("abort", () => void transport.close());
      await this.client.connect(transport, { timeout: this.patience });
      return this;
    } catch (error) {
      await this.close();
      throw error;
    } finally {
      signal.removeEventListener("abort", close);
    }
  }

  async #transport(): Promise<Transport> {
    const { settings, output } = this.plan;
    const { command: argv = [], url } = settings;
    if (url) return httpTransport(url, this.values, this.deps.fetch);
    const effect = { kind: "run", command: argv.join(" ") } as const;
    this.command = await this.deps.sandbox.start(this.acting, { argv, effect, env: this.values, piped: true });
    const streams = this.command.streams as Required<Command["streams"]>;
    output.follow(streams.errors);
    void this.command.ended.then(({ code, stopped }) => {
      if (this.closed) return;
      this.ending = stopped ? `was stopped because ${stopped}` : `exited with code ${code}`;
      this.onEnd();
      return this.close();
    });
    return new PipeTransport(streams.output, streams.input, (line) => output.skipped(line));
  }

  /** Resolves once all its processes are gone, also those that it left in the background. */
  close(): Promise<void> {
    this.#closing ??= (async () => {
      this.acting.end();
      await this.command?.stop("the connector was stopped");
      await this.deps.sandbox.review();
    })();
    return this.#closing;
  }

  /** The server no longer knows this session, so it has not run the request. Many say 400 where 404 is due. */
  forgot(error: unknown): boolean {
    return this.client.transport?.sessionId !== undefined && [400, 404].includes(statusOf(error) ?? 0);
  }

  /** Whether an error is of one call only, and the session is as good as before. */
  survives(error: unknown): boolean {
    return !this.closed && (this.command !== undefined || !(statusOf(error) || rootCode(error)));
  }

  /** Whether a request that ended in this error may have been carried out, with no answer to say so. */
  mayHaveRun(error: unknown): boolean {
    const [status, code] = [statusOf(error), rootCode(error)];
    if (status) return status >= 500;
    return code ? !NOT_REACHED.includes(code) : error instanceof SdkError || this.ending !== undefined;
  }

  /** What went wrong, in words that follow "the connector". `foreign` says that some are the server's own. */
  explain(error: unknown): { words: string; foreign?: true } {
    const status = statusOf(error);
    if (this.ending) return { words: this.ending };
    if (status === 401 || status === 403)
      return {
        words: `refused its credentials (HTTP ${status}). The operator binds a token with --secret Authorization=NAME`,
      };
    if (status)
      return {
        words: `answered with HTTP ${status}${status < 500 ? ". Its URL must serve Streamable HTTP, with no redirect" : ""}`,
      };
    if (error instanceof SdkError && error.code === SdkErrorCode.RequestTimeout)
      return { words: "did not answer in time. The operator can give it longer with --timeout" };
    if (rootCode(error)) return { words: `cannot be reached (${rootCode(error)})` };
    if (error instanceof SdkError && error.code === SdkErrorCode.ConnectionClosed) return { words: "was stopped" };
    return {
      words: `failed: ${clip(this.deps.secrets.redact(messageOf(error)), 2000).replace(/\.$/, "")}`,
      foreign: true,
    };
  }

  /** The connections that it was refused since this was last asked. Few programs say so themselves. */
  takeRefusals(): string[] {
    const refusals = [...(this.command?.refusals ?? [])];
    this.command?.refusals.clear();
    return refusals;
  }

  #failure(error: unknown): Error {
    if (error instanceof Failure) return error;
    const { words, foreign } = this.explain(error);
    this.plan.output.lines.push(
      ...(foreign ? [`It ${words}`] : []),
      ...this.takeRefusals().flatMap((text) => text.split("\n")),
    );
    return new Failure("connector_failed", `It ${foreign ? "did not answer as an MCP server does" : words}.`);
  }
}

const statusOf = (error: unknown): number | undefined => (error instanceof SdkHttpError ? error.status : undefined);

/** The system's error, such as ECONNREFUSED, which the SDK may have wrapped. */
function rootCode(error: unknown): string | undefined {
  if (!(error instanceof Error) || error instanceof ProtocolError) return undefined;
  return error instanceof SdkError ? rootCode(error.cause) : codeOf(error);
}
