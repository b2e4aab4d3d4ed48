import fs from "node:fs";
import { expect, test } from "vitest";
import { caughtUp } from "../../../src/lib/fs/watch.ts";
import { MaskScanner } from "../../../src/sandbox/masks/scanner.ts";
import { RuleSet } from "../../../src/trust/labels/rules.ts";
import { folder } from "../../rig/index.js";

test("a burst of changes is read once, also by two large surveys, which then rest", async () => {
  const names = Array.from({ length: 2100 }, (_, index) => `${index}`);
  const root = folder(Object.fromEntries(names.map((name) => [`${name}/a`, ""])));
  const labels = {
    of: (path) => new RuleSet([]).labelling(path, [], () => false).label,
    hasAcceptedUnder: () => false,
    ofAllIn: () => undefined,
  };
  const sight = { labels, hides: ({ level }) => level === "secret" };
  const scanners = [new MaskScanner([root], sight), new MaskScanner([root], sight)];
  const looks = async () => {
    const found = [];
    for (const scanner of scanners) found.push(await caughtUp().then(() => scanner.look()));
    return found;
  };
  await looks();
  for (const name of [...names.map((name) => `${name}/b`), "7/.env"]) fs.writeFileSync(`${root}/${name}`, "");
  const after = await looks();
  expect(after.flat().map(({ path }) => path)).toEqual(Array(2).fill(`${root}/7/.env`));
  expect((await looks()).map((found, index) => found === after[index])).toEqual([true, true]);

  fs.writeFileSync(`${root}/8/.env`, "");
  expect((await looks()).flat()).toHaveLength(4);
  for (const scanner of scanners) scanner.close();
});

test("a folder that was queued while the one above it was masked is read again once that mask is lifted", async () => {
  const root = folder({ "a/b/file": "" });
  let level = "internal";
  const ofAllIn = (path) => (path === root ? undefined : { level, compartments: [] });
  const scanner = new MaskScanner([root], {
    labels: { of: ofAllIn, ofAllIn, hasAcceptedUnder: () => false },
    hides: (label) => label.level === "secret",
  });
  await scanner.look();
  level = "secret";
  for (const name of ["a/new", "a/b/new"]) fs.writeFileSync(`${root}/${name}`, "");
  await caughtUp();
  expect((await scanner.look()).map(({ path }) => path)).toEqual([`${root}/a`]);
  level = "internal";
  scanner.relabelled(`${root}/a`);
  expect(await scanner.look()).toEqual([]);
  scanner.close();
});
