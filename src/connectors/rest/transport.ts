// A REST API as an MCP server inside this process, so that pins, labels and approval treat it as any other connector.
import type { JSONRPCMessage, RequestId, Transport } from "@modelcontextprotocol/client";
import { failed, type ToolResult } from "../../gate/tool.ts";
import { messageOf } from "../../lib/errors.ts";
import type { Arguments } from "../input.ts";
import { Continuations, imageOf, nextPageOf, smallJsonOf, textOf, withDecoded } from "./answers.ts";
import { type Api, definitionOf, MORE, type Operation, operationNamed, requestLine } from "./api.ts";
import { type Answer, type RestClient, RestFault } from "./client.ts";
import { chosen, fill } from "./request.ts";

type Params = { name: string; arguments?: Arguments; protocolVersion?: string; requestId?: RequestId };

export class RestTransport implements Transport {
  onmessage: Transport["onmessage"];
  onclose: Transport["onclose"];
  onerror: Transport["onerror"];
  readonly #running = new Map<RequestId | undefined, AbortController>();
  readonly #continuations = new Continuations();
  #closed = false;

  constructor(
    private readonly url: string,
    private readonly api: Api,
    private readonly client: RestClient,
    /** Removes stored secrets. */
    private readonly redact: (text: string) => string,
  ) {}

  async start(): Promise<void> {}

  /** If this rejects, so does the request. */
  async send(message: JSONRPCMessage): Promise<void> {
    const { id, method, params } = message as unknown as { id?: RequestId; method: string; params: Params };
    if (method === "notifications/cancelled") this.#running.get(params.requestId)?.abort();
    if (id === undefined) return;
    const abort = new AbortController();
    this.#running.set(id, abort);
    try {
      const result = await this.#answer(method, params, abort.signal);
      if (!abort.signal.aborted) this.onmessage?.({ jsonrpc: "2.0", id, result } as JSONRPCMessage);
    } finally {
      this.#running.delete(id);
    }
  }

  async close(): Promise<void> {
    if (this.#closed) return;
    this.#closed = true;
    for (const abort of this.#running.values()) abort.abort();
    this.onclose?.();
  }

  async #answer(method: string, params: Params, signal: AbortSignal): Promise<object> {
    if (method === "initialize") {
      const serverInfo = { name: "rest", version: "1" };
      return { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo };
    }
    if (method === "tools/list") return { tools: Object.entries(this.api.tools).map((pair) => definitionOf(...pair)) };
    if (method === "ping") return this.#checkHealth(signal);
    const operation = operationNamed(this.api, params.name);
    if (!operation) throw new Error(`it has no operation ${params.name}`);
    return this.#call(params.name, operation, params.arguments ?? {}, signal);
  }

  /** Without a path for that, any answer will do that is not a server's error. */
  async #checkHealth(signal: AbortSignal): Promise<object> {
    const { health } = this.api;
    const request = fill(this.url, health ? { method: "GET", path: health } : { method: "HEAD", path: "/" }, {});
    const answer = await this.client.send(request, signal);
    const isWell = health ? !this.#isFailure(answer, smallJsonOf(answer)) : answer.status < 502;
    if (isWell) return {};
    const how = answer.status < 300 ? "a failure" : `HTTP ${answer.status}`;
    throw new RestFault(`answered ${request.url.pathname} with ${how}. The operator can check its URL and credential`);
  }

  async #call(name: string, operation: Operation, args: Arguments, signal: AbortSignal): Promise<ToolResult> {
    const requests = chosen(operation, args);
    const kept = args[MORE] ? this.#continuations.find(name, String(args[MORE])) : undefined;
    if (args[MORE] && !kept)
      return failed(`That answer is no longer kept, and nothing was sent. A call without "${MORE}" runs anew.`);
    if (kept?.body) return this.#continuations.part(name, kept, kept.from);

    const texts: string[] = [];
    let forbidden = 0;
    let [isError, nextPage] = [false, undefined as string | undefined];
    for (const pinned of requests) {
      const request = fill(this.url, pinned, args);
      if (kept) {
        if (request.method !== "GET" || new URL(String(kept.nextPage)).pathname !== request.url.pathname)
          return failed(`"${MORE}" needs the same arguments as the call that gave it.`);
        request.url = new URL(String(kept.nextPage));
      }
      let answer: Answer;
      try {
        answer = await this.client.send(request, signal);
        if (answer.status === 401)
          throw new RestFault("refused its credentials (HTTP 401). The operator can check its --secret");
      } catch (error) {
        // Earlier requests have run, and the caller must learn that.
        if (texts.length === 0) throw error;
        texts.push(`${requestLine(pinned)}\nNo answer: ${messageOf(error)}.`);
        isError = true;
        break;
      }
      const json = smallJsonOf(answer);
      const isOnly = requests.length === 1;
      const image = isOnly && imageOf(answer);
      if (image) return image;
      const body = pinned.base64Field ? withDecoded(textOf(answer), pinned.base64Field) : textOf(answer);
      texts.push(isOnly ? body : `${requestLine(pinned)}\n${body}`);
      // Among several reads, one that the credential may not make is a finding, unless all are.
      const isForbidden = request.method === "GET" && answer.status === 403 && ++forbidden < requests.length;
      isError ||= !isForbidden && this.#isFailure(answer, json);
      if (isOnly && !isError && request.method === "GET") nextPage = nextPageOf(request.url, answer, json);
      if (isError && request.method !== "GET") break;
    }
    return this.#continuations.part(name, { body: this.#redacted(texts.join("\n\n")), isError, nextPage });
  }

  #isFailure({ status }: Answer, json: unknown): boolean {
    return status >= 300 || (this.api.okField !== undefined && Object(json)[this.api.okField] === false);
  }

  /** Before a text is split, which could cut a secret in two. Some servers write each / in JSON as \/. */
  #redacted(body: string): string {
    const redact = (text: string): string => this.client.redactor.redact(this.redact(text));
    const [plain, unescaped] = [redact(body), body.replace(/\\./g, (pair) => (pair === "\\/" ? "/" : pair))];
    const again = unescaped === body ? unescaped : redact(unescaped);
    return again === unescaped ? plain : again;
  }
}
