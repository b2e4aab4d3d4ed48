import { spawn } from "node:child_process";
import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { listenCommand } from "../../src/sandbox/lease/network.ts";

// No test can aim a kill at the moment before bubblewrap ties a sandbox to the service, so this runs the program alone.
test.each(["before", "after"])("a lease's listener ends if the service goes %s its first message", async (when) => {
  const [program, ...args] = listenCommand([]);
  const child = spawn(program, args, { stdio: ["ignore", "ignore", "inherit", "ipc"] });
  onTestFinished(() => child.kill("SIGKILL"));
  if (when === "after") (await once(child, "message"))[1].close();
  child.disconnect();
  expect(await once(child, "exit")).toEqual([0, null]);
});
