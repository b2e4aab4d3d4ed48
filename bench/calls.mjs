// Small reads and the start, beside mcp-proxy in front of the official filesystem server.
import { Load, NEW, OLD, smallFile, timeToAnswer } from "./mcp-load.mjs";
import { compared, interleaved } from "./measure.mjs";
import { Bridge, FILE_SERVER, MODULES, Postern } from "./servers.mjs";

export async function calls({ rounds, scale }) {
  const { work, args, expected } = smallFile();
  const postern = await (await Postern.create({}, "--tools", "file_read", "--read", work)).start();
  const gateway = await Postern.create({}, "--tools", "fs_*");
  const program = ["--tool-folders", MODULES, "--", "node", FILE_SERVER, work];
  await gateway.run("connector", "add", "fs", "--read", work, ...program);
  await gateway.run("connector", "approve", "fs");
  await gateway.start();
  const bridge = await new Bridge(work).start();
  const rows = [];
  for (const revision of [OLD, NEW]) {
    const load = async (server, tool) =>
      (await new Load(server, revision, tool, args, expected).open()).warm(10_000 * scale);
    const [ours, theirs, connector] = [
      await load(postern, "file_read"),
      await load(bridge, "read_text_file"),
      await load(gateway, "fs_read_text_file"),
    ];
    const [many, few] = [3000 * scale, 1000 * scale];
    const figures = await interleaved(rounds, {
      ours: () => ours.rate(many, 16),
      theirs: () => theirs.rate(many, 16),
      connector: () => connector.rate(many, 16),
      oursAlone: () => ours.rate(few, 1),
      theirsAlone: () => theirs.rate(few, 1),
    });
    rows.push(
      compared(`1 KiB read, 16 at a time, MCP ${revision}`, "/s", figures.ours, figures.theirs, { atLeast: 1.2 }),
      compared(`1 KiB read, one at a time, MCP ${revision}`, "/s", figures.oursAlone, figures.theirsAlone, {}),
      compared(`The same server as a connector, MCP ${revision}`, "/s", figures.connector, figures.theirs, {}),
    );
  }
  await Promise.all([postern, gateway, bridge].map((server) => server.stop()));
  return rows;
}

export async function start({ rounds }) {
  const file = smallFile();
  const [postern, bridge] = [await Postern.create({}, "--role", "coder", "--write", file.work), new Bridge(file.work)];
  const { ours, theirs } = await interleaved(rounds, {
    ours: () => timeToAnswer(postern, "file_read", file),
    theirs: () => timeToAnswer(bridge, "read_text_file", file),
  });
  return [compared("Start to first answer", "ms", ours, theirs, {})];
}
