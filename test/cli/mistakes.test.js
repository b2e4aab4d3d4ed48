import { expect, test } from "vitest";
import { Device } from "../rig/index.js";

const device = await Device.serving();
const caller = await device.caller("--role", "reader");

test("arguments whose quotes the shell has taken are shown as they came, with the right form", async () => {
  const { code, stderr } = await device.run(["check", caller.name, "file_read", "{path:a.txt}"]);
  expect(code).toBe(2);
  expect(stderr).toMatch(/malformed.*passed on: \{path:a.txt\}.*'\{"path":"notes.txt"\}'/s);
});

test("ask on a device with no model points to --peer", async () => {
  expect(await device.run(["ask", "hello"])).toMatchObject({ code: 1, stderr: expect.stringContaining("--peer NAME") });
});

test("check says when the saved config is not the one in force", async () => {
  const check = () => device.run(["check", caller.name, "whoami"]);
  expect(await check()).toMatchObject({ code: 0, stderr: "" });
  device.configure('{}\n{ "labels": [] }');
  expect(await check()).toMatchObject({ code: 0, stderr: expect.stringMatching(/last good config.*line 2/) });
});

test("plain text to a device with no model does nothing, so send exits 1, with what to do instead", async () => {
  const laptop = await device.paired("laptop", "--role", "reader");
  expect(await laptop.run(["send", "gateway", "Make the failing test pass."])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^This device has no model.*send PEER --tool/s),
  });
});

test("a mistyped tool is met with the one that the caller holds, and never shows what else exists", async () => {
  const holder = await device.caller("--tools", "file_read,file_get,host_*");
  const denial = async (tool) => (await holder.call(tool)).text.replaceAll(tool, "TOOL");
  for (const typo of ["file_raed", "file-read", "File_Read"])
    expect(await denial(typo)).toMatch(/\nDid you mean file_read\? whoami lists your tools\.$/);
  expect(await denial("host_raed")).not.toContain("postern grant");
  expect(await denial("file_put")).toContain("--add --tools TOOL");
  for (const absent of ["shell_exce", "no_such_tool"]) expect(await denial(absent)).toBe(await denial("shell_exec"));
});

test.each([
  ["Did you mean shell_exec?", "switch", "off", "shell_exce"],
  ["Did you mean shell_exec?", "switch", "off", "shell"],
  ["See them with: postern roster", "switch", "off", "banana"],
  ["See them with: postern roster", "grant", caller.name, "--add", "--tools", "banana"],
  ["Known: ", "connect", "emacs"],
])("only a name that is near is suggested: %s after %s %s %s", async (advice, ...args) => {
  const { stderr } = await device.run(args);
  expect(stderr).toContain(advice);
  expect(stderr.includes("Did you mean")).toBe(advice.includes("Did you mean"));
});

test("a journal filter that names nobody says so, and one that only finds nothing does not", async () => {
  const quiet = await device.caller("--role", "reader");
  await quiet.ok("whoami");
  const listing = (...flags) => device.run(["journal", ...flags]);
  expect(await listing("--caller", quiet.name.replace("ll", "l"), "--json")).toEqual({
    code: 0,
    stdout: "",
    stderr: expect.stringMatching(`no record of a caller named "caler.*Did you mean ${quiet.name}\\?`),
  });
  expect((await listing("--tool", "whoaim")).stderr).toContain("Did you mean whoami?");
  expect(await listing("--caller", quiet.name, "--denied")).toEqual({ code: 0, stdout: "", stderr: "" });
});

test("with no network, invite says so instead of advising the flag that it was given", async () => {
  const alone = await Device.create();
  const wrapper = ["unshare", "--map-root-user", "--net"];
  const invite = async (...flags) => (await alone.run(["invite", "laptop", ...flags], { wrapper })).stdout;
  expect(await invite()).toContain("invite again with --listen 0.0.0.0");
  for (const screen of [await invite("--listen", "0.0.0.0"), await invite()]) {
    expect(screen).toContain("no network address");
    expect(screen).not.toContain("--listen 0.0.0.0");
  }
});
