// The browser's part of `connector login`. It runs where the command is typed, which with --on is the laptop.
import { once } from "node:events";
import http from "node:http";
import type { AddressInfo } from "node:net";
import { createInterface } from "node:readline";
import type { Choices } from "../connectors/login/login.ts";
import { Failure, usage } from "../lib/errors.ts";
import { portOf, unbracketed } from "../lib/http.ts";
import type { Reviewed } from "../operator/connectors/connectors.ts";
import { isLoopback } from "../trust/hosts.ts";
import { operate, print, warn } from "./common.ts";
import { remoteRun } from "./context.ts";

/** Fixed, so that an operator can register it with a client of their own. */
const DEFAULT_REDIRECT = "http://127.0.0.1:7720/callback";
const MAX_WAIT_MINUTES = 15;

/** Listens for a redirect URL, if that leads to this machine and its port is free. */
async function listen(url: URL, port = portOf(url)): Promise<http.Server | undefined> {
  if (url.protocol !== "http:" || !isLoopback(url.hostname)) return undefined;
  const server = http.createServer().listen(port, unbracketed(url.hostname));
  return once(server, "listening").then(
    () => server,
    () => undefined,
  );
}

/** The query of the redirect, from the browser or from stdin, whichever comes first. */
function redirectQuery(server: http.Server | undefined, state: string | null): Promise<string> {
  const queryOf = (address = ""): string | undefined => {
    const url = URL.parse(address.trim(), DEFAULT_REDIRECT);
    const isAnswer = ["code", "error"].some((key) => url?.searchParams.has(key));
    return isAnswer && url?.searchParams.get("state") === state ? url.search : undefined;
  };
  const { stdin, stderr } = process;
  const pasted = createInterface({ input: stdin, output: stdin.isTTY ? stderr : undefined });
  let timer: NodeJS.Timeout;
  return new Promise<string>((resolve, reject) => {
    const giveUp = (why: string): void => reject(new Failure("login_failed", `${why} Run the command again.`));
    timer = setTimeout(() => giveUp(`No answer came in ${MAX_WAIT_MINUTES} minutes.`), MAX_WAIT_MINUTES * 60_000);
    server?.on("request", (request, response) => {
      const query = queryOf(request.url);
      response.writeHead(query ? 200 : 404, { "content-type": "text/plain", connection: "close" });
      if (query) response.end("You can close this page. The terminal shows the outcome.\n", () => resolve(query));
      else response.end("This is not the answer that postern waits for.\n");
    });
    pasted.on("SIGINT", () => process.exit(130));
    pasted.on("close", () => server || giveUp("The input ended before an address was pasted."));
    pasted.on("line", (line) => {
      const query = queryOf(line);
      const wrong = "That is not the address that this sign-in ended at, which has code= and state= in it.";
      if (query) resolve(query);
      else if (line.trim()) (stdin.isTTY ? warn : giveUp)(wrong);
    });
  }).finally(() => {
    clearTimeout(timer);
    pasted.close();
  });
}

export async function signIn(name: string, choices: Choices): Promise<Reviewed> {
  if (remoteRun()?.write) throw usage("Each device signs in by itself. Give --on a single name.");
  if (choices.redirectUrl !== undefined && !/^https?:$/.test(URL.parse(choices.redirectUrl)?.protocol ?? ""))
    throw usage(`--redirect-url takes a URL, such as ${DEFAULT_REDIRECT}`);
  const own = new URL(DEFAULT_REDIRECT);
  let server = (await listen(own)) ?? (await listen(own, 0));
  try {
    if (server) own.port = String((server.address() as AddressInfo).port);
    const started = await operate("connectorLoginStart", { name, choices, redirectUrl: own.href });
    const { url, issuer, formerIssuer, redirectUrl, scope } = started;
    if (redirectUrl !== own.href) {
      server?.close();
      server = await listen(new URL(redirectUrl));
    }
    const answer = redirectQuery(server, new URL(url).searchParams.get("state"));
    if (formerIssuer) warn(`Warning: the last sign-in was at ${formerIssuer}.`);
    print(
      `${name} signs you in at the issuer ${issuer}${scope ? `, for: ${scope}` : ""}`,
      "If you trust that, open this in a browser:",
      "",
      url,
      "",
      `${server ? "In a browser on another machine, the" : "The"} last page may not load. Paste its address here.`,
    );
    return await operate("connectorLoginFinish", { name, query: await answer });
  } finally {
    server?.close().closeAllConnections();
  }
}
