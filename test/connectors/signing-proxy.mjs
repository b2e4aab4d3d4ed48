// Signs each request for a client that cannot, and changes nothing else: Host and Origin pass as they came.
// It prints its port and its key, and then reads the device's `{url, kid}` from stdin.
import { once } from "node:events";
import http from "node:http";
import { buffer, json } from "node:stream/consumers";
import { keyPair, signed } from "../rig/signer.js";

const key = keyPair();
const device = json(process.stdin);

async function exchange(url, options, body) {
  return (await once(http.request(url, options).end(body), "response"))[0];
}

const proxy = http.createServer(async (request, response) => {
  const { url: base, kid } = await device;
  const { "transfer-encoding": _, ...headers } = request.headers;
  const message = { method: request.method, url: base + request.url, headers, body: await buffer(request) };
  const epoch = (await exchange(`${base}/healthz`, {})).resume().headers["postern-epoch"];
  const sent = await signed(key, message, { audience: kid, epoch });
  const answer = await exchange(sent.url, { method: sent.method, headers: sent.headers }, sent.body);
  response.writeHead(answer.statusCode, answer.headers).flushHeaders();
  answer.on("error", () => {}).pipe(response);
  response.on("close", () => answer.destroy());
});
await once(proxy.listen(0, "127.0.0.1"), "listening");
console.log(JSON.stringify({ port: proxy.address().port, jwk: key.jwk }));
