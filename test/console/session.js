// The console's port, as the page uses it.
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";

/** Unlike `fetch`, it sends any `Host`. */
export async function send(url, headers = {}, body = undefined) {
  const request = http.request(url, { method: body === undefined ? "GET" : "POST", headers, agent: false });
  const [response] = await once(request.end(body), "response");
  return { status: response.statusCode, headers: response.headers, text: await text(response) };
}

export const bearer = (secret) => ({ authorization: `Bearer ${secret}` });

export async function linkTo(device, ...flags) {
  const { origin, host, port, hash } = new URL((await device.json("console", ...flags)).url);
  const secret = hash.slice(1);
  return { origin, host, port, secret, use: () => send(`${origin}/session`, bearer(secret), "") };
}

export async function signedIn(device, ...flags) {
  const link = await linkTo(device, ...flags);
  const session = JSON.parse((await link.use()).text);
  const post = (action, input = {}, headers = {}) =>
    send(`${link.origin}/do/${action}`, { ...bearer(session), ...headers }, JSON.stringify(input));
  return { ...link, session, post, act: async (action, input) => JSON.parse((await post(action, input)).text) };
}

export const isShut = (origin) =>
  send(origin).then(
    () => false,
    ({ code }) => code === "ECONNREFUSED",
  );
