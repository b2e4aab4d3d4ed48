// Copies one large file each way with `postern cp` over pinned TLS, and with scp, between two network namespaces.
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import { bounded, compared, mebibytesOf } from "./measure.mjs";
import { lacking, namespaces, run, start, startPostern, startSshd, withScratch } from "./two-machines.mjs";

const LIBRARY = new URL("../build/library.mjs", import.meta.url);

const rounded = (value) => Math.round(value * 100) / 100;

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
  return withScratch(async (dir, children) => {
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
  });
}

export async function copy({ rounds, scale }) {
  const notRun = await lacking("sshd", "time");
  if (notRun) return notRun;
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
