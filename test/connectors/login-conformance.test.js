// The authorization scenarios that the official MCP conformance suite requires of a client. The suite's command hands
// each to this file, which does what an operator would, and makes the calls of a caller.
import { spawn } from "node:child_process";
import fs from "node:fs";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { atEnd, Device, folder, server } from "../rig/index.js";
import { beside } from "./connected.js";
import { login } from "./signing-in.js";

const SUITE = beside("../programs/node_modules/@modelcontextprotocol/conformance");
const REVISION = "2026-07-28";
const REQUIRED = fs.readFileSync(`${SUITE}/requirements/${REVISION}.yaml`, "utf8").match(/(?<=^ {2}- )auth\/\S+/gm);

const device = await Device.serving();
const caller = await device.caller("--tools", "*");

/** Signs in again as long as postern advises it, up to three times. Returns "works", or the last error. */
async function play(scenario, url, { client_id, client_secret }) {
  const name = `s${REQUIRED.indexOf(scenario)}`;
  const flags =
    scenario === "auth/basic-cimd" ? ["--client-id", "https://conformance-test.local/client-metadata.json"] : [];
  if (client_id) {
    await device.run(["secret", "set", name], { input: client_secret });
    flags.push("--client-id", client_id, "--client-secret", name);
  }
  await device.ok("connector", "add", name, "--url", url, "--risk", "R1");
  for (let tries = 0; tries < 3; tries++) {
    const { stdout, stderr } = await login(device, name, ...flags);
    if (!stdout.includes("Signed in")) return stderr;
    const [tool] = (await device.json("connector", "approve", name)).items;
    const { isError } = await caller.call(tool?.name ?? `${name}_test_tool`);
    if (!isError) return "works";
  }
  return "gave up";
}

test("the 25 required authorization scenarios pass", async () => {
  const outcomes = {};
  let queue = Promise.resolve();
  const driver = await server(async (response, { body }) => {
    const [scenario, url, context] = body.split("\n");
    if (!REQUIRED.includes(scenario)) return response.writeHead(500).end();
    queue = queue.then(() => play(scenario, url, JSON.parse(context || "{}"))).catch(String);
    outcomes[scenario] = await queue;
    response.writeHead(outcomes[scenario] === "works" ? 200 : 500).end();
  });
  const script = `printf '%s\\n' "$MCP_CONFORMANCE_SCENARIO" "$1" "$MCP_CONFORMANCE_CONTEXT" | curl -sf --noproxy '*' --data-binary @- ${driver.url}`;
  const suite = spawn(
    process.execPath,
    [
      ...["--import", beside("node-20.mjs"), "--import", beside("on-loopback.mjs"), `${SUITE}/dist/index.js`, "client"],
      ...["--command", "sh client.sh", "--requirements", REVISION, "--timeout", "280000"],
    ],
    { cwd: folder({ "client.sh": script }), stdio: ["ignore", "pipe", "ignore"] },
  );
  atEnd(() => suite.kill("SIGKILL"));
  const output = await text(suite.stdout);
  const passed = output.match(/(?<=^✓ )auth\/[^\s:]+(?=: \d+ passed, 0 failed$)/gm) ?? [];
  expect(REQUIRED).toHaveLength(25);
  expect(
    REQUIRED.filter((name) => !passed.includes(name)),
    output.slice(-6000),
  ).toEqual([]);
  // The suite would also pass a client that failed these for some other reason.
  expect(Object.fromEntries(Object.entries(outcomes).filter(([, outcome]) => outcome !== "works"))).toEqual({
    "auth/scope-retry-limit": "gave up",
    "auth/resource-mismatch": expect.stringContaining("does not match"),
    ...Object.fromEntries(
      ["iss-supported-missing", "iss-wrong-issuer", "iss-unexpected", "iss-normalized", "metadata-issuer-mismatch"].map(
        (name) => [`auth/${name}`, expect.stringMatching(/issuer mismatch/i)],
      ),
    ),
  });
}, 300_000);
