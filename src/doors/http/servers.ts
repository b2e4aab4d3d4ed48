// The HTTP servers behind the device's port and its links to hubs. None listens itself: each is handed its connections.
import { constants, webcrypto, X509Certificate } from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import path from "node:path";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import type { Forwards } from "../../egress/forwards.ts";
import type { Config } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { readText, writeAtomic } from "../../lib/fs/files.ts";
import { expandTilde } from "../../lib/fs/user-path.ts";
import type { Identity } from "../../trust/keys.ts";
import { Freshness } from "../admit/freshness.ts";
import { type AppDeps, createApp } from "../app.ts";
import type { Hub, HubDeps } from "../hub/hub.ts";
import { Connections } from "./connections.ts";

/** They keep a slow client from holding a connection open. */
export const TIMEOUTS = {
  handshakeTimeout: 15_000,
  headersTimeout: 15_000,
  requestTimeout: 120_000,
  keepAliveTimeout: 65_000,
  connectionsCheckingInterval: 5000,
};

/** No caller resumes a session, and making a ticket for one costs a sixth of a handshake. */
const PINNED_TLS = { minVersion: "TLSv1.3", secureOptions: constants.SSL_OP_NO_TICKET } as const;

type Tls = NonNullable<Config["listen"]["tls"]>;

export class Servers {
  readonly plain: http.Server;
  readonly connections = new Connections();
  readonly #freshness = new Freshness();
  readonly #answer: http.RequestListener;
  readonly #secure: { pinned?: https.Server; own?: https.Server } = {};
  #hub: Promise<Hub> | undefined;
  #onUpgrade: Hub["upgrade"] | undefined;

  constructor(private readonly deps: AppDeps & HubDeps & { forwards: Forwards }) {
    const app = createApp(deps, this.connections, this.#freshness, () => this.openHub());
    const answer = getRequestListener((request, env) => app(request, env as HttpBindings));
    this.#answer = (request, response) => this.connections.serve(request, response, () => answer(request, response));
    this.plain = this.#start(http.createServer(TIMEOUTS, this.#answer));
  }

  get all(): http.Server[] {
    return [this.plain, ...Object.values(this.#secure)];
  }

  get hasPinned(): boolean {
    return this.#secure.pinned !== undefined;
  }

  /** The server for a kind of TLS, with its certificate as it is now. */
  async secure(tls: Tls): Promise<https.Server> {
    const { home, identity } = this.deps;
    const kind = tls === "pinned" ? tls : "own";
    const read = (file: string): Buffer => fs.readFileSync(path.resolve(home.certs(), expandTilde(file)));
    const pinned = tls === "pinned" && { ...(await pinnedCertificate(home, identity)), ...PINNED_TLS };
    try {
      const options = typeof tls === "object" ? { cert: read(tls.cert), key: read(tls.key) } : pinned || {};
      this.#secure[kind]?.setSecureContext(options);
      this.#secure[kind] ??= this.#start(https.createServer({ ...TIMEOUTS, ...options }, this.#answer));
      return this.#secure[kind];
    } catch (error) {
      throw usage(
        `The files under "listen.tls" cannot be used (${messageOf(error)}). Give a PEM certificate and its key.`,
      );
    }
  }

  async closeHub(): Promise<void> {
    (await this.#hub)?.close();
  }

  #start<Server extends http.Server>(server: Server): Server {
    // Node starts to enforce the timeouts at this event.
    server.emit("listening");
    server.on("secureConnection", (socket) => this.#freshness.connected(socket));
    server.on("connect", ({ headers, socket }, _, head) => {
      socket.on("error", () => {});
      const token = headers.authorization?.replace(/^Bearer /, "") ?? "";
      if (this.deps.forwards.accept(token, socket, head)) this.connections.forget(socket);
      else socket.end("HTTP/1.1 403 Forbidden\r\n\r\n", () => socket.destroy());
    });
    return this.#onUpgrade ? server.on("upgrade", this.#onUpgrade) : server;
  }

  /** Only a hub takes upgrades. Elsewhere a request that offers one, as Java's clients do, is answered as it is. */
  openHub(): Promise<Hub> {
    this.#hub ??= import("../hub/hub.ts").then(({ Hub }) => {
      const hub = new Hub(this.deps);
      this.#onUpgrade = (request, socket, head) => {
        this.connections.forget(request.socket);
        hub.upgrade(request, socket, head);
      };
      for (const server of this.all) server.on("upgrade", this.#onUpgrade);
      return hub;
    });
    return this.#hub;
  }
}

/** The certificate of pinned TLS, made anew for a new key. Clients look at nothing in it but the device's key. */
async function pinnedCertificate(home: Home, identity: Identity): Promise<{ cert: string; key: string }> {
  const file = home.certs("device.crt");
  let cert = readText(file) ?? "";
  if (!isFor(identity, cert)) {
    cert = await makeCertificate(identity);
    writeAtomic(file, cert);
  }
  return { cert, key: identity.privateKey.export({ type: "pkcs8", format: "pem" }).toString() };
}

function isFor({ privateKey }: Identity, pem: string): boolean {
  try {
    return new X509Certificate(pem).checkPrivateKey(privateKey);
  } catch {
    return false;
  }
}

async function makeCertificate({ jwk, privateKey }: Identity): Promise<string> {
  await import("reflect-metadata/lite");
  const { X509CertificateGenerator } = await import("@peculiar/x509");
  const { subtle } = webcrypto;
  const keys = {
    publicKey: await subtle.importKey("jwk", jwk, "Ed25519", true, ["verify"]),
    privateKey: await subtle.importKey("jwk", privateKey.export({ format: "jwk" }), "Ed25519", false, ["sign"]),
  };
  const certificate = await X509CertificateGenerator.createSelfSigned({
    name: [{ CN: [`postern ${jwk.kid}`] }],
    keys,
    signingAlgorithm: { name: "Ed25519" },
    // RFC 5280, section 4.1.2.5: no expiry.
    notBefore: new Date(0),
    notAfter: new Date("9999-12-31T23:59:59Z"),
  });
  return `${certificate.toString("pem")}\n`;
}
