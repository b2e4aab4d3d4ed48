// Private servers on loopback: git, npm and PyPI behind a token, and OpenSSH's sshd behind a key.
import { execFileSync, execSync, spawn } from "node:child_process";
import fs from "node:fs";
import net from "node:net";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { atEnd, folder } from "../../rig/index.js";
import { listening } from "../network.js";

export const TOKEN = "tok_9f8Xq2LmV7sPz41RkW";
export const BASIC = btoa(`deploy:${TOKEN}`);

const GIT = { GIT_AUTHOR_NAME: "a", GIT_AUTHOR_EMAIL: "a@b", GIT_COMMITTER_NAME: "a", GIT_COMMITTER_EMAIL: "a@b" };
export const sh = (script, cwd) =>
  execSync(script, { cwd, env: { PATH: process.env.PATH, ...GIT }, encoding: "utf8", stdio: "pipe" });

/** A folder with the bare repositories team/app.git and team/other.git, which hold `files`, and two packages. */
export function published(files = { "readme.txt": "PRIVATE CODE\n" }) {
  const root = folder({
    "package/package.json": '{"name":"@team/tiny","version":"1.0.0"}',
    "package/index.js": "exports.name = 'TINY JS';",
    "wheel/tiny.py": "name = 'TINY PY'",
    "wheel/tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
    "wheel/tiny-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "wheel/tiny-1.0.dist-info/RECORD": "",
  });
  const source = folder(files);
  sh("git init -qb main && git add . && git commit -qm one", source);
  sh(`for name in app other; do git clone -q --bare ${source} team/$name.git; done; tar czf tiny.tgz package`, root);
  sh("/usr/bin/python3 -m zipfile -c ../tiny-1.0-py3-none-any.whl *", `${root}/wheel`);
  return root;
}

export const branchesOf = (root, name = "app") =>
  sh(`git -C team/${name}.git branch --format='%(refname:short)'`, root).trim().split("\n");

/** git's own server, as a CGI program. */
async function gitBackend(root, request, body, response) {
  const { pathname, search } = new URL(request.url, "http://x");
  const env = {
    ...{ PATH: process.env.PATH, GIT_PROJECT_ROOT: root, GIT_HTTP_EXPORT_ALL: "1", REMOTE_USER: "deploy" },
    ...{ REQUEST_METHOD: request.method, PATH_INFO: pathname, QUERY_STRING: search.slice(1) },
    CONTENT_TYPE: request.headers["content-type"],
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
    GIT_PROTOCOL: request.headers["git-protocol"],
  };
  const child = spawn("git", ["http-backend"], { env, stdio: ["pipe", "pipe", "ignore"] });
  child.stdin.on("error", () => {}).end(body);
  const output = await buffer(child.stdout);
  const end = output.indexOf("\r\n\r\n");
  const lines = String(output.subarray(0, end)).split("\r\n");
  const { Status = "200", ...headers } = Object.fromEntries(lines.map((line) => line.split(": ")));
  response.writeHead(Number.parseInt(Status, 10), headers).end(output.subarray(end + 4));
}

/** A request listener that wants the token, as Basic or Bearer. Its `seen` keeps each request. */
export function privateSite(root) {
  const seen = [];
  const listener = async (request, response) => {
    const body = await buffer(request);
    const { method, url, headers } = request;
    const authorized = [`Basic ${BASIC}`, `Bearer ${TOKEN}`].includes(headers.authorization);
    seen.push({ method, url, headers, authorized, bytes: body.length });
    const origin = `${request.socket.encrypted ? "https" : "http"}://${headers.host}`;
    const echo = `you sent ${headers.authorization}, which is ${TOKEN}.`;
    if (!authorized) return response.writeHead(401, { "www-authenticate": 'Basic realm="team"' }).end("NO TOKEN");
    if (url.includes(".git/")) return gitBackend(root, request, body, response);
    if (/\.(tgz|whl)$/.test(url) && method === "GET")
      return response.end(fs.readFileSync(`${root}/${url.split("/").at(-1)}`));
    if (url.endsWith("/@team%2ftiny")) {
      const version = { name: "@team/tiny", version: "1.0.0", dist: { tarball: `${origin}/team/npm/tiny.tgz` } };
      return response.end(JSON.stringify({ name: "@team/tiny", versions: { "1.0.0": version } }));
    }
    if (url.endsWith("/simple/tiny/"))
      return response.setHeader("content-type", "text/html").end('<a href="../../tiny-1.0-py3-none-any.whl">w</a>');
    if (url.endsWith("/echo"))
      return response.writeHead(200, { "x-echo": echo, "set-cookie": "session=S3SSION" }).end(echo);
    if (url.endsWith("/echo-gzip")) return response.setHeader("content-encoding", "gzip").end(gzipSync(echo));
    if (url.endsWith("/echo-zstd")) return response.setHeader("content-encoding", "zstd").end(echo);
    if (url.endsWith("/echo-bytes")) {
      for (const byte of echo) await new Promise((next) => response.write(byte, () => setImmediate(next)));
      return response.end();
    }
    if (url.endsWith("/away")) return response.writeHead(302, { location: `${origin}/public/x` }).end();
    response.end(JSON.stringify({ done: `${method} ${url}` }));
  };
  return Object.assign(listener, { seen });
}

export function sshKey(type = "ed25519") {
  const file = `${folder()}/key`;
  execFileSync("ssh-keygen", ["-q", "-t", type, "-N", "", "-f", file]);
  return { file, secret: fs.readFileSync(file, "utf8"), public: fs.readFileSync(`${file}.pub`, "utf8").trim() };
}

/**
 * Starts sshd for each connection, as inetd would, as the user `git` of a user namespace, whose home is `root`.
 * A test may replace `hostKey`.
 */
export async function sshServer(root, clientKey) {
  const dir = folder({ authorized: clientKey.public, passwd: `git:x:1000:1000::${root}:/bin/sh\n` });
  const PATH = `${process.env.PATH}:${import.meta.dirname}/../../programs/unpacked/usr/bin`;
  const sshd = execSync("command -v sshd", { env: { PATH }, encoding: "utf8" }).trim();
  const server = { hostKey: sshKey(), sessions: 0 };
  const listener = net.createServer({ pauseOnConnect: true }, (socket) => {
    const options = [`AuthorizedKeysFile=${dir}/authorized`, "StrictModes=no", "AcceptEnv=GIT_PROTOCOL"];
    const args = [
      ...["--unshare-user", "--uid", "1000", "--dev-bind", "/", "/", "--ro-bind", `${dir}/passwd`, "/etc/passwd"],
      ...["--die-with-parent", sshd, "-ie", "-f", "/dev/null", "-h", server.hostKey.file],
      ...options.map((option) => `-o${option}`),
    ];
    const child = spawn("bwrap", args, { stdio: [socket, socket, "ignore"] }).on("exit", () => socket.destroy());
    atEnd(() => child.kill("SIGKILL"));
    server.sessions++;
  });
  return Object.assign(server, await listening(listener));
}
