// Copies one large file each way with `postern cp` over pinned TLS, and with scp, between two network namespaces.
import { execFile, spawn } from "node:child_process";
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { bounded, compared, mebibytesOf } from "./measure.mjs";

const BUNDLE = fileURLToPath(new URL("../build/postern.mjs", import.meta.url));
const LIBRARY = new URL("../build/library.mjs", import.meta.url);
/** These exist only inside the two namespaces. */
const [LAPTOP, DEVICE] = ["10.77.0.1", "10.77.0.2"];
const env = { PATH: `${process.env.PATH}:/usr/sbin` };

const run = ([program, ...args]) => promisify(execFile)(program, args, { env });
const rounded = (value) => Math.round(value * 100) / 100;

/** Starts a program, and waits until it has said that it is ready. */
async function start(children, [program, ...args], ready) {
  const child = spawn(program, args, { env });
  children.push(child);
  let said = "";
  await new Promise((resolve, reject) => {
    child.on("error", reject).on("exit", () => reject(new Error(`${args.join(" ")} ended: ${said}`)));
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        said += chunk;
        if (ready.test(said)) resolve();
      });
    }
  });
  return child;
}

/** Two new namespaces with a cable between them. Returns, for each, what puts a command inside it. */
async function namespaces(children) {
  const hold = () => start(children, ["unshare", "--net", "sh", "-c", "echo ready; exec cat"], /ready/);
  const [a, b] = [await hold(), await hold()];
  const [laptop, device] = [a, b].map(({ pid }) => ["nsenter", `--net=/proc/${pid}/ns/net`]);
  await run([...laptop, "ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", `${b.pid}`]);
  const up = (address) => `ip address add ${address}/24 dev cable && ip link set cable up && ip link set lo up`;
  await run([...laptop, "sh", "-c", up(LAPTOP)]);
  await run([...device, "sh", "-c", up(DEVICE)]);
  // An address counts only once the kernel has seen the cable's carrier.
  while (!(await run([...device, "ip", "link", "show", "cable"])).stdout.includes("state UP"));
  return { laptop, device };
}

async function startSshd(children, dir, { laptop, device }) {
  for (const key of ["host", "user"]) await run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", `${dir}/${key}`]);
  const config = [
    ...[`ListenAddress ${DEVICE}`, `HostKey ${dir}/host`, `AuthorizedKeysFile ${dir}/user.pub`, "PidFile none"],
    ...["StrictModes no", "UsePAM no", "PasswordAuthentication no", "Subsystem sftp internal-sftp"],
  ];
  fs.writeFileSync(`${dir}/sshd_config`, config.join("\n"));
  fs.writeFileSync(`${dir}/known`, `${DEVICE} ${fs.readFileSync(`${dir}/host.pub`)}`);
  const serve = `mount -t tmpfs none /run && mkdir /run/sshd && exec "$(command -v sshd)" -D -e -f ${dir}/sshd_config`;
  const { pid } = await start(children, [...device, "unshare", "--mount", "sh", "-c", serve], /Server listening/);
  const options = ["-F", "none", "-i", `${dir}/user`, "-o", `UserKnownHostsFile=${dir}/known`, "-o", "BatchMode=yes"];
  return { pid, command: [...laptop, "scp", "-q", ...options], peer: DEVICE };
}

async function startPostern(children, dir, { laptop, device }) {
  const postern = (inside, home) => [...inside, process.execPath, BUNDLE, "--home", `${dir}/${home}`];
  const grant = ["--listen", DEVICE, "--role", "coder", "--write", `${dir}/work`, "--json"];
  for (const name of ["laptop", "other"]) {
    const { invitation } = JSON.parse((await run([...postern(device, "device"), "invite", name, ...grant])).stdout);
    if (name === "laptop") await start(children, [...postern(device, "device"), "serve"], /listening on/);
    await run([...postern(laptop, name), "join", invitation, "--name", "device"]);
  }
  return { pid: children.at(-1).pid, command: [...postern(laptop, "laptop"), "cp", "-q"], peer: "device" };
}

/** Seconds, and the client's peak memory. */
async function timed({ command }, from, to) {
  const started = performance.now();
  const { stderr } = await run(["time", "-f", "%M", ...command, from, to]);
  return { seconds: (performance.now() - started) / 1000, clientMib: stderr.trim().split("\n").at(-1) / 1024 };
}

