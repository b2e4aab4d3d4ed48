import { expect, test } from "vitest";
import { launchIn, unitText } from "../../src/host/unit-file.ts";
import { folder } from "../rig/index.js";

const launch = { node: "/opt/v 20/node", bundle: "/opt/--a $b/postern.mjs", home: '/srv/100% "mine"' };
const readBack = (text) => launchIn(`${folder({ unit: text })}/unit`);

test("a unit gives Node its flag, and is read back as it was written", () => {
  const text = unitText({ user: true }, launch, { name: "pi", uid: 1000 });
  expect(text).toContain('\nExecStart="/opt/v 20/node" --max-semi-space-size=4 "');
  expect(readBack(text)).toEqual(launch);
});

test("a unit that 0.1.0 wrote, with no flag, is recognised", () => {
  const line = String.raw`ExecStart="/opt/v 20/node" "/opt/--a $$b/postern.mjs" --home "/srv/100%% \"mine\"" serve`;
  expect(readBack(`[Service]\n${line}\n`)).toEqual(launch);
  expect(readBack("[Service]\nExecStart=/usr/bin/node app.js\n")).toBeUndefined();
});
