// Work that the soak does through the tools, as callers of its own.
import crypto from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { isDeepStrictEqual } from "node:util";
import { atEnd, folder, treeOf, until } from "../device.mjs";

/** A command wrecks a folder, and its caller takes that back. */
export async function undo({ tally, device, work, caller, coderIn }) {
  const [dir, flags] = [`${work}/undoer`, coderIn("undoer")];
  for (let n = 0; n < 12; n++) fs.writeFileSync(`${dir}/f${n}`, `${n}\n`.repeat(1000 * n));
  const [undoer, before] = [await caller("undoer", flags), treeOf(dir)];
  const isBack = () => isDeepStrictEqual(treeOf(dir), before);
  return {
    async step() {
      const { id } = await undoer.ok("shell_exec", { command: "rm f1*; mv f2 moved; seq 9999 | tee f3 f4 new >f5" });
      tally.holds(!isBack(), "the command has changed the folder");
      await undoer.ok("file_undo", { id });
      tally.holds(isBack(), "an undo brings the folder back", fs.readdirSync(dir));
      tally.count("commands undone");
    },
    async recover(fault) {
      const isIdle = async () => !JSON.stringify(await device.operate("work")).includes("undoer");
      await until(isIdle);
      if (isBack()) return;
      const changes = await device.operate("changes", { caller: "undoer" });
      const { left } = await device.operate("undo", { id: changes.find(({ kind }) => kind === "command").id });
      tally.holds(isBack(), `a folder comes back after ${fault}`, [left, changes.slice(0, 2)]);
      tally.count("folders brought back after a fault");
    },
  };
}

/** A reader follows a log by its cursor. It gets each line once and in order, or is told otherwise. */
export async function stream({ tally, caller, configure }) {
  const log = `${folder({ log: "" })}/log`;
  await configure("streams", { app: { file: log } });
  const reader = await caller("follower", { tools: ["stream_read"], streams: ["app"] });
  let [written, read, after] = [0, 0, "0"];
  return {
    async step() {
      for (let lines = tally.below(5); lines >= 0; lines--) fs.appendFileSync(log, `line ${++written}\n`);
      while (read < written) {
        const { text } = await reader.ok("stream_read", { stream: "app", after, wait_s: 5 });
        const numbers = [...text.matchAll(/ line (\d+)$/gm)].map(([, number]) => Number(number));
        if (/^\[.*(restart|missed)/m.test(text)) read = (numbers[0] ?? read + 1) - 1;
        for (const number of numbers) {
          tally.holds(number === read + 1, "a stream's lines come once, in order", [read, text]);
          read = number;
        }
        [, after] = /after: "(.+?)"/.exec(text);
        tally.count("lines of a stream", numbers.length);
      }
    },
  };
}

/** curl posts to a server that wants a token, and echoes it. */
export async function credential({ tally, device, caller, coderIn, configure }) {
  const token = crypto.randomUUID();
  const arrived = new Set();
  const server = http.createServer(({ url, headers }, response) => {
    tally.holds(headers.authorization === `Bearer ${token}`, "a request has its credential", url);
    tally.holds(!arrived.has(url), "a request is sent once", url);
    arrived.add(url);
    response.end(`${url} with ${token}`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  atEnd(() => server.close().closeAllConnections());
  const host = `127.0.0.1:${server.address().port}`;
  await device.operate("secretSet", { name: "token", value: token });
  await configure("hostSecrets", [{ url: `http://${host}`, secret: "token", commands: true }]);
  const poster = await caller("poster", { ...coderIn("poster"), hosts: [host] });
  let sent = 0;
  return {
    async step() {
      const url = `/${++sent}`;
      const { ok, text } = await poster.call("shell_exec", { command: `env; curl -fsS -d x http://${host}${url}` });
      tally.holds(!text.includes(token), "no result shows the credential", text);
      if (!ok) throw new Error(text.slice(-600));
      tally.holds(text.includes(`${url} with [secret token]`), "the server's answer comes back, redacted", text);
      tally.count("requests with a brokered credential");
    },
    finish() {
      const records = device.records().map((record) => JSON.stringify(record));
      tally.holds(!records.some((record) => record.includes(token)), "the journal holds no credential");
      const uses = records.filter((record) => /"kind":"effect".*"token"/.test(record)).length;
      tally.holds(uses >= arrived.size, "each use of a credential has its record", [uses, arrived.size]);
    },
  };
}
