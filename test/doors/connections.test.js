import { once } from "node:events";
import https from "node:https";
import net from "node:net";
import tls from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { Connections } from "../../src/doors/http/connections.ts";

const MAX_ANONYMOUS = 1024;
// A pre-shared key needs no certificate.
const psk = Buffer.alloc(32, 1);

test("a flood of anonymous connections evicts a TLS connection only if no request was admitted on it", async () => {
  const connections = new Connections();
  const secure = https.createServer({ pskCallback: () => psk, keepAliveTimeout: 600_000 }, (request, response) =>
    connections.serve(request, response, () => {
      if (request.url === "/admitted") connections.assign(request.socket, "key");
      response.end("ok");
    }),
  );
  const listener = net.createServer((socket) => {
    connections.accept(socket);
    secure.emit("connection", socket);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const address = { host: "127.0.0.1", port: listener.address().port };
  const options = { ...address, pskCallback: () => ({ psk, identity: "test" }), checkServerIdentity() {} };
  const [admitted, anonymous] = [tls.connect(options), tls.connect(options)];
  const flood = [];
  onTestFinished(() => {
    for (const socket of [admitted, anonymous, ...flood]) socket.destroy();
    listener.close();
  });
  const get = (socket, path) => {
    socket.write(`GET ${path} HTTP/1.1\r\nhost: test\r\n\r\n`);
    return Promise.race([once(socket, "data"), once(socket, "close")]).then(String);
  };
  await Promise.all([get(admitted, "/admitted"), get(anonymous, "/")]);

  const evicted = once(anonymous, "close");
  while (flood.length < MAX_ANONYMOUS) {
    flood.push(net.connect(address).on("error", () => {}));
    await once(listener, "connection");
  }
  await evicted;
  expect(await get(admitted, "/")).toContain("200 OK");
});
