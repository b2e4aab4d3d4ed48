// A laptop and a device in two network namespaces, with sshd and postern on the device.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const BUNDLE = fileURLToPath(new URL("../build/postern.mjs", import.meta.url));
const DELAY = fileURLToPath(new URL("delay.mjs", import.meta.url));
const PORTS = { ssh: 22, postern: 7717, farSsh: 2222, farPostern: 7718 };
/** These exist only inside the two namespaces. */
const LAPTOP = "10.77.0.1";
export const DEVICE = "10.77.0.2";
const env = {
  PATH: `${process.env.PATH}:/usr/sbin:${fileURLToPath(new URL("../test/programs/unpacked/usr/bin", import.meta.url))}`,
};

export const run = ([program, ...args]) => promisify(execFile)(program, args, { env });

/** Starts a program, and waits until it has said that it is ready. */
export async function start(children, [program, ...args], ready) {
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
export async function namespaces(children) {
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

export async function startSshd(children, dir, { laptop, device }) {
  for (const key of ["host", "user"]) await run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", `${dir}/${key}`]);
  const config = [
    ...[`ListenAddress ${DEVICE}`, `HostKey ${dir}/host`, `AuthorizedKeysFile ${dir}/user.pub`, "PidFile none"],
    ...["StrictModes no", "UsePAM no", "PasswordAuthentication no", "Subsystem sftp internal-sftp"],
  ];
  fs.writeFileSync(`${dir}/sshd_config`, config.join("\n"));
  fs.writeFileSync(`${dir}/known`, `${DEVICE} ${fs.readFileSync(`${dir}/host.pub`)}`);
  // An sshd that was only unpacked lacks its user, so its own mount namespace gets one.
  fs.writeFileSync(
    `${dir}/passwd`,
    `${fs.readFileSync("/etc/passwd")}sshd:x:65533:65534::/run/sshd:/usr/sbin/nologin\n`,
  );
  const serve = `mount --bind ${dir}/passwd /etc/passwd && mount -t tmpfs none /run && mkdir /run/sshd && exec "$(command -v sshd)" -D -e -f ${dir}/sshd_config`;
  const { pid } = await start(children, [...device, "unshare", "--mount", "sh", "-c", serve], /Server listening/);
  const options = ["-F", "none", "-i", `${dir}/user`, "-o", `UserKnownHostsFile=${dir}/known`, "-o", "BatchMode=yes"];
  return { pid, options, command: [...laptop, "scp", "-q", ...options], peer: DEVICE };
}

export async function startPostern(children, dir, { laptop, device }) {
  const postern = (inside, home) => [...inside, process.execPath, BUNDLE, "--home", `${dir}/${home}`];
  const grant = ["--listen", DEVICE, "--role", "coder", "--write", `${dir}/work`, "--json"];
  for (const name of ["laptop", "other"]) {
    const { invitation } = JSON.parse((await run([...postern(device, "device"), "invite", name, ...grant])).stdout);
    if (name === "laptop") await start(children, [...postern(device, "device"), "serve"], /listening on/);
    await run([...postern(laptop, name), "join", invitation, "--name", "device"]);
  }
  const on = (home) => postern(laptop, home);
  return { pid: children.at(-1).pid, on, command: [...on("laptop"), "cp", "-q"], peer: "device" };
}

/** Runs `work` with a scratch folder and a list of the processes that it starts, and ends those. */
export async function withScratch(work) {
  const [dir, children] = [fs.mkdtempSync(path.join(os.tmpdir(), "postern-bench-")), []];
  try {
    fs.mkdirSync(`${dir}/work`);
    return await work(dir, children);
  } finally {
    const running = children.filter(({ exitCode, signalCode }) => exitCode === null && signalCode === null);
    await Promise.all(running.map((child) => child.kill() && once(child, "exit")));
    fs.rmSync(dir, { recursive: true, force: true });
  }
}

/** Runs `work` with sshd and postern on the device. `ssh(far)` and `laptop(far)` start a command line on the laptop. */
export const twoMachines = (work) =>
  withScratch(async (dir, children) => {
    const network = await namespaces(children);
    const [sshd, postern] = [await startSshd(children, dir, network), await startPostern(children, dir, network)];
    for (const [far, near] of [
      [PORTS.farSsh, PORTS.ssh],
      [PORTS.farPostern, PORTS.postern],
    ])
      await start(children, [...network.device, process.execPath, DELAY, DEVICE, `${far}`, `${near}`], /ready/);
    const pin = `${dir}/other/config/peers/device.json`;
    fs.writeFileSync(pin, fs.readFileSync(pin, "utf8").replaceAll(`:${PORTS.postern}`, `:${PORTS.farPostern}`));
    const port = (far) => ["-o", `HostKeyAlias=${DEVICE}`, "-p", `${far ? PORTS.farSsh : PORTS.ssh}`];
    const ssh = (far) => ["ssh", ...sshd.options, ...port(far)];
    return work({ dir, children, network, postern, ssh, laptop: (far) => postern.on(far ? "other" : "laptop") });
  });

/** Why these cannot run here, if they cannot. */
export async function lacking(...programs) {
  const found = await Promise.allSettled(programs.map((program) => run(["which", program])));
  const isReady = process.getuid() === 0 && found.every(({ status }) => status === "fulfilled");
  return isReady ? undefined : [[`Not run. It needs root, ${programs.join(", ")}.`, "", "", "", ""]];
}
