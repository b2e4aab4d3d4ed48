// An operator with a browser, and a server with OAuth.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { server, until } from "../rig/index.js";
import { answer } from "./servers/scripted.mjs";

/** Collects a command's output as it runs. */
export function running(child) {
  const run = { child, stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) child[stream].on("data", (text) => (run[stream] += text));
  run.ended = once(child, "close").then(([code]) => Object.assign(run, { code }));
  return run;
}

/** Opens the URL that a `connector login` prints, and returns where the issuer redirects to. */
export async function consent(run) {
  const printed = () => /^http\S+(?=\n)/m.exec(run.stdout)?.[0];
  await until(() => printed() || run.code !== undefined);
  return printed() && (await fetch(printed(), { redirect: "manual" })).headers.get("location");
}

/** A whole `connector login`, with the browser on the same machine. */
export async function login(device, ...args) {
  const run = running(device.start(["connector", "login", ...args]));
  const redirect = await consent(run);
  if (redirect) await (await fetch(redirect)).text();
  return run.ended;
}

const json = (response, status, value) =>
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));

/** An issuer whose refresh tokens work once. `plan` can be changed while it runs. */
export async function issuer(plan = {}) {
  const [codes, refreshes, valid, issued] = [new Map(), new Map(), new Map(), []];
  const mint = (kind, map, value) => {
    issued.push(`${kind}-${crypto.randomUUID()}`);
    map.set(issued.at(-1), value);
    return issued.at(-1);
  };
  const served = await server((response, { url, body }) => {
    const { pathname, searchParams: query } = new URL(url, served.url);
    const form = new URLSearchParams(body);
    if (pathname === "/.well-known/oauth-authorization-server") {
      const endpoints = ["authorization", "token", "registration", "revocation"];
      return json(response, 200, {
        ...Object.fromEntries(endpoints.map((name) => [`${name}_endpoint`, `${served.url}/${name}`])),
        ...{ issuer: served.url, response_types_supported: ["code"], code_challenge_methods_supported: ["S256"] },
        ...plan.metadata,
      });
    }
    if (pathname === "/registration") return json(response, 201, { ...JSON.parse(body), client_id: "registered" });
    if (pathname === "/authorization") {
      const outcome = plan.deny ? "error=access_denied" : `code=${mint("code", codes, query)}`;
      return response
        .writeHead(302, { location: `${query.get("redirect_uri")}?${outcome}&state=${query.get("state")}` })
        .end();
    }
    if (pathname === "/revocation") return json(response, 200, valid.delete(form.get("token")));
    if (pathname !== "/token") return json(response, 404, {});
    if (plan.down) return json(response, 503, { error: "temporarily_unavailable", error_description: body });
    const [map, key] = form.has("code") ? [codes, form.get("code")] : [refreshes, form.get("refresh_token")];
    const asked = map.get(key);
    map.delete(key);
    const challenge = createHash("sha256")
      .update(String(form.get("code_verifier")))
      .digest("base64url");
    if (!asked || (form.has("code") && asked.get("code_challenge") !== challenge))
      return json(response, 400, { error: "invalid_grant" });
    json(response, 200, {
      ...{ access_token: mint("access", valid, asked.get("scope")), token_type: "Bearer", expires_in: 3600 },
      refresh_token: plan.noRefresh ? undefined : mint("refresh", refreshes, asked),
    });
  });
  const refreshCount = () => served.seen.filter(({ body }) => body.includes("grant_type=refresh_token")).length;
  return { ...served, plan, valid, refreshes, issued, refreshCount };
}

/** The scripted server behind an issuer. Its tool `put` needs the scope `write`. `plan.names` is the issuer's URL. */
export async function protectedServer({ url: names, valid }, more = {}) {
  const plan = { names, ...more };
  const served = await server(async (response, { method, url, headers, body }) => {
    if (url === "/.well-known/oauth-protected-resource")
      return json(response, 200, { resource: served.url, authorization_servers: [plan.names] });
    if (method !== "POST") return json(response, url === "/" ? 405 : 404, {});
    const [message, scope] = [JSON.parse(body), valid.get(headers.authorization?.slice(7))];
    const refuse = (status, words) =>
      response.writeHead(status, plan.bare ? {} : { "www-authenticate": `Bearer ${words}` }).end();
    const metadata = plan.metadataUrl ?? `${served.url}/.well-known/oauth-protected-resource`;
    if (scope === undefined && !(plan.openLists && message.method !== "tools/call"))
      return refuse(401, `scope="read", resource_metadata="${metadata}"`);
    if (message.params?.name === "put" && !scope.includes("write"))
      return refuse(403, 'error="insufficient_scope", scope="write"');
    if (message.id === undefined) return response.writeHead(202).end();
    const tools = ["echo", "put"].map((name) => ({ name, inputSchema: { type: "object" } }));
    if (message.params?.name === "put") message.params.name = "run";
    await answer({ tools }, message, (sent) => json(response, 200, { jsonrpc: "2.0", ...sent }));
  });
  return { ...served, plan };
}
