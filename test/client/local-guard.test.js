// The guards of --local on the systems that the tests cannot run on.
import path from "node:path";
import { expect, test } from "vitest";
import { confinedTo } from "../../src/client/bridge/local-guard.ts";
import { TakenNames } from "../../src/client/copy/paths.ts";
import { within } from "../../src/lib/paths.ts";
import { whyNotGrantable } from "../../src/operator/grants/folders.ts";
import { INTERNAL } from "../../src/trust/labels/labels.ts";

const onWindows = (folder) =>
  whyNotGrantable(folder, true, { postern: "D:\\Tools\\postern", user: "C:\\Users\\Ann" }, path.win32);
const onMac = (folder) => whyNotGrantable(folder, true, { postern: "/Users/ann/.postern", user: "/Users/ann" });

test.each([
  ["C:\\", "whole drive"],
  ["e:\\", "whole drive"],
  ["\\\\?\\E:\\", "whole drive"],
  ["\\\\localhost\\c$\\", "whole drive"],
  ["\\\\wsl$\\Ubuntu\\home\\ann", "home folder"],
  ["C:\\Users", "home folder"],
  ["c:\\users\\ANN", "home folder"],
  ["C:\\Users\\Bob", "home folder"],
  ["C:\\Users\\Ann\\.ssh", "keys"],
  ["C:\\Users\\Ann\\.AWS\\sso", "keys"],
  ["C:\\Users\\Ann\\AppData\\Roaming", "keys"],
  ["C:\\Users\\Ann\\AppData\\Roaming\\gnupg", "keys"],
  ["C:\\ProgramData\\ssh", "keys"],
  ["C:\\Windows\\System32", "system's own"],
  ["d:\\tools", "postern's own home"],
  ["D:\\Tools\\Postern\\certs", "postern's own home"],
])("on Windows, %s cannot be given", (folder, why) => expect(onWindows(folder)).toContain(why));

test("a folder of work can be given on Windows, and holds what is in it", () => {
  const folders = ["C:\\app", "C:\\Users\\Ann\\models", "D:\\Tools\\postern2", "\\\\nas\\data\\models"];
  expect(folders.filter(onWindows)).toEqual([]);
  expect(["C:\\app\\a", "C:\\apple"].map((file) => within("C:\\app", file, path.win32))).toEqual([true, false]);
});

test("another letter case does not open a folder of keys, and neither does WSL's view of Windows", () => {
  const folders = ["/Users/ann/.SSH", "/users/ann/.Postern/certs", "/private/etc/ssh", "/mnt/c/Users/Ann"];
  expect([...folders, "/Users/ann/models", "/mnt/d"].filter(onMac)).toEqual(folders);
});

const labels = { of: () => INTERNAL };
const admit = confinedTo("C:\\work", labels, path.win32, (file) => file);

test.each([
  ["..\\other", "outside"],
  ["D:\\work\\a", "outside"],
  ["C:\\work2\\a", "outside"],
  ["\\Windows\\win.ini", "outside"],
  ["\\\\server\\share\\a", "outside"],
  [".env::$DATA", "Windows reserves"],
  [".env.", "Windows reserves"],
  [".git \\hooks\\pre-commit", "Windows reserves"],
  ["NUL", "Windows reserves"],
  [".GIT\\Hooks\\pre-commit", "git or an editor runs"],
  [".g\u200Cit/config", "git or an editor runs"],
  [".V\u017Fcode\\tasks.json", "git or an editor runs"],
  [".POSTERN-0123456789ab.a.DRAFT", "draft"],
])("a download on Windows cannot write %j", (file, why) => expect(() => admit(file, "write")).toThrow(why));

test("an ordinary name is admitted on Windows, and another machine's share is not even looked at", () => {
  expect(admit("c:/WORK/models/a.bin", "write")).toBe("c:\\WORK\\models\\a.bin");
  const looking = confinedTo("C:\\work", labels, path.win32, () => expect.unreachable());
  expect(() => looking("//server/share/a", "read")).toThrow("outside");
});

test("two names of a download that are one file here are refused", () => {
  const take = (inodeOf) => {
    const taken = new TakenNames();
    for (const name of ["README", "readme"]) taken.take("/", name, inodeOf);
  };
  expect(() => take(() => 1n)).toThrow("are one name");
  take((file) => (file === "/README" ? 1n : 2n));
});
