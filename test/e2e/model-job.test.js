// A model goes to a device, runs there, and its result comes back, over a link that fails. Nothing but postern is used.
import fs from "node:fs";
import { expect, test } from "vitest";
import { draftsIn, expectBytes, MB, noise } from "../client/copy/rig.js";
import { cableTo } from "../rig/cable.js";
import { Device, folder, until } from "../rig/index.js";

const INFER = `#!/bin/sh
until [ -e go ]; do sleep 0.1; done
mkdir out && tail -c 6000000 model.bin > out/result.bin && echo inferred
`;

test("copy in, run, lose the connection, copy out", { timeout: 180_000 }, async () => {
  const [work, model] = [folder(), noise(12 * MB)];
  const here = folder({ "model.bin": model, "infer.sh": INFER, go: "" });
  fs.chmodSync(`${here}/infer.sh`, 0o755);
  const [jetson, laptop] = [await Device.serving({ listen: { tls: "pinned" } }), await Device.create()];
  const { invitation } = await jetson.json("invite", "laptop", "--role", "coder", "--write", work, "--mode", "ask");
  await laptop.ok("join", invitation, "--name", "jetson");
  const cable = await cableTo(jetson);
  await laptop.pin("jetson", jetson.jwk, "--url", cable.url);
  const postern = (...args) => laptop.run(args, { cwd: here });
  const call = (tool, args) => postern("call", "jetson", tool, JSON.stringify(args));
  /** Runs a command, cuts the link when 3 MB have passed, and mends it once the command has noticed. */
  async function despiteACut(...args) {
    const held = cable.holdAfter(3 * MB);
    const child = laptop.spawn(args, { cwd: here });
    let said = "";
    child.stderr.on("data", (chunk) => {
      said += chunk;
    });
    await held;
    cable.cut();
    await until(() => said.includes("is lost"));
    cable.mend();
    await until(() => child.exitCode !== null);
    expect(child.exitCode, said).toBe(0);
  }

  // Copy in, with one approval for all the chunks and the cut.
  const asked = await postern("cp", "model.bin", "jetson:");
  expect(asked.code).toBe(1);
  await jetson.ok("approve", /postern approve (\w+)/.exec(asked.stderr)[1]);
  await despiteACut("cp", "model.bin", "jetson:");
  await jetson.ok("grant", "laptop", "--add", "--mode", "accept-edits");
  expect((await postern("cp", "infer.sh", "jetson:")).code).toBe(0);

  // Run, and lose the connection while it runs.
  const [, id] = /as job (\w+)/.exec((await call("shell_exec", { command: "./infer.sh", wait_s: 0 })).stdout);
  cable.cut();
  expect((await call("job_read", { id })).code).toBe(3);
  cable.mend();
  await postern("cp", "go", "jetson:");
  expect(await until(async () => /Exit code 0.*inferred/s.exec((await call("job_read", { id })).stdout))).toBeTruthy();

  // Copy out.
  await despiteACut("cp", "jetson:out/result.bin", ".");
  expectBytes(`${here}/result.bin`, model.subarray(-6 * MB));
  expect([draftsIn(here), draftsIn(work)]).toEqual([[], []]);
  expect((await jetson.journal()).filter(({ decision }) => decision === "ask")).toHaveLength(1);
  await jetson.ok("journal", "verify");
});
