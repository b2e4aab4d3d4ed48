// Copies folders of small files beside rsync over ssh, and runs one command beside ssh: near, and over a slow link.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { compared, interleaved, millisecondsOf } from "./measure.mjs";
import { DEVICE, lacking, namespaces, run, start, startPostern, startSshd, withScratch } from "./two-machines.mjs";

const DELAY = fileURLToPath(new URL("delay.mjs", import.meta.url));
const PORTS = { ssh: 22, postern: 7717, farSsh: 2222, farPostern: 7718 };

function sources(folder, count) {
  for (let n = 0; n < count; n++) {
    if (n % 30 === 0) fs.mkdirSync(`${folder}/d${n / 30}`, { recursive: true });
    fs.writeFileSync(`${folder}/d${Math.floor(n / 30)}/f${n}`, randomBytes(4096));
  }
  return folder;
}

export async function folders({ rounds, scale }) {
  const notRun = await lacking("sshd", "rsync");
  return (
    notRun ??
    withScratch(async (dir, children) => {
      const network = await namespaces(children);
      const [sshd, postern] = [await startSshd(children, dir, network), await startPostern(children, dir, network)];
      for (const [far, near] of [
        [PORTS.farSsh, PORTS.ssh],
        [PORTS.farPostern, PORTS.postern],
      ])
        await start(children, [...network.device, process.execPath, DELAY, DEVICE, `${far}`, `${near}`], /ready/);
      const peers = `${dir}/other/config/peers`;
      for (const name of fs.readdirSync(peers))
        fs.writeFileSync(
          `${peers}/${name}`,
          fs.readFileSync(`${peers}/${name}`, "utf8").replaceAll(`:${PORTS.postern}`, `:${PORTS.farPostern}`),
        );
      const ssh = (far) => [
        "ssh",
        ...sshd.options,
        "-o",
        `HostKeyAlias=${DEVICE}`,
        "-p",
        `${far ? PORTS.farSsh : PORTS.ssh}`,
      ];
      const laptop = (far) => postern.on(far ? "other" : "laptop");

      const rows = [];
      let made = 0;
      /** `targetOf` gives each side's folder for one round. */
      async function compare(measure, source, far, atMost, targetOf, times = rounds) {
        const timed = (side, command) => async () => {
          const target = targetOf(side);
          await run(["sync"]);
          const ms = await millisecondsOf(() => run(command(target)));
          await run(["diff", "-r", source, target]);
          return ms / 1000;
        };
        const { ours, theirs } = await interleaved(times, {
          ours: timed("ours", (target) => [...laptop(far), "cp", "-q", `${source}/.`, `device:${target}`]),
          theirs: timed("theirs", (target) => [
            ...network.laptop,
            "rsync",
            "-rt",
            "-e",
            ssh(far).join(" "),
            `${source}/`,
            `${DEVICE}:${target}`,
          ]),
        });
        rows.push(compared(`${measure}, beside rsync`, "s", ours, theirs, { atMost }));
      }
      // rsync's copies lie outside the grant, so that undo does not pay for them.
      const last = {};
      const fresh = (side) => {
        last[side] = `${dir}/${side === "ours" ? "work/" : ""}copy${++made}`;
        return last[side];
      };
      const few = sources(`${dir}/few`, 300);
      await compare("300 files of 4 KB, far", few, true, 1.5, fresh);
      await compare("The same again, one file changed", few, true, 1, (side) => {
        fs.writeFileSync(`${few}/d0/f0`, randomBytes(4096 + ++made));
        return last[side];
      });

      const answering = (command) => () =>
        millisecondsOf(async () => assert.match((await run(command)).stdout, /hello/));
      const { ours, theirs } = await interleaved(rounds, {
        ours: answering([...laptop(true), "call", "device", "shell_exec", '{"command":"echo hello"}']),
        theirs: answering([...network.laptop, ...ssh(true), DEVICE, "echo hello"]),
      });
      rows.push(compared("One far command from a shell, beside ssh", "ms", ours, theirs, { atMost: 0.7 }));

      const many = sources(`${dir}/many`, 10_000 * scale);
      for (const far of [false, true])
        await compare(`${10_000 * scale} files of 4 KB, ${far ? "far" : "near"}`, many, far, 3, fresh, 1);
      return rows;
    })
  );
}
