// An editor with an entry for the machine that it runs on, and one for a peer.
import fs from "node:fs";
import { expect, test } from "vitest";
import { Device, expectDenied, folder } from "../../rig/index.js";
import { enrol, withPassphrase } from "../../rig/operator.js";
import { editorOn } from "./rig.js";

async function machine() {
  const work = folder({ "private/q3.csv": "figures\n" });
  const device = await Device.serving({ labels: [{ path: `${work}/private/**`, level: "confidential" }] });
  const grant = ["--role", "coder", "--write", work, "--mode", "auto", "--clearance", "confidential"];
  return Object.assign(device, { grant });
}
const [laptop, gateway] = await Promise.all([machine(), machine()]);
await enrol(gateway, { laptop, flags: ["--operator", ...gateway.grant] });
const file = (id) => ["--file", `${laptop.home}-${id}.json`];
for (const id of ["cursor", "vscode"]) await laptop.ok("connect", id, ...file(id), ...laptop.grant);
const local = folder({ "a.txt": "text" });
const [here, there] = await Promise.all([
  editorOn({ home: `${laptop.home}/editors/cursor` }, "device", "--local", local),
  editorOn(laptop, "gateway", "--local", local),
]);
const other = Object.assign(new Device(), { home: `${laptop.home}/editors/vscode` });

const read = async (entry) =>
  expect((await entry.call("file_read", { path: "private/q3.csv" })).text).toContain("figures");
const write = (entry) => entry.call("file_write", { path: "out.txt", content: "x" });

async function follow({ text }) {
  for (const command of /with: (postern .*)/.exec(text)[1].split(" && ")) {
    const { code, stderr } = await withPassphrase(laptop, ...command.split(" ").slice(1)).ended;
    expect(code, `${command}: ${stderr}`).toBe(0);
  }
}

test.each([
  ["this machine", here, there, "data on your own machine"],
  ["a peer", there, here, "data on gateway"],
])("a read on %s closes the other entry, and the printed remedy opens both", async (_, source, closed, words) => {
  await read(source);
  const denied = await write(closed);
  expectDenied(denied, "posture", "write_down");
  expect(denied.text).toContain(words);
  expect((await closed.call("upload", { local: "a.txt", remote: "a.txt" })).text).toContain("closed to writing");
  await follow(denied);
  for (const entry of [closed, source]) expect((await write(entry)).isError).toBeFalsy();
});

test("another editor on the machine keeps its own posture, and a taint ends with the editor's key", async () => {
  await other.ok("call", "device", "file_read", '{"path":"private/q3.csv"}');
  expect((await write(here)).isError).toBeFalsy();
  await laptop.ok("connect", "vscode", ...file("vscode"), "--remove");
  expect((await write(there)).isError).toBeFalsy();
  expect(fs.readdirSync(`${laptop.home}/state/taints`)).toEqual([]);
});

test("the taint stands while the machine's service is stopped, and the remedy still works", async () => {
  await read(here);
  await laptop.stop();
  const denied = await write(there);
  expectDenied(denied, "posture", "write_down");
  await follow(denied);
  expect((await write(there)).isError).toBeFalsy();
  await laptop.serve();
});
