// An editor's reads and a forwarded port, beside the same through ssh, between two network namespaces.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { smallFile } from "./mcp-load.mjs";
import { compared, interleaved, millisecondsOf } from "./measure.mjs";
import { FILE_SERVER } from "./servers.mjs";
import { DEVICE, lacking, run, start, twoMachines } from "./two-machines.mjs";

/** The official client on a server's stdio. Resolves with a function that gives the milliseconds for each read. */
async function editorOn([command, ...args], name, { args: input, expected }, clients) {
  const client = new Client({ name: "bench", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, stderr: "ignore" }));
  clients.push(client);
  return async (count, atOnce) => {
    let left = count;
    const lane = async () => {
      while (left-- > 0) {
        const { isError, content } = await client.callTool({ name, arguments: input });
        assert.ok(!isError && content[0].text.includes(expected), content[0].text);
      }
    };
    return (await millisecondsOf(() => Promise.all(Array.from({ length: atOnce }, lane)))) / count;
  };
}

export async function editor({ rounds, scale }) {
  return (
    (await lacking("sshd")) ??
    twoMachines(async ({ dir, network, ssh, laptop }) => {
      const [file, clients, rows] = [smallFile(`${dir}/work`), [], []];
      for (const [measure, far, atOnce, count, atMost] of [
        ["An editor's near read of 1 KiB", false, 1, 1000, 3.5],
        ["The same, 16 at a time", false, 16, 3000, 3.5],
        ["An editor's far read", true, 1, 40, 1.1],
      ]) {
        const server = [...network.laptop, ...ssh(far), DEVICE, process.execPath, FILE_SERVER, file.work];
        const bridged = await editorOn([...laptop(far), "mcp", "device"], "file_read", file, clients);
        const direct = await editorOn(server, "read_text_file", file, clients);
        for (const reads of [bridged, direct]) await reads((far ? 1500 : 10_000) * scale, 16);
        const { ours, theirs } = await interleaved(rounds, {
          ours: () => bridged(count * scale, atOnce),
          theirs: () => direct(count * scale, atOnce),
        });
        rows.push(compared(`${measure}, beside server-filesystem through ssh`, "ms", ours, theirs, { atMost }));
        await Promise.all(clients.splice(0).map((client) => client.close()));
      }
      return rows;
    })
  );
}

export async function forward({ rounds, scale }) {
  return (
    (await lacking("sshd", "socat")) ??
    twoMachines(async ({ dir, children, network, ssh, laptop }) => {
      const [file, megabytes] = [`${dir}/work/served`, 500 * scale];
      await fs.promises.writeFile(file, Array(megabytes).fill(crypto.randomBytes(1_000_000)), { flush: true });
      // One server is in postern's sandbox, and the other on the device itself.
      const serve = `socat -d -d -U -b 262144 TCP-LISTEN:8000,bind=127.0.0.1,fork,reuseaddr OPEN:${file}`;
      const lasting = JSON.stringify({ command: serve, name: "server", wait_s: 1 });
      await run([...laptop(false), "call", "device", "shell_exec", lasting]);
      await start(children, [...network.device, ...serve.split(" ")], /listening on/);
      await start(children, [...laptop(false), "forward", "device", "8001:8000"], /listening on/);
      const tunnel = ["-L", "8002:127.0.0.1:8000", DEVICE, "echo ready; cat"];
      await start(children, [...network.laptop, ...ssh(false), ...tunnel], /ready/);
      const through = (port) => async () => {
        const download = `socat -u -b 262144 TCP:127.0.0.1:${port} - | cmp - ${file}`;
        return (1000 * megabytes) / (await millisecondsOf(() => run([...network.laptop, "sh", "-c", download])));
      };
      const { ours, theirs } = await interleaved(rounds, { ours: through(8001), theirs: through(8002) });
      return [compared("A forward's throughput, beside ssh -L", "MB/s", ours, theirs, { atLeast: 0.5 })];
    })
  );
}
