import fs from "node:fs";
import { expect, test } from "vitest";
import { folder, server } from "../../rig/index.js";
import { waitFor } from "../../sandbox/commands.js";
import { looksRight, press, sees, visit } from "../browser.js";

export function work(scene) {
  const { device, config, page, app, admit } = scene;
  const panel = page.getByRole("dialog");
  const row = (list, text) => page.getByRole("list", { name: list }).getByRole("listitem").filter({ hasText: text });

  test("a job's output is live, and it can be cancelled", async () => {
    await visit(page, "Work");
    fs.writeFileSync(
      `${app}/build.sh`,
      `printf '\\033[32mcompiling\\033[0m\\n'; ${waitFor("go")}; echo linking; sleep 600`,
    );
    const job = scene.laptop.call("shell_exec", { command: "sh build.sh" });
    await row("Under way", "sh build.sh").getByRole("link").click();
    await sees(panel, /^compiling$/);
    fs.writeFileSync(`${app}/go`, "");
    await sees(panel, "linking");
    await looksRight(page, "job");
    await press(panel, "Cancel");
    expect((await job).text).toContain("the operator cancelled it");
    await sees(panel, "Stopped: the operator cancelled it.");
    await press(panel, "Close");
    await row("Ended", "sh build.sh").waitFor();
  });

  test("a task and a coding run can be cancelled, and model use is counted", async () => {
    const silent = await server(() => {});
    device.configure({ ...config, models: { ...config.models, slow: { url: silent.url } } });
    const coder = await admit("builder", "--role", "coder", "--write", folder(), "--models", "slow");
    await scene.laptop.ok("model_query", { prompt: "Is the config sound?" });
    await coder.ok("coding_submit", { goal: "Retry the MQTT connection after a drop" });
    const parts = [{ data: { tool: "model_query", arguments: { prompt: "Think." } } }];
    const params = {
      message: { messageId: "m", role: "ROLE_USER", parts },
      configuration: { returnImmediately: true },
    };
    await coder.post("/a2a", { jsonrpc: "2.0", id: 1, method: "SendMessage", params }, { "a2a-version": "1.0" });
    await sees(row("Under way", "Retry the MQTT"), "Coding run");
    await sees(row("Under way", "model_query"), "Task");
    await sees(row("Model use", "laptop"), /\d+ of 20,000 tokens/);
    await looksRight(page, "work");
    for (const text of ["Retry the MQTT", "model_query"]) {
      await press(row("Under way", text), "Cancel");
      await sees(row("Ended", text), "Cancelled");
    }
    expect((await device.json("work")).pieces.filter(({ open }) => open)).toEqual([]);
  });
}
