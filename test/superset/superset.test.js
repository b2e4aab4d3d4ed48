// The template's five verbs, against a real Superset with its CSRF check on.
import { expect, test } from "vitest";
import { added, setSecret } from "../connectors/rest/api.js";
import { atEnd, Device, folder } from "../rig/index.js";
import { superset } from "./server.js";

const password = crypto.randomUUID();
const { url, stop } = await superset(folder(), password);
atEnd(stop);
const device = await Device.serving();
await setSecret(device, "superset", password);
const add = (name, user) =>
  added(
    device,
    name,
    "--template",
    "superset",
    "--url",
    url,
    "--env",
    `username=${user}`,
    "--secret",
    "password=superset",
  );
await add("bi", "agent");
const caller = await device.caller("--tools", "*", "--mode", "auto");
const call = async (verb, args) => JSON.parse((await caller.ok(`bi_${verb}`, args)).replace(/^HTTP .*\n/, ""));
let dataset;

test("probe says what the account can do, and the check passes", async () => {
  expect(await caller.ok("bi_probe")).toMatch(/can_write.*"database_name":\s*"plant"/s);
  await device.ok("connector", "show", "bi", "--check");
});

test("bind a table, and query it", async () => {
  dataset = (await call("bind", { database: 1, table: "readings" })).id;
  const rows = async (args) => (await call("query", { dataset, limit: 10, ...args })).result[0].data;
  const filters = [{ col: "kw", op: ">", val: 3 }];
  expect(await rows({ columns: ["kw"], filters, order: [["kw", false]] })).toEqual([{ kw: 7 }, { kw: 5 }]);
  const metrics = [
    { expressionType: "SIMPLE", aggregate: "AVG", column: { column_name: "kw" }, label: "mean" },
    "count",
  ];
  expect(await rows({ columns: ["site"], metrics })).toEqual([
    { site: "north", mean: 4, count: 2 },
    { site: "south", mean: 7, count: 1 },
  ]);
});

test("bind a SELECT", async () => {
  const { id } = await call("bind", { database: 1, table: "total", sql: "select sum(kw) as kw from readings" });
  expect((await call("query", { dataset: id, columns: ["kw"], limit: 1 })).result[0].data).toEqual([{ kw: 15 }]);
});

test("publish a dashboard with a chart, and embed it", async () => {
  const dashboard = (await call("publish", { kind: "dashboard", title: "Plant" })).id;
  const options = { groupby: ["site"], metrics: ["count"] };
  const chart = await call("publish", {
    kind: "chart",
    title: "Sites",
    dataset,
    type: "table",
    options,
    dashboards: [dashboard],
  });
  expect(chart.result).toMatchObject({ slice_name: "Sites", dashboards: [dashboard] });
  const { result } = await call("embed", { dashboard, domains: ["https://wiki.example.com"] });
  expect(
    (await fetch(`${url}/embedded/${result.uuid}`, { headers: { referer: "https://wiki.example.com/" } })).status,
  ).toBe(200);
  expect(await caller.ok("bi_probe")).toMatch(/"table_name":\s*"readings".*"dashboard_title":\s*"Plant"/s);
});

test("Superset's refusals reach the caller", async () => {
  expect(await caller.call("bi_bind", { database: 1, table: "none" })).toMatchObject({
    isError: true,
    text: expect.stringContaining("HTTP 422"),
  });
  await add("wrong", "nobody");
  expect((await caller.call("wrong_probe")).text).toContain("refused its login");
});
