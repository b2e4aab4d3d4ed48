import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { Device, expectDenied, folder, page, scriptedModel, until } from "../rig/index.js";
import { isShut, send } from "./session.js";

const config = { log: "json", metrics: { port: 0 }, models: { local: { url: (await scriptedModel("Yes.")).url } } };
const device = await Device.serving(config);
const url = await until(() => /Metrics are at (\S+\/metrics)/.exec(device.log)?.[1]);
const { host, port } = new URL(url);
const coder = ["--role", "coder", "--write", folder(), "--models", "local", "--expires", "1h"];
const caller = await device.caller(...coder, "--hosts", host);
const logged = () => device.log.split("\n").filter((line) => line && !line.startsWith("listening on "));

test("promtool accepts the metrics, which count what happened and hold no word of a caller's", async () => {
  await caller.ok("model_query", { prompt: "Well?" });
  await caller.call("file_read", { path: "/etc/hostname" });
  await caller.call('made_up"\n', {});
  await send(`${device.url}/mcp`, {}, "{}");
  await device.ok("switch", "off", "file_edit");
  const { text, headers } = await send(url);
  expect(spawnSync("promtool", ["check", "metrics"], { input: text, encoding: "utf8" })).toMatchObject({
    status: 0,
    stderr: "",
  });
  expect(headers["content-type"]).toContain("version=0.0.4");
  for (const line of [
    `postern_calls_total{caller="${caller.name}",tool="model_query",decision="allow"} 1\n`,
    `postern_calls_total{caller="${caller.name}",tool="(unknown)",decision="deny"} 1\n`,
    'postern_denials_total{layer="scope",code="tool_not_granted"} 1\n',
    'postern_refusals_total{code="signature_missing"} 1\n',
    'postern_call_duration_seconds_bucket{le="+Inf"} 1\n',
    `postern_model_tokens_total{caller="${caller.name}",model="local",kind="prompt"} `,
    'postern_switched_off{target="tool:file_edit"} 1\n',
    'postern_working{part="journal"} 1\n',
  ])
    expect(text).toContain(line);
  expect(text).not.toMatch(/made_up|hostname/);
});

test("metrics reach no caller, no web page and no other address", async () => {
  expectDenied(await caller.call("web_fetch", { url }), "scope", "port_shut");
  expect((await caller.call("shell_exec", { command: `curl -fsS ${url}` })).text).not.toContain("postern_calls");
  expect((await send(`${device.url}/metrics`)).status).toBe(404);
  expect((await send(url, { host: "rebound.example" })).status).toBe(403);
  expect((await send(url, { origin: "http://127.0.0.1:1" })).status).toBe(403);
  expect(await isShut(`http://127.0.0.2:${port}`)).toBe(true);
});

test("the port follows the config, one that is taken stops nothing, and each line of the log is JSON", async () => {
  device.configure({ ...config, metrics: { port: (await page("")).port } });
  await until(() => device.log.includes("There are no metrics"));
  expect(await isShut(url)).toBe(true);
  expect((await send(`${device.url}/healthz`)).text).toBe("ok\n");
  const lines = logged().map((line) => JSON.parse(line));
  expect(lines.at(-1)).toEqual({ time: expect.any(String), level: "warn", message: expect.stringContaining("in use") });
  device.configure({});
  await until(() => logged().includes("Reloaded the config."));
});
