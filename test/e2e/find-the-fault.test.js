// An agent finds out why a service fails, with nothing but postern's tools.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { expect, test } from "vitest";
import { Caller, Device, folder, page, server, until } from "../rig/index.js";

const CONFIG = Buffer.from("# Kühlung, in °C\r\nsensor=/dev/ttyUSB1\r\nlimit=21\r\n", "latin1");
/** It runs for as long as the test holds it, so the wait costs no real time. */
const SLOW_TEST = `import fs from "node:fs";
import { port } from "sensor-driver";
while (!fs.existsSync("go")) await new Promise((resolve) => setTimeout(resolve, 20));
console.log(fs.readFileSync("app.conf", "latin1").includes(port) ? "1 passed" : "1 failed");`;

function hugeLog(file) {
  const block = "2026-01-01T00:00:00Z INFO the sensor answered within its usual time, and all is well here\n".repeat(
    10_000,
  );
  for (let count = 0; count < 235; count++)
    fs.appendFileSync(file, count === 150 ? `ERROR E42 no sensor at ttyUSB1\n${block}` : block);
}

async function registry() {
  const source = folder({
    "package/package.json": '{"name":"sensor-driver","version":"1.0.0","type":"module"}',
    "package/index.js": 'export const port = "ttyUSB0";',
  });
  const tarball = execFileSync("tar", ["-cz", "-C", source, "package"]);
  return server((response, { url, headers }) => {
    const dist = { tarball: `http://${headers.host}/driver.tgz` };
    const listing = {
      name: "sensor-driver",
      "dist-tags": { latest: "1.0.0" },
      versions: { "1.0.0": { name: "sensor-driver", version: "1.0.0", dist } },
    };
    response.end(url.endsWith(".tgz") ? tarball : JSON.stringify(listing));
  });
}

test("search a 200 MB log, read the vendor's page, edit, install, run a long test and lose the connection", {
  timeout: 180_000,
}, async () => {
  const work = folder({ "app.conf": CONFIG, "package.json": "{}", "slow.test.mjs": SLOW_TEST });
  hugeLog(`${work}/app.log`);
  expect(fs.statSync(`${work}/app.log`).size).toBeGreaterThan(200e6);
  const vendor = await page(
    "<html><nav>Menu</nav><main><h1>Error E42</h1><p>The sensor is always on <b>ttyUSB0</b>.</p></main></html>",
    "text/html",
  );
  const packages = await registry();
  const device = await Device.serving();
  const agent = await device.caller("--role", "coder", "--write", work, "--hosts", `${vendor.host},${packages.host}`);

  expect(await agent.ok("file_search", { path: "app.log", pattern: "ERROR E\\d+" })).toMatch(/1500001\D+ERROR E42/);
  expect(await agent.ok("web_fetch", { url: `${vendor.url}/e42` })).toMatch(/# Error E42.*\*\*ttyUSB0\*\*/s);
  await agent.ok("file_edit", { path: "app.conf", old: "ttyUSB1", new: "ttyUSB0" });
  expect(fs.readFileSync(`${work}/app.conf`, "latin1")).toBe(CONFIG.toString("latin1").replace("USB1", "USB0"));
  await agent.ok("shell_exec", { command: `npm install --no-audit --registry ${packages.url} sensor-driver` });
  await until(() => fs.existsSync(`${work}/node_modules/sensor-driver/index.js`));

  const [, id] = /as job (\w+)/.exec(await agent.ok("shell_exec", { command: "node slow.test.mjs", wait_s: 0.2 }));
  const lost = new AbortController();
  await agent.call("job_read", { id }, { signal: lost.signal, onprogress: () => lost.abort() }).catch(() => {});
  fs.writeFileSync(`${work}/go`, "");
  expect(await new Caller(device, agent.name, agent.key).ok("job_read", { id })).toMatch(/1 passed/);

  const calls = (await device.journal()).filter(({ kind }) => kind === "call");
  expect(calls.map(({ decision }) => decision)).toEqual(Array(7).fill("allow"));
});
