// How `npm test` gets the programs that it lacks. The package manager and sudo here only note that they were run.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { folder } from "./rig/index.js";
import { UNDER_PTY } from "./rig/terminal.js";

const SCRIPT = new URL("../scripts/programs.mjs", import.meta.url);

function needWidget({ uid, typed, install }) {
  const bin = folder({
    "apt-get": '#!/bin/sh\necho "apt-get $*" >>ran; [ "$1" = install ] && /bin/ln -s /bin/sh widget; true\n',
    sudo: '#!/bin/sh\necho sudo >>ran; exec "$@"\n',
    ran: "",
  });
  for (const name of ["apt-get", "sudo"]) fs.chmodSync(`${bin}/${name}`, 0o755);
  fs.symlinkSync("/bin/sh", `${bin}/sh`);
  const code = `process.getuid = () => ${uid}; (await import("${SCRIPT}")).needPrograms({ widget: "widgets", sh: "sh" }, { install: ${install} })`;
  const [program, ...args] = [
    ...(typed === undefined ? [] : UNDER_PTY),
    ...["env", `PATH=${bin}`, process.execPath, "--input-type=module", "--eval", code],
  ];
  const { status, stdout, stderr } = spawnSync(program, args, { cwd: bin, input: typed ?? "y\n", encoding: "utf8" });
  return { status, said: stdout + stderr, ran: fs.readFileSync(`${bin}/ran`, "utf8") };
}

const COMMAND = "apt-get update -qq && apt-get install -y -qq widgets";
const INSTALLED = "apt-get update -qq\napt-get install -y -qq widgets\n";

test("root is told what is installed", () => {
  expect(needWidget({ uid: 0 })).toEqual({ status: 0, said: expect.stringContaining(COMMAND), ran: INSTALLED });
});

test("for the quick tests not even root installs anything", () => {
  expect(needWidget({ uid: 0, install: false })).toEqual({
    status: 1,
    said: expect.stringContaining(COMMAND),
    ran: "",
  });
});

test("without a terminal sudo is not run, and the command is printed", () => {
  const said = expect.stringContaining(`sudo sh -c '${COMMAND}'`);
  expect(needWidget({ uid: 1000 })).toEqual({ status: 1, said, ran: "" });
});

test("at a terminal sudo is run only after a yes", () => {
  const said = expect.stringContaining(`Run sudo sh -c '${COMMAND}'? [y/N]`);
  expect(needWidget({ uid: 1000, typed: "\n" })).toEqual({ status: 1, said, ran: "" });
  expect(needWidget({ uid: 1000, typed: "y\n" })).toEqual({ status: 0, said, ran: `sudo\n${INSTALLED}` });
});
