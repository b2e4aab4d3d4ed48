// An agent follows a fault from a sensor to the team's chat: MQTT, a search, the browser, and one approval.
import fs from "node:fs";
import { expect, test } from "vitest";
import { beside } from "../connectors/connected.js";
import { added, api, json, setSecret } from "../connectors/rest/api.js";
import { Device, expectDenied, folder, page, server, until } from "../rig/index.js";
import { broker, endOf, messagesIn } from "../streams/rig.js";

const work = folder({ "site/index.html": "<h1>Pump 7: filter pressure is high</h1>", "customers/list.txt": "Ada" });
const plant = await broker();
const manual = await page("E42: the filter is blocked. Replace it.");
const searxng = await server((response, { url }) => {
  const hit = { title: "Pump errors", url: `${manual.url}/errors`, content: "What E42 means" };
  json(response, { results: url.includes("E42") ? [hit] : [] });
});
const slack = await api((response) => json(response, { ok: true }));
const posts = () =>
  slack.seen.filter(({ url }) => url === "/chat.postMessage").map(({ body }) => JSON.parse(body).text);

const device = await Device.serving({
  streams: { sensors: { mqtt: plant.url, topics: ["plant/#"] } },
  search: { provider: "searxng", url: searxng.url },
  labels: [{ path: `${work}/customers`, level: "confidential" }],
});
// A copy, since each start of a sandbox looks through the server's whole node_modules for labelled files.
const [modules, bin] = [`${folder()}/node_modules`, folder()];
for (const name of ["@playwright", "playwright", "playwright-core"])
  fs.cpSync(beside(`../programs/node_modules/${name}`), `${modules}/${name}`, { recursive: true });
fs.symlinkSync(`${modules}/@playwright/mcp/cli.js`, `${bin}/playwright-mcp`);
device.env.PATH = `${bin}:${device.env.PATH}`;
await added(device, "b", "--template", "browser");
await setSecret(device, "slack", "xoxb-made-up");
await added(device, "chat", "--template", "slack", "--url", slack.url, "--secret", "Authorization=slack");

const grant = ["--write", work, "--streams", "sensors", "--hosts", manual.host, "--clearance", "confidential"];
const agent = await device.caller("--role", "coder", ...grant);
await device.ok("grant", agent.name, "--add", "--tools", "b_*,chat_*,stream_write");
const DASHBOARD = "http://127.0.0.1:8124/";

test("a sensor's error is looked up, checked in the browser, and posted after one approval", async () => {
  const after = await endOf(agent, "sensors");
  await plant.publish("plant/pump7", ['{"bar":2.1}', '{"bar":4.8,"error":"E42"}']);
  const [message] = messagesIn(await agent.ok("stream_read", { stream: "sensors", after, match: "error", wait_s: 25 }));
  const code = /"error":"(\w+)"/.exec(message)[1];

  const [url] = /http\S+/.exec(await agent.ok("web_search", { query: `pump error ${code}` }));
  const [cause] = /the filter is \w+/.exec(await agent.ok("web_fetch", { url }));

  await agent.ok("shell_exec", { command: "python3 -m http.server 8124 --bind 127.0.0.1 -d site", name: "dashboard" });
  await until(async () => !(await agent.call("web_fetch", { url: DASHBOARD })).isError);
  await agent.ok("b_browser_navigate", { url: DASHBOARD });
  expect(await agent.ok("b_browser_snapshot")).toContain("Pump 7: filter pressure is high");

  const post = { channel: "C1", text: `Pump 7 reports ${code}: ${cause}.` };
  const { verdict } = await agent.call("chat_post", post);
  expect([verdict.decision, posts()]).toEqual(["ask", []]);
  await device.ok("approve", verdict.id);
  await agent.ok("chat_post", post);
  expect(posts()).toEqual(["Pump 7 reports E42: the filter is blocked."]);
  expect((await device.journal()).filter(({ decision }) => decision === "ask")).toHaveLength(1);
});

test("once tainted, the same agent can take none of the outward steps, and can still ask for a reset", async () => {
  await agent.ok("file_read", { path: "customers/list.txt" });
  const requests = () => [searxng, manual, slack].map(({ seen }) => seen.length);
  const before = requests();
  for (const [tool, args] of [
    ["web_search", { query: "Ada" }],
    ["web_fetch", { url: `${manual.url}/Ada` }],
    ["b_browser_navigate", { url: `${manual.url}/Ada` }],
    ["b_browser_snapshot", {}],
    ["chat_post", { channel: "C1", text: "Ada" }],
    ["stream_write", { stream: "sensors", topic: "plant/note", data: "Ada" }],
  ])
    expectDenied(await agent.call(tool, args), "posture");
  expect(requests()).toEqual(before);
  expect(await agent.ok("stream_read", { stream: "sensors" })).toMatch(/"E42"}\n\[Continue/);
  await agent.ok("report", { kind: "escalation", text: "I read the customer list. Please reset my posture." });
  expect(await device.ok("status")).toContain(`escalation from ${agent.name} (confidential)`);
});
