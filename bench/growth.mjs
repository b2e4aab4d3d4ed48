// Whether ten times as much of something slows a call or the start.
import fs from "node:fs";
import { Load, NEW, smallFile, timeToAnswer } from "./mcp-load.mjs";
import { compared, interleaved } from "./measure.mjs";
import { folder, Postern } from "./servers.mjs";

const manyTools = (count) => `
  require("readline").createInterface(process.stdin).on("line", (line) => {
    const { id, method, params } = JSON.parse(line);
    const tool = (_, n) => ({ name: "t" + n, description: "Tool " + n, inputSchema: { type: "object", properties: { a: { type: "string" } } } });
    const result = {
      initialize: { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "many", version: "1" } },
      "tools/list": { tools: Array.from({ length: ${count} }, tool) },
    }[method];
    if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...(result ? { result } : { error: { code: -32601, message: "" } }) }));
  });`;

/** For each thing: how many the smaller device has, and how a device comes to have them. */
const GROWING = {
  peers: [50, (device, count) => device.addPeers(count, { role: "reader" })],
  tools: [
    40,
    async (device, count) => {
      const dir = folder();
      fs.writeFileSync(`${dir}/many.cjs`, manyTools(count));
      await device.run("connector", "add", "many", "--tool-folders", dir, "--", "node", `${dir}/many.cjs`);
      await device.run("connector", "approve", "many");
    },
  ],
  files: [
    5000,
    (_, count, { work }) => {
      for (let n = 0; n < count; n++) {
        fs.mkdirSync(`${work}/d${Math.floor(n / 100)}`, { recursive: true });
        fs.writeFileSync(`${work}/d${Math.floor(n / 100)}/f${n}.txt`, "");
      }
    },
  ],
  // A call leaves two records.
  records: [
    8000,
    (device, count, { args, expected }) => new Load(device, NEW, "file_read", args, expected).warm(count / 2),
  ],
};

export async function growth({ rounds, scale }) {
  const rows = [];
  for (const [what, [few, grow]] of Object.entries(GROWING)) {
    const sides = [];
    for (const count of [few * scale, 10 * few * scale]) {
      const file = smallFile();
      const device = await (
        await Postern.create({}, "--tools", "file_read,shell_exec,many_*", "--write", file.work)
      ).start();
      await grow(device, count, file);
      await device.stop();
      sides.push({ device, file, count });
    }
    const [small, large] = sides;
    const row = async (name, times, measure) => {
      const figures = await interleaved(times, { small: () => measure(small), large: () => measure(large) });
      rows.push(
        compared(`${name} with ${large.count} ${what}, beside ${small.count}`, "ms", figures.large, figures.small, {
          atMost: 1.2,
        }),
      );
    };
    await row("The start", rounds, ({ device, file }) => timeToAnswer(device, "file_read", file));
    for (const side of sides) {
      const { args, expected } = side.file;
      side.read = await new Load(await side.device.start(), NEW, "file_read", args, expected).warm(2000 * scale);
      side.run = new Load(side.device, NEW, "shell_exec", { command: "/bin/echo ran" }, "ran");
    }
    await row("A read", rounds, async ({ read }) => (await read.time(200)) / 200);
    if (what === "files") {
      for (const { run } of sides) await run.time(20);
      await row("A command", rounds, async ({ run }) => (await run.time(50)) / 50);
    }
    await Promise.all(sides.map(({ device }) => device.stop()));
  }
  return rows;
}
