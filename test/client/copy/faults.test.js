import { once } from "node:events";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { folder, until } from "../../rig/index.js";
import { copyRig, draftsIn, expectBytes, MB, noise } from "./rig.js";

const { device, laptop, cable, work, here, copies, midway } = await copyRig({ options: { ownProcess: true } });
const WAYS = {
  up: { from: here, to: work, argsFor: (name) => [name, "gateway:"] },
  down: { from: work, to: here, argsFor: (name) => [`gateway:${name}`, "."] },
};

describe.each(Object.entries(WAYS))("%s", (way, { from, to, argsFor }) => {
  /** A source of 8 MB, and an old file in its way. */
  function prepare(word) {
    const [name, bytes] = [`${way}-${word}`, noise(8 * MB)];
    fs.writeFileSync(`${from}/${name}`, bytes);
    fs.writeFileSync(`${to}/${name}`, "old");
    return { bytes, source: `${from}/${name}`, target: `${to}/${name}`, args: argsFor(name) };
  }
  const partHasGrown = () => until(() => draftsIn(to).find((name) => fs.statSync(`${to}/${name}`).size > 200_000));

  test("a copy outlasts a crash of the device", async () => {
    const { bytes, target, args } = prepare("crash");
    const { code, stderr } = await midway(args, async () => {
      await device.stop("SIGKILL");
      cable.cut();
      expectBytes(target, "old");
      await device.serve();
    });
    expect([code, stderr]).toEqual([0, expect.stringContaining("is lost. Trying again")]);
    expectBytes(target, bytes);
    expect(draftsIn(to)).toEqual([]);
  });

  test("a copy that was killed goes on where it stopped", async () => {
    const { bytes, target, args } = prepare("killed");
    const held = cable.holdAfter(6 * MB);
    const child = laptop.spawn(["cp", ...args], { cwd: here });
    await held;
    const had = fs.statSync(`${to}/${await partHasGrown()}`).size;
    child.kill("SIGKILL");
    await once(child, "close");
    cable.cut();
    cable.mend();
    const before = cable.bytes;
    await copies(...args);
    expect(cable.bytes - before).toBeLessThan(bytes.length - had + 100_000);
    expectBytes(target, bytes);
    expect(draftsIn(to)).toEqual([]);
  });

  test("Ctrl-C in a folder prints the command that goes on, which makes no second folder inside it", async () => {
    const [name, bytes] = [`${way}-folder`, noise(8 * MB)];
    fs.mkdirSync(`${from}/${name}`);
    fs.writeFileSync(`${from}/${name}/big`, bytes);
    const held = cable.holdAfter(2 * MB);
    const args = way === "up" ? [name, "gateway:stopped"] : [`gateway:${name}`, "stopped"];
    const child = laptop.spawn(["cp", ...args], { cwd: here });
    await held;
    child.kill("SIGINT");
    const [said, [, signal]] = await Promise.all([text(child.stderr), once(child, "close")]);
    cable.cut();
    cable.mend();
    expect(signal).toBe("SIGINT");
    await copies(.../Go on with: postern cp (.*)/.exec(said)[1].split(" "));
    expect(fs.readdirSync(`${to}/stopped`)).toEqual(["big"]);
    expectBytes(`${to}/stopped/big`, bytes);
  });

  test("a link that stays down ends with exit 3, and a newer source clears the leftover", async () => {
    const { source, target, args } = prepare("down");
    const { code, stderr } = await midway(["--wait", "0s", ...args], async (copying) => {
      cable.cut();
      await copying;
    });
    expect([code, stderr]).toEqual([3, expect.stringContaining("Run the same command again")]);
    expect(draftsIn(to)).toHaveLength(1);
    const newer = noise(MB);
    fs.writeFileSync(source, newer);
    await copies(...args);
    expectBytes(target, newer);
    expect(draftsIn(to)).toEqual([]);
  });

  test("a source that changes leaves the old file whole", async () => {
    const { source, target, args } = prepare("changing");
    fs.appendFileSync(source, noise(8 * MB));
    const { code, stderr } = await midway(args, () => fs.writeFileSync(source, "x", { flag: "r+" }));
    expect([code, stderr]).toEqual([1, expect.stringContaining("changed during the copy")]);
    expectBytes(target, "old");
    expect(draftsIn(to)).toEqual([]);
  });

  test("a part-file that was damaged fails the SHA-256", async () => {
    const { target, args } = prepare("damaged");
    await midway(["--wait", "0s", ...args], async (copying) => {
      await partHasGrown();
      cable.cut();
      await copying;
    });
    fs.writeFileSync(`${to}/${draftsIn(to)[0]}`, "damage", { flag: "r+" });
    const { code, stderr } = await laptop.run(["cp", ...args], { cwd: here });
    expect([code, stderr]).toEqual([1, expect.stringContaining("SHA-256")]);
    expectBytes(target, "old");
    expect(draftsIn(to)).toEqual([]);
  });
});