/** Another caller's slowest small call while `work` runs, in milliseconds. */
async function slowestCallDuring(children, dir, { laptop }, work) {
  const script = `
    import { signingFetch } from ${JSON.stringify(LIBRARY)};
    const fetch = signingFetch("device", { home: process.argv[1] });
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "whoami" } });
    const call = () => fetch(fetch.url + "/mcp", { method: "POST", body, headers: { "content-type": "application/json" } });
    for (let warm = 0; warm < 50; warm++) await call();
    let slowest = 0;
    process.stdin.on("end", () => process.stdout.write(String(slowest), () => process.exit())).resume();
    console.error("ready");
    for (;;) {
      const started = performance.now();
      await call();
      slowest = Math.max(slowest, performance.now() - started);
      await new Promise((resolve) => setTimeout(resolve, 20));
    }`;
  const node = [process.execPath, "--input-type=module", "-e", script, `${dir}/other`];
  const caller = await start(children, [...laptop, ...node], /ready/);
  await work();
  caller.stdin.end();
  return Number((await once(caller.stdout, "data"))[0]);
}

async function measure({ megabytes, rounds }) {
  const [dir, children] = [fs.mkdtempSync(path.join(os.tmpdir(), "postern-bench-")), []];
  try {
    fs.mkdirSync(`${dir}/work`);
    const block = crypto.randomBytes(1_000_000);
    await fs.promises.writeFile(`${dir}/source`, Array(megabytes).fill(block), { flush: true });
    fs.writeFileSync(`${dir}/tiny`, "x");
    const network = await namespaces(children);
    const tools = {
      scp: await startSshd(children, dir, network),
      postern: await startPostern(children, dir, network),
    };
    const { postern } = tools;
    const small = await timed(postern, `${dir}/tiny`, `device:tiny`);
    const idleMib = mebibytesOf(postern.pid, "VmRSS");
    fs.writeFileSync(`/proc/${postern.pid}/clear_refs`, "5");

    const runs = { up: { scp: [], postern: [] }, down: { scp: [], postern: [] } };
    for (let round = 0; round < rounds; round++) {
      for (const [name, tool] of round % 2 ? Object.entries(tools).reverse() : Object.entries(tools)) {
        const there = `${tool.peer}:${dir}/work/file`;
        runs.up[name].push(await timed(tool, `${dir}/source`, there));
        // scp leaves its bytes unwritten, which the next copy would pay for.
        await run(["sync", `${dir}/work/file`]);
        runs.down[name].push(await timed(tool, there, `${dir}/back`));
        await run(["cmp", `${dir}/source`, `${dir}/back`]);
        for (const copy of [`${dir}/work/file`, `${dir}/back`]) fs.rmSync(copy);
      }
    }
    const deviceAddedMib = rounded(mebibytesOf(postern.pid, "VmHWM") - idleMib);
    const slowestCallMs = await slowestCallDuring(children, dir, network, async () => {
      await timed(postern, `${dir}/source`, "device:file");
      await timed(postern, "device:file", `${dir}/back`);
    });

    const figures = (way) => {
      const secondsOf = (name) => runs[way][name].map(({ seconds }) => seconds);
      return {
        ours: secondsOf("postern"),
        theirs: secondsOf("scp"),
        clientAddedMib: rounded(Math.max(...runs[way].postern.map(({ clientMib }) => clientMib)) - small.clientMib),
      };
    };
    return {
      megabytes,
      up: figures("up"),
      down: figures("down"),
      deviceAddedMib,
      slowestCallMs: rounded(slowestCallMs),
    };
  } finally {
    const running = children.filter(({ exitCode, signalCode }) => exitCode === null && signalCode === null);
    await Promise.all(running.map((child) => child.kill() && once(child, "exit")));
    fs.rmSync(dir, { recursive: true, force: true });
  }
}

export async function copy({ rounds, scale }) {
  if (process.getuid() !== 0 || !fs.existsSync("/usr/sbin/sshd") || !fs.existsSync("/usr/bin/time")) {
    return [["Copying: not run. It needs root, sshd and GNU time.", "", "", "", ""]];
  }
  const { megabytes, up, down, deviceAddedMib, slowestCallMs } = await measure({ megabytes: 1000 * scale, rounds });
  return [
    ...Object.entries({ up, down }).map(([way, { ours, theirs }]) =>
      compared(`Copying ${megabytes} MB ${way}, beside scp`, "s", ours, theirs, { atMost: 2 }),
    ),
    bounded("Memory that a copy adds, on the device", "MiB", deviceAddedMib, 96),
    bounded("Memory that a copy adds, on the laptop", "MiB", Math.max(up.clientAddedMib, down.clientAddedMib), 96),
    ["Another caller's slowest call during a copy", `${Math.round(slowestCallMs)} ms`, "", "", ""],
  ];
}
