// Work that a paired laptop does, through postern's own commands.
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { createInterface } from "node:readline";
import { isDeepStrictEqual } from "node:util";
import { folder, treeOf, until } from "../device.mjs";

const isDraft = (name) => name.endsWith(".draft");
const failureOf = (work) =>
  work.then(
    () => undefined,
    (error) => error,
  );

/** A folder that keeps changing is mirrored to the device, and from there back, with --delete. */
export function copy({ tally, laptop, work }) {
  const [source, mirror, back] = [folder(), `${work}/laptop/mirror`, folder()];
  fs.mkdirSync(mirror);
  const versions = new Set();
  const versionOf = (name, content) => `${name} ${crypto.hash("sha256", content)}`;
  const filesOf = (dir) => treeOf(dir).filter(([name, , content]) => content !== false && !isDraft(name));

  function change(n) {
    const name = n % 3 ? `f${n}` : `d${n % 4}/f${n}`;
    if (tally.below(4) === 0) return fs.rmSync(`${source}/${name}`, { force: true });
    const content = crypto.randomBytes(n < 2 ? 200_000 : tally.below(3000)).toString("hex");
    fs.mkdirSync(`${source}/d${n % 4}`, { recursive: true });
    fs.writeFileSync(`${source}/${name}`, content);
    versions.add(versionOf(name, content));
  }

  async function cp(from, to, target) {
    const failure = await failureOf(laptop.ok("cp", "--delete", `${from}/.`, to));
    const files = filesOf(target);
    for (const [name, , content] of files)
      tally.holds(versions.has(versionOf(name, content)), "a copied file is whole", name);
    if (failure) throw failure;
    const names = (dir) => filesOf(dir).map(([name]) => name);
    tally.holds(isDeepStrictEqual(files, filesOf(source)), "a copy equals its source", [to, names(target)]);
    tally.count("folders mirrored");
  }

  return {
    async step() {
      for (const n of [1, ...Array.from({ length: 60 }, () => tally.below(150))]) change(n);
      await cp(source, "gateway:mirror", mirror);
      await cp("gateway:mirror", back, back);
    },
  };
}

/** It greets with a number that is new at each start, and echoes. */
const ECHO = `python3 -c '
import os, socketserver
run = os.urandom(4).hex().encode()
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.sendall(run)
        while data := self.request.recv(65536): self.request.sendall(data)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 3000), Echo)
print("ready", flush=True)
server.serve_forever()'`;
const GREETING_BYTES = 8;

/** One `postern forward` leads to a lasting process, which only a kill may end. */
export async function forward({ tally, laptop }) {
  let [forwarding, port, run] = [];

  async function startForward() {
    forwarding = laptop.spawn(["forward", "gateway", "0:3000"]);
    [, port] = await until(() => /listening on 127.0.0.1:(\d+)/.exec(forwarding.output.stdout));
  }

  /** Resolves with the greeting. */
  async function exchange() {
    const [sent, pieces] = [crypto.randomBytes(300_000), []];
    const socket = net.connect({ port, host: "127.0.0.1", allowHalfOpen: true });
    let missing = GREETING_BYTES + sent.length;
    socket.on("data", (piece) => {
      pieces.push(piece);
      missing -= piece.length;
      if (missing === 0) socket.end();
    });
    // Node reports a reset that comes right behind data as a plain end. A write tells the two apart.
    socket.on("end", () => missing > 0 && socket.end("?")).write(sent);
    const failure = await failureOf(once(socket, "close"));
    const all = Buffer.concat(pieces);
    const echoed = all.subarray(GREETING_BYTES);
    tally.holds(echoed.equals(sent.subarray(0, echoed.length)), "a forward changes no byte");
    if (failure) throw failure;
    tally.holds(missing === 0, "a forward that is cut resets its connection", missing);
    return String(all.subarray(0, GREETING_BYTES));
  }

  await startForward();
  return {
    async step() {
      tally.holds((await exchange()) === run, "a lasting process lasts");
      tally.count("connections forwarded");
    },
    async recover(fault) {
      const isNew = fault === "kills" || !run;
      if (isNew) await laptop.ok("call", "gateway", "shell_exec", JSON.stringify({ command: ECHO, name: "echo" }));
      const greeting = await until(() => {
        if (forwarding.exitCode !== null) throw new Error(`The forward has ended: ${forwarding.output.stderr}`);
        return exchange().catch(() => false);
      });
      if (isNew) run = greeting;
    },
  };
}

