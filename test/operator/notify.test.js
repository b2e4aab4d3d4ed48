import { expect, test } from "vitest";
import { Device, folder, server, until } from "../rig/index.js";

const work = folder({ "hr/salaries.csv": "ada,100" });
const labels = [{ path: `${work}/hr/**`, level: "confidential" }];

async function waitingOn(config) {
  const device = await Device.serving({ name: "R&D <!channel>", labels, ...config });
  await device.run(["secret", "set", "ntfy"], { input: "tk_0123456789" });
  const caller = await device.caller(
    "--role",
    "coder",
    "--write",
    work,
    "--mode",
    "ask",
    "--clearance",
    "confidential",
  );
  const edit = async (to = "ada,200") =>
    (await caller.call("file_edit", { path: "hr/salaries.csv", old: "ada,100", new: to })).verdict.id;
  return { device, caller, edit };
}

test("each format gets one notice for a call, which holds nothing of the call's content", async () => {
  const { url, seen } = await server((response) => response.end("ok"));
  const notify = [
    { url: `${url}/ntfy`, format: "ntfy", secret: "ntfy" },
    { url: `${url}/slack`, format: "slack" },
    { url: `${url}/json` },
  ];
  const { device, caller, edit } = await waitingOn({ notify });
  const id = await edit();
  await edit();
  const second = await edit("ada,300");
  await until(() => seen.filter(({ body }) => body.includes(second)).length === 3);
  expect(seen).toHaveLength(6);
  const [ntfy, slack, json] = notify.map((one) => seen.find((request) => url + request.url === one.url));
  expect(ntfy).toMatchObject({ method: "POST", headers: { authorization: "Bearer tk_0123456789" } });
  expect(ntfy.body).toContain(`postern approvals show ${id}`);
  expect(JSON.parse(slack.body).text).toContain("R&amp;D &lt;!channel&gt;");
  expect(slack.headers.authorization).toBeUndefined();
  expect(JSON.parse(json.body)).toMatchObject({ event: "waiting", id, caller: caller.name, tool: "file_edit" });
  expect(JSON.stringify(seen)).not.toMatch(/salaries|ada,/);
  await device.stop();
});

test("a notice is retried while its call waits, and doctor reports the fault", { tags: "slow" }, async () => {
  let status = 429;
  const { url, seen } = await server((response) => response.writeHead(status, { "retry-after": "120" }).end());
  const { device, edit } = await waitingOn({ notify: [{ url: `${url}/T0/hidden`, format: "slack" }] });
  await edit();
  await until(() => device.log.includes("status 429"));
  const { stdout } = await device.run(["doctor"]);
  expect(stdout).toMatch(/FAULT +notify .*status 429/);
  expect(stdout + device.log).not.toContain("hidden");
  expect(seen).toHaveLength(1);
  status = 200;
  await device.clock.advance(120_000);
  await until(async () => /ok +notify/.test((await device.run(["doctor"])).stdout));
  expect(seen).toHaveLength(2);
});
