// The local relay. An editor cannot sign, so this takes its model queries on loopback and signs them to the device.
import { createHmac, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { pipeline } from "node:stream/promises";
import { parseNarrowing } from "../../home/config/grant-flags.ts";
import { homeAt } from "../../home/home.ts";
import { attempt, codeOf, messageOf } from "../../lib/errors.ts";
import { exchange } from "../../lib/http.ts";
import { CLIENT_HEADERS } from "../../models/apis.ts";
import { clientRemote } from "../../peers/carrying.ts";
import { readBody } from "../../peers/http.ts";
import type { Remote } from "../../peers/remote.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { modelError } from "../../protocol/model-error.ts";
import { randomToken, sha256 } from "../../trust/keys.ts";
import { type Endpoint, type RelayRecord, readRecord, relayUrl } from "./record.ts";

/** Editors ask for the token again after five minutes, which starts the relay if it has ended. */
const IDLE_MS = 30 * 60_000;
const CHECK_MS = 1000;
const MAX_CONNECTIONS = 128;

const PROOF_ROUTE = "/proof/";
const ANSWER_HEADERS = ["content-type", "retry-after", "x-should-retry"];

const proofOf = ({ token }: Pick<RelayRecord, "token">, challenge: string): string =>
  createHmac("sha256", token).update(challenge).digest("base64url");

/** Who listens on the record's port. Any user of this machine could, so the relay must prove that it knows the token. */
export async function listenerAt(record: Endpoint): Promise<"relay" | "other" | "nobody"> {
  const challenge = randomToken();
  try {
    const url = new URL(PROOF_ROUTE + challenge, relayUrl(record));
    const options = { method: "GET", agent: false, ca: record.tls?.ca, signal: AbortSignal.timeout(LIMITS.connectMs) };
    const answer = await readBody(await exchange(url, options, new Uint8Array()), 100);
    return String(answer) === proofOf(record, challenge) ? "relay" : "other";
  } catch (error) {
    return codeOf(error) === "ECONNREFUSED" ? "nobody" : "other";
  }
}

export const remoteOf = ({ home, peer, flags }: Pick<RelayRecord, "home" | "peer" | "flags">): Remote =>
  clientRemote(homeAt(home), peer, { only: parseNarrowing(flags) });

const hasToken = ({ headers }: http.IncomingMessage, { token }: RelayRecord): boolean =>
  [headers.authorization?.replace(/^bearer +/i, ""), headers["x-api-key"]].some((given) =>
    timingSafeEqual(Buffer.from(sha256(String(given))), Buffer.from(sha256(token))),
  );

function refuse(response: http.ServerResponse, status: number, code: string | undefined, message: string): void {
  if (response.headersSent) return void response.destroy();
  response
    .writeHead(status, { "content-type": "application/json" })
    .end(JSON.stringify(modelError(status, message, code)));
}

/** By the code of a failure to reach the device, or of its refusal. Editors retry a 429 or a 502, and not a 403. */
const STATUS: Record<string, number> = {
  answer_too_large: 502,
  body_too_large: 413,
  config_invalid: 502,
  hub_offline: 502,
  not_found: 404,
  peer_unreachable: 502,
  too_many_at_once: 429,
};

async function forward(request: http.IncomingMessage, response: http.ServerResponse, remote: Remote): Promise<void> {
  const { method = "GET", headers } = request;
  const { pathname } = new URL(request.url ?? "", "http://relay");
  // The token must not open the tools as well.
  if (!pathname.startsWith("/v1/")) return refuse(response, 404, "not_found", "This relays only routes under /v1.");
  if (Number(headers["content-length"]) > LIMITS.bodyBytes)
    return refuse(response, 413, "body_too_large", `The query is over ${LIMITS.bodyBytes >> 20} MiB. Send less.`);
  const body = await readBody(request, LIMITS.bodyBytes);
  const gone = new AbortController();
  response.once("close", () => response.writableFinished || gone.abort());
  const answer = await remote.fetch(remote.url(pathname), {
    method,
    headers: ["content-type", ...CLIENT_HEADERS].flatMap((name) =>
      headers[name] ? [[name, String(headers[name])]] : [],
    ),
    body: body.length > 0 ? body : undefined,
    signal: gone.signal,
  });
  response.writeHead(answer.status, [...answer.headers].filter(([name]) => ANSWER_HEADERS.includes(name)).flat());
  await pipeline(answer.body ?? [], response);
}

/** Serves until it has been idle for long, or its record is removed or names another port. */
export async function serveRelay(file: string, { port, tls }: Endpoint): Promise<void> {
  let [running, lastUsed] = [0, performance.now()];
  let known: { text: string; remote: Remote } | undefined;
  const current = (): RelayRecord | undefined => {
    const record = attempt(() => readRecord(file));
    return record?.port === port ? record : undefined;
  };

  async function answer(request: http.IncomingMessage, response: http.ServerResponse): Promise<void> {
    // It is read for each request, so that connecting again with narrower flags holds at once.
    const [record, { url = "" }] = [current(), request];
    if (!record) return refuse(response, 403, "relay_removed", "This relay was removed. Restart the editor.");
    if (url.startsWith(PROOF_ROUTE)) return void response.end(proofOf(record, url.slice(PROOF_ROUTE.length)));
    if (!hasToken(request, record)) {
      const next =
        "Unset any key of your own, such as ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN, and restart the editor.";
      return refuse(response, 401, "token_unknown", `That is not the token of postern's local relay. ${next}`);
    }
    const text = JSON.stringify(record);
    if (known?.text !== text) known = { text, remote: remoteOf(record) };
    await forward(request, response, known.remote);
  }

  const server = tls ? https.createServer({ key: tls.key, cert: tls.cert }) : http.createServer();
  server.on("request", (request: http.IncomingMessage, response: http.ServerResponse) => {
    running++;
    answer(request, response)
      .catch((error) =>
        refuse(response, STATUS[codeOf(error) ?? "peer_unreachable"] ?? 403, codeOf(error), messageOf(error)),
      )
      .finally(() => {
        [running, lastUsed] = [running - 1, performance.now()];
      });
  });
  // An editor that reuses a connection just as it is closed loses that query.
  server.keepAliveTimeout = IDLE_MS;
  server.maxConnections = MAX_CONNECTIONS;
  await once(server.listen(port, "127.0.0.1"), "listening");
  const check = setInterval(() => {
    if (current() && (running > 0 || performance.now() - lastUsed < IDLE_MS)) return;
    clearInterval(check);
    server.close().closeAllConnections();
  }, CHECK_MS);
  await once(server, "close");
}
