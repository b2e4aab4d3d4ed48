// @module-tag slow
import fc from "fast-check";
import { expect, test } from "vitest";
import { Device } from "../rig/index.js";
import { coderOn } from "../sandbox/commands.js";
import { idOf, treeOf } from "./tree.js";

const path = fc.array(fc.constantFrom("a", "b", "c"), { minLength: 1, maxLength: 3 }).map((parts) => parts.join("/"));
const word = fc.constantFrom("one", "two", "three");
const line = (strings, ...parts) => fc.tuple(...parts).map((values) => String.raw({ raw: strings }, ...values));

/** Most of these fail on a given tree, and the rest turn files, folders and links into one another. */
const step = fc.oneof(
  line`echo ${word} > ${path}`,
  line`echo ${word} >> ${path}`,
  line`mkdir -p ${path}`,
  line`rm -rf ${path}`,
  line`mv ${path} ${path}`,
  line`cp -a ${path} ${path}`,
  line`ln -sfn ${path} ${path}`,
  line`chmod ${fc.constantFrom("700", "755", "500", "1777")} ${path}`,
);
const call = fc.oneof(
  {
    weight: 3,
    arbitrary: fc
      .array(step, { minLength: 1, maxLength: 6 })
      .map((steps) => ["shell_exec", { command: steps.join("; ") }]),
  },
  fc.record({ path, content: word }).map((args) => ["file_write", args]),
);

test("random changes are undone to an identical tree, one by one or all at once, and so is the undo", async () => {
  const device = await Device.serving();
  const coder = await coderOn(device, { "a/a": "1", "a/b/c": "2", b: "3", "c/c/c": "4" }, "--mode", "auto");
  let undone = 0;
  await fc.assert(
    fc.asyncProperty(fc.array(call, { minLength: 1, maxLength: 4 }), fc.boolean(), async (calls, atOnce) => {
      // Device time may differ a little from this clock, so `since` lies well between the last run and this one.
      await device.clock.advance(2000);
      const since = new Date(device.clock.now() - 1000).toISOString();
      const done = [];
      for (const [tool, args] of calls)
        done.push({ before: treeOf(coder.work), id: idOf(await coder.call(tool, args)) });
      const last = treeOf(coder.work);
      if (atOnce) {
        const undo = await device.json("undo", "--caller", coder.name, "--since", since);
        expect(treeOf(coder.work)).toEqual(done[0].before);
        if (undo.id) await device.ok("undo", undo.id);
        return void expect(treeOf(coder.work)).toEqual(last);
      }
      for (const { before, id } of done.reverse()) {
        const { text } = await coder.call("file_undo", { id });
        undone += Number(text.startsWith("Undone"));
        expect(treeOf(coder.work), text).toEqual(before);
      }
    }),
    { seed: Number(process.env.SEED ?? 1), numRuns: Number(process.env.RUNS ?? 60), endOnFailure: true },
  );
  expect(undone).toBeGreaterThan(20);
});