/** Changes with --on. One that was acknowledged holds, and one that was cut short is there whole or not at all. */
export async function operator({ tally, device, laptop, caller }) {
  const guest = await caller("guest", { tools: ["whoami", "web_fetch"], hosts: ["h1.invalid"] });
  await device.ok("config", "set", "policy.approvalsExpire", "1h");
  const changes = [
    {
      make: (n) => ["grant", "guest", "--tools", "whoami,web_fetch", "--hosts", `h${n}.invalid`],
      read: async () => /h(\d+)\.invalid/.exec((await guest.ok("whoami")).text),
    },
    {
      make: (n) => ["config", "set", "policy.approvalsExpire", `${n}h`],
      read: () => /"approvalsExpire": "(\d+)h"/.exec(fs.readFileSync(`${device.home}/config/postern.jsonc`, "utf8")),
    },
  ].map((change) => ({ ...change, possible: [1] }));
  let made = 1;
  return {
    async step() {
      const change = changes[++made % changes.length];
      change.possible.push(made);
      await laptop.okAtTerminal("--on", "gateway", ...change.make(made));
      change.possible = [made];
      tally.count("changes by a remote operator");
    },
    async recover(fault) {
      for (const { read, possible } of changes) {
        const found = Number((await read())?.[1]);
        tally.holds(possible.includes(found), `an operator's change outlives ${fault}`, [found, possible]);
      }
    },
  };
}

/** One `postern mcp` serves an editor throughout, and answers each request once. */
export async function bridge({ tally, laptop, work }) {
  const child = laptop.spawn(["mcp", "gateway"], { input: null });
  const answers = new Map();
  createInterface({ input: child.stdout }).on("line", (line) => {
    const { id, ...answer } = JSON.parse(line);
    tally.holds(id === undefined || !answers.has(id), "the bridge answers a request once", line);
    answers.set(id, answer);
  });
  const send = (message) => child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  let ids = 0;
  async function request(method, params) {
    const id = ++ids;
    send({ id, method, params });
    await until(() => answers.has(id) || child.exitCode !== null);
    tally.holds(answers.has(id), "the bridge outlives a fault", child.output.stderr);
    const { result, error } = answers.get(id);
    if (error || result.isError) throw new Error(error?.message ?? result.content[0].text);
    return result;
  }
  const call = async (name, args) => (await request("tools/call", { name, arguments: args })).content[0].text;
  const clientInfo = { name: "soak", version: "1" };
  await request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo });
  send({ method: "notifications/initialized" });

  // Each edit adds a line, so one that ran twice would show.
  const file = `${work}/laptop/edited.txt`;
  fs.writeFileSync(file, "END\n");
  const acknowledged = [];
  return {
    async step() {
      const line = `edit ${ids}`;
      await call("file_edit", { path: file, old: "END", new: `${line}\nEND` });
      acknowledged.push(line);
      const found = await call("file_search", { path: file, pattern: `^${line}$` });
      tally.holds(found.includes(line), "an editor reads what it wrote", found);
      tally.count("edits through the bridge");
    },
    finish() {
      const lines = fs.readFileSync(file, "utf8").split("\n");
      const distinct = new Set(lines);
      tally.holds(distinct.size === lines.length, "no edit runs twice");
      for (const line of acknowledged) tally.holds(distinct.has(line), "an acknowledged edit is there", line);
    },
  };
}
