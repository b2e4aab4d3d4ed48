import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { beforeAll, expect, test } from "vitest";
import { atEnd, Device, folder, until } from "../../rig/index.js";
import { coderOn, sleeper, waitFor } from "../commands.js";

const SECRET = "SECRET-VALUE\n";
let device;
beforeAll(async () => {
  device = await Device.serving();
});

/** Whether the sandbox that runs this sleep has a mount on a path. */
const isMasked = (work, name, sleep) =>
  fs
    .readdirSync("/proc")
    .filter((pid) => Number(pid) && tryRead(`/proc/${pid}/cmdline`) === `${sleep.line.replace(" ", "\0")}\0`)
    .some((pid) => tryRead(`/proc/${pid}/mountinfo`).includes(` ${work}/${name} `));

function tryRead(file) {
  try {
    return fs.readFileSync(file, "utf8");
  } catch {
    return "";
  }
}

const CHANGES = {
  "is saved by rename": [".env", (work) => fs.renameSync(`${folder({ new: SECRET })}/new`, `${work}/.env`)],
  "is removed and written again": [
    ".env",
    (work) => [fs.rmSync(`${work}/.env`), fs.writeFileSync(`${work}/.env`, SECRET)],
  ],
  appears: ["src/id_rsa", (work) => fs.writeFileSync(`${work}/src/id_rsa`, SECRET)],
  "comes in a new folder": ["new/deep/.env", (work) => fs.renameSync(folder({ "deep/.env": SECRET }), `${work}/new`)],
  "gains a credential": [".npmrc", (work) => fs.appendFileSync(`${work}/.npmrc`, `_authToken=${SECRET}`)],
  "gets a rule": ["src/plan", (work) => device.ok("label", "add", `${work}/src/plan`, "--level", "secret")],
};

test.each(Object.keys(CHANGES))("a running job loses a labelled file that %s, and goes on", async (change) => {
  const [name, make] = CHANGES[change];
  const { job, result, work } = await coderOn(device, { ".env": "old", ".npmrc": "", "src/plan": SECRET });
  const sleep = sleeper();
  const id = await job(
    `${sleep.line} >/dev/null 2>&1 & ${waitFor("go")}; cat ${name}; mv -T $(dirname ${name}) moved; echo went on`,
  );
  await until(sleep.count);
  await make(work);
  await until(() => isMasked(work, name, sleep));
  fs.writeFileSync(`${work}/go`, "");
  const { text } = await result(id);
  expect(text).toMatch(/Permission denied.*went on/s);
  expect(text).not.toMatch(/VALUE/);
  expect([sleep.count(), fs.existsSync(`${work}/moved`)]).toEqual([1, false]);
});

test("a background loop does not copy a secret that is saved again, and its lease serves the next command", async () => {
  const { out, work } = await coderOn(device, { ".env": "old", log: "" });
  const sleep = sleeper();
  await out(`(${sleep.line} & while :; do ${waitFor("go")}; cat .env; rm go; done) >>log 2>&1 &`);
  await until(sleep.count);
  for (let save = 0; save < 3; save++) {
    fs.writeFileSync(`${work}/.env.new`, SECRET);
    fs.renameSync(`${work}/.env.new`, `${work}/.env`);
    await until(() => isMasked(work, ".env", sleep));
    fs.writeFileSync(`${work}/go`, "");
    await until(() => !fs.existsSync(`${work}/go`));
  }
  expect(await out("cat log")).toBe(Array(3).fill("cat: .env: Permission denied").join("\n"));
  expect(sleep.count()).toBe(1);
});

test("a process that has the file open is ended, and one that is only writing it is not", async () => {
  const { job, result, work } = await coderOn(device, { ".npmrc": "" });
  const [reader, writer] = [sleeper(), sleeper()];
  const id = await job(`${writer.line} >>.npmrc & ${reader.line} <.npmrc`);
  await until(() => reader.count() + writer.count() === 2);
  fs.appendFileSync(`${work}/.npmrc`, `_authToken=${SECRET}`);
  expect((await result(id)).text).toMatch(/A process was ended, because it had .*\.npmrc open/);
  expect([reader.count(), writer.count()]).toEqual([0, 1]);
});

test("a socket of the host's that appears is masked, and the lease's own is not", async () => {
  const { out, work } = await coderOn(device, {});
  const sleep = sleeper();
  await out(
    `node -e 'for (const name of ["/tmp/app.sock", "own.sock"]) net.createServer((c) => c.end("own")).listen(name)' & ${sleep.line} & ${waitFor("own.sock")}`,
  );
  const server = net.createServer((socket) => socket.end());
  await once(server.listen(`${work}/app.sock`), "listening");
  atEnd(() => server.close());
  await until(() => isMasked(work, "app.sock", sleep));
  expect(await out(`node -e 'net.connect("own.sock").pipe(process.stdout)'; rm own.sock`)).toBe("own");
});

test("a folder can be renamed once its mask is gone, and an empty one that a command has closed can be removed", async () => {
  const { out, work } = await coderOn(device, { "sub/.env": SECRET });
  await out("mkdir shut; chmod 644 shut");
  fs.rmSync(`${work}/sub/.env`);
  expect(await out("mv sub other; rmdir shut; ls")).toBe("other");
});
