// One run of a connector, on the official client. This file and the SDK's client load on first use.
import {
  type Client,
  InsufficientScopeError,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type Transport,
} from "@modelcontextprotocol/client";
import { milliseconds } from "../../lib/duration.ts";
import { codeOf, Failure, messageOf } from "../../lib/errors.ts";
import { clip } from "../../lib/text.ts";
import type { Command } from "../../sandbox/command.ts";
import type { ConnectorDeps } from "../connector.ts";
import { ConnectorContext } from "../context.ts";
import { type Discovery, discover } from "../discovery.ts";
import type { Login } from "../login/login.ts";
import type { Owner } from "../per-caller.ts";
import type { Saved } from "../pins.ts";
import { RestClient, RestFault } from "../rest/client.ts";
import { RestTransport } from "../rest/transport.ts";
import { valuesOf } from "../settings.ts";
import { ConnectorClient } from "./client.ts";
import { httpTransport } from "./http.ts";
import type { Output } from "./output.ts";
import { PipeTransport } from "./stdio.ts";

/** A first start may have to download the server. */
const START_MS = 120_000;
/** Some old servers ignore a request that they do not know, and the probe for the current protocol is one. */
const PROBE_MS = 5000;

const NOT_REACHED = ["ECONNREFUSED", "ENOTFOUND", "EAI_AGAIN"];

interface SessionOptions extends Pick<Saved, "settings" | "era"> {
  name: string;
  /** Names its sandbox and home. */
  root: string;
  owner?: Owner;
  output: Output;
  login: Login;
  signal: AbortSignal;
}

export class Session {
  readonly context: ConnectorContext;
  readonly client: Client;
  /** The environment variables or headers that it started with. */
  readonly values: Record<string, string>;
  command: Command | undefined;
  /** Why its process ended, as a phrase such as "exited with code 1". */
  ending: string | undefined;
  /** Called when the server announces that one of its lists has changed. */
  onListChanged: () => void = () => {};
  onEnd: () => void = () => {};
  readonly #startTimeoutMs: number;
  #closing: Promise<void> | undefined;

