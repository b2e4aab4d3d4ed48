// A network that is all on loopback: a resolver, a certificate and a company's proxy.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { atEnd, folder } from "../rig/index.js";

/** `env` makes a service resolve these names and no others. `asked()` gives the names that it has looked up. */
export function resolver(names) {
  const dir = folder({
    asked: "",
    "resolver.cjs": `
      require("node:dns/promises").lookup = async (name) => {
        require("node:fs").appendFileSync(__dirname + "/asked", name + "\\n");
        const addresses = ${JSON.stringify(names)}[name];
        if (!addresses) throw Object.assign(new Error(name), { code: "ENOTFOUND" });
        return addresses.map((address) => ({ address }));
      };`,
  });
  return {
    env: { NODE_OPTIONS: `--require "${dir}/resolver.cjs"` },
    asked: () => fs.readFileSync(`${dir}/asked`, "utf8"),
  };
}

export async function listening(listener) {
  const sockets = new Set();
  listener.on("connection", (socket) =>
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket))),
  );
  await once(listener.listen(0, "127.0.0.1"), "listening");
  atEnd(() => {
    listener.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port: listener.address().port, sockets };
}

/** A key, and a self-signed certificate for `name`, which is also in the file `ca`. */
export function certificateFor(name) {
  const dir = folder();
  const flags = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca -subj /CN=${name}`;
  execFileSync("openssl", [...flags.split(" "), "-addext", `subjectAltName=DNS:${name}`], { cwd: dir, stdio: "pipe" });
  const [key, cert] = ["key", "ca"].map((file) => fs.readFileSync(`${dir}/${file}`));
  return { key, cert, ca: `${dir}/ca` };
}

/** An HTTPS server with a certificate of its own for `name`, in the file `ca`. */
export async function secureServer(name, answer) {
  const { key, cert, ca } = certificateFor(name);
  return { ca, cert, ...(await listening(https.createServer({ key, cert }, answer))) };
}

/** Answers plain requests itself, and leads every tunnel to one loopback port. */
export async function companyProxy(tunnelPort, credentials) {
  const seen = [];
  const admits = ({ method, url, headers }) => {
    seen.push(`${method} ${url}`);
    return headers["proxy-authorization"] === `Basic ${btoa(credentials)}`;
  };
  const listener = http.createServer((request, response) =>
    response.writeHead(admits(request) ? 200 : 407).end("PROXIED"),
  );
  listener.on("connect", (request, socket) => {
    if (!admits(request)) return socket.end("HTTP/1.1 407 No\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    socket.pipe(net.connect(tunnelPort, "127.0.0.1").on("error", () => {})).pipe(socket);
  });
  return { seen, ...(await listening(listener)) };
}
