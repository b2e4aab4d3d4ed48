import { SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import { expect, test } from "vitest";
import { Device, folder } from "../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n", ".env": "TOKEN=hidden\n", "customers/q3.csv": "a customer\n" });
const device = await Device.serving({ labels: [{ path: `${work}/customers`, level: "confidential" }] });

async function clientOf(...flags) {
  const caller = await device.caller("--tools", "file_read,file_write", "--write", work, ...flags);
  const transports = [new JsonRpcTransportFactory({ fetchImpl: caller.fetch })];
  const client = await new ClientFactory({ transports }).createFromUrl(device.url);
  const send = (tool, args) =>
    client.sendMessage(
      SendMessageRequest.fromJSON({
        message: { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: [{ data: { tool, arguments: args } }] },
      }),
    );
  return { caller, client, send };
}

const { caller, client, send } = await clientOf("--mode", "ask");

test("a task's result is an artifact, which only its caller can get", async () => {
  const task = await send("file_read", { path: "notes.txt" });
  expect(task.status.state).toBe(TaskState.TASK_STATE_COMPLETED);
  expect(task.metadata["postern/verdict"].decision).toBe("allow");
  expect((await client.getTask({ id: task.id })).artifacts[0].parts[0].content.value).toContain("a plain note");
  await expect((await clientOf()).client.getTask({ id: task.id })).rejects.toThrow(/no task/);
});

test.each([
  ["file_read", { path: ".env" }, "TASK_STATE_REJECTED"],
  ["file_read", { path: "absent.txt" }, "TASK_STATE_FAILED"],
  ["file_write", { path: "new.txt", content: "" }, "TASK_STATE_AUTH_REQUIRED"],
])("%s of %j ends as %s", async (tool, args, state) => {
  expect((await send(tool, args)).status.state).toBe(TaskState[state]);
});

test("getting a stored task counts as reading what went into it", async () => {
  const cleared = await clientOf("--clearance", "confidential");
  const { id } = await cleared.send("file_read", { path: "customers/q3.csv" });
  await device.ok("posture", "reset", cleared.caller.name);
  await cleared.client.getTask({ id });
  expect(await cleared.caller.ok("whoami")).toContain("tainted");
  await device.ok("grant", cleared.caller.name, "--add", "--clearance", "internal");
  expect(JSON.stringify(await cleared.client.getTask({ id }).catch(String))).not.toContain("a customer");
});

test("malformed JSON is a parse error", async () => {
  expect((await (await caller.post("/a2a", "{", { "a2a-version": "1.0" })).json()).error.code).toBe(-32700);
});