/** Runs a command where a folder is a disk of 12 MB that holds the file `old`. */
const onSmallDisk = (dir, then = 'exec "$@"') => [
  ...["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--size", String(12 * MB), "--tmpfs", dir],
  ...["sh", "-c", `printf old > ${dir}/old && ${then}`, "sh"],
];

test("a full disk on the device, at the start or on the way, leaves the old file whole", async () => {
  const small = folder();
  const rig = await copyRig({ work: small, options: { wrapper: onSmallDisk(small) } });
  const call = (tool, args) => rig.laptop.ok("call", "gateway", tool, JSON.stringify(args));
  fs.writeFileSync(`${rig.here}/huge`, noise(13 * MB));
  expect(await rig.fails(1, "huge", "gateway:old")).toContain("the disk is full. The copy needs 13000000 more bytes");
  fs.truncateSync(`${rig.here}/huge`, 8 * MB);
  const { code, stderr } = await rig.midway(["huge", "gateway:old"], async () => {
    const other = await rig.device.caller("--role", "coder", "--write", small);
    await other.ok("file_write", { path: "filler", content: "x".repeat(6 * MB) });
  });
  expect([code, stderr]).toEqual([1, expect.stringContaining("the disk is full")]);
  expect(await call("file_read", { path: "old" })).toContain("1\told");
  // The part-file has given its room back.
  fs.truncateSync(`${rig.here}/huge`, 5 * MB);
  await rig.copies("huge", "gateway:new");
});

test("a full disk on this machine leaves the old file whole", async () => {
  const small = folder();
  fs.writeFileSync(`${work}/huge`, noise(13 * MB));
  const wrapper = onSmallDisk(small, `"$@"; echo $? $(ls -A ${small}) $(cat ${small}/old)`);
  const { stdout, stderr } = await laptop.run(["cp", "gateway:huge", `${small}/old`], { wrapper });
  expect([stdout, stderr]).toEqual(["1 old old\n", expect.stringContaining("the disk is full")]);
});

test("the backup that a failed write in place points to outlasts later copies, however old it is", async () => {
  const [target, bytes] = [folder({ model: "old content" }), noise(MB)];
  fs.writeFileSync(`${work}/model`, bytes);
  // No rename can keep the file's owner, and the disk fails once the old file is written to.
  const faults = `import fs from "node:fs";
    const truncate = fs.ftruncateSync;
    const fail = () => { throw new Error("EIO"); };
    fs.fchownSync = fail;
    fs.ftruncateSync = (fd, size) => (fs.readlinkSync("/proc/self/fd/" + fd).endsWith("/model") ? fail : truncate)(fd, size);`;
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(faults)}` };
  const said = await text(laptop.spawn(["cp", "gateway:model", target], { env }).stderr);
  const [, backup] = /The old content is in (.+)\.$/m.exec(said);
  fs.utimesSync(backup, 0, 0);
  await copies("gateway:model", target);
  expectBytes(`${target}/model`, bytes);
  expectBytes(backup, "old content");
});