  private constructor(
    private readonly deps: ConnectorDeps,
    private readonly options: SessionOptions,
    mode: "auto" | "legacy",
  ) {
    this.values = valuesOf(options.settings, deps.secrets);
    this.context = new ConnectorContext(deps.gate, options.name, options.settings, options.root, options.owner);
    this.#startTimeoutMs = Math.min(START_MS, milliseconds(options.settings.timeout));
    const hint = { autoRefresh: false, debounceMs: 0, onChanged: () => this.onListChanged() };
    const probe = options.settings.command && { timeoutMs: Math.min(PROBE_MS, this.#startTimeoutMs) };
    // A connector gets no model, no questions to the user and no roots.
    this.client = new ConnectorClient({
      versionNegotiation: { mode, probe },
      listChanged: { tools: hint, prompts: hint, resources: hint },
    });
  }

  /** Tries the protocol generation that it used last, and the other if that is refused or the probe ends the server. */
  static async open(deps: ConnectorDeps, options: SessionOptions): Promise<Session> {
    const first = new Session(deps, options, options.era === "legacy" || options.settings.api ? "legacy" : "auto");
    try {
      return await first.#connect();
    } catch (error) {
      const refused = error instanceof ProtocolError || statusOf(error) === 400;
      if (!refused && !(options.era === undefined && first.ending)) throw first.#failure(error);
    }
    options.output.lines.length = 0;
    const second = new Session(deps, options, options.era === "legacy" || !first.ending ? "auto" : "legacy");
    return second.#connect().catch((error) => Promise.reject(second.#failure(error)));
  }

  async discover(): Promise<Discovery> {
    const { only } = this.options.settings;
    const found = await discover(this.client, this.#startTimeoutMs);
    return { ...found, offers: found.offers.filter(({ definition }) => only?.includes(definition.name) ?? true) };
  }

  async #connect(): Promise<this> {
    const { signal } = this.options;
    const close = (): void => void this.close();
    signal.addEventListener("abort", close);
    try {
      const transport = await this.#transport();
      signal.throwIfAborted();
      this.context.signal.addEventListener("abort", () => void transport.close());
      await this.client.connect(transport, { timeout: this.#startTimeoutMs });
      return this;
    } catch (error) {
      await this.close();
      throw error;
    } finally {
      signal.removeEventListener("abort", close);
    }
  }

  async #transport(): Promise<Transport> {
    const { settings, output } = this.options;
    const { command = [], url, api, perCaller } = settings;
    const fetch = this.options.login.authorizing(this.deps.fetch);
    const redact = (text: string): string => this.deps.secrets.redact(text);
    if (url && api) return new RestTransport(url, api, new RestClient(url, api, this.values, fetch), redact);
    if (url) return httpTransport(url, this.values, fetch);
    const effect = { kind: "run", command: command.join(" ") } as const;
    // The proxy's address is known only inside the sandbox.
    const argv = perCaller
      ? ["sh", "-c", 'export "$0=$HTTP_PROXY"; exec "$@"', perCaller.proxyVariable, ...command]
      : command;
    this.command = await this.deps.sandbox.start(this.context, {
      argv,
      effect,
      env: this.values,
      piped: true,
      isServer: true,
    });
    const streams = this.command.streams as Required<Command["streams"]>;
    output.follow(streams.errors);
    void this.command.ended.then(({ code, stopped }) => {
      if (this.#closing) return;
      this.ending = stopped ? `was stopped because ${stopped}` : `exited with code ${code}`;
      this.onEnd();
      return this.close();
    });
    return new PipeTransport(streams.output, streams.input, (line) => output.skipped(line));
  }

  /** Resolves once all its processes are gone, also those that it left in the background. */
  close(): Promise<void> {
    this.#closing ??= (async () => {
      this.context.end();
      await this.command?.stop("the connector was stopped");
      await this.deps.sandbox.review();
    })();
    return this.#closing;
  }

  /** The server no longer knows this session, so it has not run the request. Many send 400 in place of 404. */
  wasExpired(error: unknown): boolean {
    return this.client.transport?.sessionId !== undefined && [400, 404].includes(statusOf(error) ?? 0);
  }

  /** Whether an error affects one call only, and leaves the session usable. */
  survives(error: unknown): boolean {
    return (
      !this.#closing &&
      !(error instanceof RestFault) &&
      (this.command !== undefined || error instanceof InsufficientScopeError || !(statusOf(error) || rootCode(error)))
    );
  }

  /** Whether a request that ended in this error may have been carried out, with no answer to say so. */
  mayHaveRun(error: unknown): boolean {
    const [status, code] = [statusOf(error), rootCode(error)];
    if (status) return status >= 500;
    return code ? !NOT_REACHED.includes(code) : error instanceof SdkError || this.ending !== undefined;
  }

  /** What went wrong, as a phrase that follows "It". Undefined if only the server's own words can say. */
  diagnose(error: unknown): string | undefined {
    const [status, code] = [statusOf(error), error instanceof SdkError && error.code];
    if (this.ending) return this.ending;
    if (error instanceof RestFault) return this.options.login.problem ?? error.message;
    const problem = status === 401 || status === 403 ? this.options.login.problem : undefined;
    if (problem) return problem;
    if (status === 403 && this.options.login.status) return "refused that to the account that is signed in (HTTP 403)";
    if (status === 401 || status === 403)
      return `refused its credentials (HTTP ${status}). The operator binds a token with --secret Authorization=NAME`;
    if (status && status >= 500) return `answered with HTTP ${status}`;
    if (status) return `answered with HTTP ${status}. Its URL must serve Streamable HTTP, with no redirect`;
    if (code === SdkErrorCode.RequestTimeout)
      return "did not answer in time. The operator can give it longer with --timeout";
    if (rootCode(error)) return `cannot be reached (${rootCode(error)})`;
    return code === SdkErrorCode.ConnectionClosed ? "was stopped" : undefined;
  }

  /** As `diagnose`, but it may quote the server. */
  explain(error: unknown): string {
    return (
      this.diagnose(error) ?? `failed: ${clip(this.deps.secrets.redact(messageOf(error)), 2000).replace(/\.$/, "")}`
    );
  }

  /** The connections that the gate refused it since the last call to this. Few programs report those themselves. */
  takeRefusals(): string[] {
    const refusals = [...(this.command?.refusals ?? [])];
    this.command?.refusals.clear();
    return refusals;
  }

  #failure(error: unknown): Error {
    if (error instanceof Failure) return error;
    const [cause, { lines }] = [this.diagnose(error), this.options.output];
    if (!cause) lines.push(`It ${this.explain(error)}`);
    lines.push(...this.takeRefusals().flatMap((text) => text.split("\n")));
    return new Failure("connector_failed", `It ${cause ?? "did not answer as an MCP server does"}.`);
  }
}

const statusOf = (error: unknown): number | undefined =>
  error instanceof SdkHttpError ? error.status : error instanceof InsufficientScopeError ? 403 : undefined;

/** The system's error, such as ECONNREFUSED, which the SDK may have wrapped. */
function rootCode(error: unknown): string | undefined {
  if (!(error instanceof Error) || error instanceof ProtocolError) return undefined;
  return error instanceof SdkError ? rootCode(error.cause) : codeOf(error);
}
