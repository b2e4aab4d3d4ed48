// What a large file costs, from the kernel's own counts for the service.
import fs from "node:fs";
import { expect, test } from "vitest";
import { desk, numbered } from "./rig.js";

const MIB = 1024 * 1024;
const { device, caller, work, put } = await desk({ options: { ownProcess: true } });
const proc = (name) => `/proc/${device.process.pid}/${name}`;
const figure = (file, name) => Number(new RegExp(`${name}:\\s+(\\d+)`).exec(fs.readFileSync(proc(file), "utf8"))[1]);

async function measured(tool, args) {
  fs.writeFileSync(proc("clear_refs"), "5");
  const [read, held] = [figure("io", "rchar"), figure("status", "VmRSS")];
  const text = await caller.ok(tool, args);
  return { text, read: figure("io", "rchar") - read, added: (figure("status", "VmHWM") - held) * 1024 };
}

// Two million lines of 100 bytes.
const filler = `${"filler ".repeat(14)}.\n`.repeat(10_000);
for (let block = 0; block < 200; block++) {
  fs.appendFileSync(`${work}/big.log`, block === 149 ? `${filler.slice(100)}${"the one".padEnd(99, ".")}\n` : filler);
}
await caller.ok("file_read", { path: put("warm", "up") });

test("the tails of 200 MB and of 2 GB cost the same", async () => {
  const costs = [];
  for (const size of [200e6, 2e9]) {
    const name = put(`${size}.log`, "");
    fs.truncateSync(`${work}/${name}`, size);
    fs.appendFileSync(`${work}/${name}`, numbered(100));
    const { text, read, added } = await measured("file_read", { path: name, tail: 2 });
    expect(text).toMatch(/^line 99\nline 100\n\[/);
    expect(added).toBeLessThan(50 * MIB);
    costs.push(read);
  }
  expect(costs[0]).toBeLessThan(MIB / 8);
  // The count includes the request itself, which differs by a few bytes.
  expect(Math.abs(costs[0] - costs[1])).toBeLessThan(512);
});

test("line 1,500,000 of 200 MB is read, found and edited in bounded memory", { tags: "slow" }, async () => {
  for (const [tool, args, expected] of [
    ["file_read", { offset: 1_500_000, limit: 1 }, /^1500000\tthe one\./],
    ["file_search", { pattern: "the one" }, /^big.log\n1500000:the one\.+$/],
    ["file_edit", { old: "the one", new: "this one" }, /@@ -1499997,7 \+1499997,7 @@/],
  ]) {
    const { text, added } = await measured(tool, { path: "big.log", ...args });
    expect(text).toMatch(expected);
    expect(added, tool).toBeLessThan(50 * MIB);
  }
  expect(fs.statSync(`${work}/big.log`).size).toBe(200e6 + 1);
});
