import fs from "node:fs";
import { ListTasksRequest, SendMessageRequest, TaskState, verifyAgentCardSignature } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory } from "@a2a-js/sdk/client";
import { describe, expect, test } from "vitest";
import { Device, folder, until } from "../../rig/index.js";

const work = folder({ "notes.txt": "a plain note\n", ".env": "TOKEN=hidden\n", "customers/q3.csv": "a customer\n" });
const device = await Device.spawned({ labels: [{ path: `${work}/customers`, level: "confidential" }] });
const card = await (await fetch(`${device.url}/.well-known/agent-card.json`)).json();

const request = (part, { messageId = crypto.randomUUID(), contextId, returnImmediately } = {}) =>
  SendMessageRequest.fromJSON({
    message: { messageId, contextId, role: "ROLE_USER", parts: [part] },
    configuration: { returnImmediately },
  });
const toolPart = (tool, args) => ({ data: { tool, arguments: args } });
const stateOf = ({ status }) => TaskState[status.state].slice(11);
const textOf = (task) => task.artifacts[0].parts[0].content.value;

/** The official client, held to one version of the protocol. */
async function clientOf(version, ...flags) {
  const caller = await device.caller("--role", "coder", "--write", work, ...flags);
  const methods = [];
  const fetchImpl = (url, init) => {
    methods.push(JSON.parse(init.body).method);
    return caller.fetch(url, init);
  };
  const transports = [new JsonRpcTransportFactory({ fetchImpl, legacyCompat: { enabled: true } })];
  const supportedInterfaces = card.supportedInterfaces.filter(({ protocolVersion }) => protocolVersion === version);
  const client = await new ClientFactory({ transports }).createFromAgentCard({ ...card, supportedInterfaces });
  return {
    caller,
    client,
    methods,
    send: (tool, args, options) => client.sendMessage(request(toolPart(tool, args), options)),
  };
}

describe.each(["1.0", "0.3"])("version %s", async (version) => {
  const { client, send, methods } = await clientOf(version);

  test("a task's result is an artifact, which only its caller can get", async () => {
    const task = await send("file_read", { path: "notes.txt" });
    expect(methods).toEqual([version === "1.0" ? "SendMessage" : "message/send"]);
    expect([stateOf(task), task.metadata["postern/verdict"].decision]).toEqual(["COMPLETED", "allow"]);
    expect(textOf(await client.getTask({ id: task.id }))).toContain("a plain note");
    const other = (await clientOf(version)).client;
    for (const method of ["getTask", "cancelTask"])
      await expect(other[method]({ id: task.id })).rejects.toThrow(/no task/);
  });

  test("a denied call is rejected, and a faulty one failed", async () => {
    expect(stateOf(await send("file_read", { path: ".env" }))).toBe("REJECTED");
    expect(stateOf(await send("file_read", { path: "absent.txt" }))).toBe("FAILED");
  });

  test("a stream tells of the wait for approval, and goes on to the result", async () => {
    const asker = await clientOf(version, "--mode", "ask");
    const events = [];
    for await (const { payload } of asker.client.sendMessageStream(
      request(toolPart("file_write", { path: `${version}.txt`, content: "x" })),
    )) {
      events.push(payload.$case === "artifactUpdate" ? "artifact" : stateOf(payload.value));
      if (events.at(-1) === "AUTH_REQUIRED")
        await device.ok(...payload.value.status.message.parts[0].content.value.split("postern ")[1].split(" "));
    }
    expect(events).toEqual(["WORKING", "AUTH_REQUIRED", "WORKING", "artifact", "COMPLETED"]);
    expect(fs.readFileSync(`${work}/${version}.txt`, "utf8")).toBe("x");
  });

  test("a running task can be subscribed to and cancelled, and an ended one cannot", async () => {
    const { id } = await send("shell_exec", { command: "sleep 600" }, { returnImmediately: true });
    const states = [];
    for await (const { payload } of client.resubscribeTask({ id })) {
      if (payload.value.status) states.push(stateOf(payload.value));
      if (payload.$case === "task") expect(stateOf(await client.cancelTask({ id }))).toBe("CANCELED");
    }
    expect([states[0], states.at(-1)]).toEqual(["WORKING", "CANCELED"]);
    await expect(client.resubscribeTask({ id }).next()).rejects.toThrow(/has ended/);
    await expect(client.cancelTask({ id: (await send("whoami", {})).id })).rejects.toThrow(/already ended/);
  });

  test("the extended card shows the caller's own tools", async () => {
    const extended = await (await clientOf(version, "--tools", "file_read")).client.getAgentCard();
    expect(extended.skills.map(({ id }) => id).sort()).toEqual(["file_read", "whoami"]);
    if (version === "1.0") await verifyAgentCardSignature(async () => device.jwk)(extended);
  });

  test("with no model, plain text fails, and is answered with what the device can do", async () => {
    const task = await client.sendMessage(request({ text: "Hello?" }));
    expect(stateOf(task)).toBe("FAILED");
    expect(textOf(task)).toMatch(/no model.*"tool": NAME.*file_read/s);
  });
});

test("the card is also at the older path", async () => {
  expect(await (await fetch(`${device.url}/.well-known/agent.json`)).json()).toEqual(card);
});

test("the same messageId is one task, at once and after a crash", { tags: "slow" }, async () => {
  const { send } = await clientOf("1.0");
  const once = () => send("shell_exec", { command: "echo ran >> once.txt" }, { messageId: "same" });
  const tasks = await Promise.all([once(), once()]);
  await device.stop("SIGKILL");
  await device.serve();
  tasks.push(await once());
  expect(new Set(tasks.map((task) => `${task.id} ${stateOf(task)}`))).toEqual(new Set([`${tasks[0].id} COMPLETED`]));
  expect(fs.readFileSync(`${work}/once.txt`, "utf8")).toBe("ran\n");
  expect((await (await clientOf("1.0")).send("whoami", {}, { messageId: "same" })).id).not.toBe(tasks[0].id);
});

test.each(["SIGKILL", "SIGTERM"])(
  "after %s, a task that ran has failed for good, and one that waited goes on when approved",
  { tags: "slow" },
  async (signal) => {
    const { client, send } = await clientOf("1.0");
    const run = () =>
      send(
        "shell_exec",
        { command: `echo ran >> ${signal}; sleep 600` },
        { messageId: "cut", returnImmediately: true },
      );
    const { id } = await run();
    const asker = await clientOf("1.0", "--mode", "ask");
    const waiting = await asker.send("file_write", { path: `${signal}.later`, content: "x" });
    await until(() => fs.existsSync(`${work}/${signal}`));
    await device.stop(signal);
    await device.serve();
    for (const task of [await client.getTask({ id }), await run()]) {
      expect([stateOf(task), task.status.message.parts[0].content.value]).toEqual([
        "FAILED",
        expect.stringMatching(/Interrupted.*as call/s),
      ]);
    }
    await device.ok("approve", waiting.metadata["postern/verdict"].id);
    await until(() => fs.existsSync(`${work}/${signal}.later`));
    expect(fs.readFileSync(`${work}/${signal}`, "utf8")).toBe("ran\n");
  },
);

test("a waiting task that is denied is rejected, and one that is cancelled waits no more", async () => {
  const { client, send } = await clientOf("1.0", "--mode", "ask");
  const [denied, cancelled] = [
    await send("file_write", { path: "d", content: "" }),
    await send("file_write", { path: "c", content: "" }),
  ];
  await device.ok("deny", denied.metadata["postern/verdict"].id);
  await until(async () => stateOf(await client.getTask({ id: denied.id })) === "REJECTED");
  await client.cancelTask({ id: cancelled.id });
  expect((await device.run(["approve", cancelled.metadata["postern/verdict"].id])).code).toBe(1);
});

test("ListTasks pages a caller's own tasks, newest first, within the bound", { tags: "slow" }, async () => {
  const { client, send } = await clientOf("1.0");
  const ids = [];
  for (let count = 0; count < 203; count++)
    ids.unshift((await send(count < 201 ? "whoami" : "no_tool", {}, { contextId: `c${count % 2}` })).id);
  const list = (query) => client.listTasks(ListTasksRequest.fromJSON(query));
  const first = await list({ pageSize: 100 });
  const second = await list({ pageSize: 100, pageToken: first.nextPageToken });
  expect([first.totalSize, second.nextPageToken, first.tasks[0].artifacts]).toEqual([200, "", []]);
  expect(new Set([...first.tasks, ...second.tasks].map(({ id }) => id))).toEqual(new Set(ids.slice(0, 200)));
  expect((await list({ status: "TASK_STATE_REJECTED", contextId: "c0" })).tasks.map(({ id }) => id)).toEqual([ids[0]]);
});

test("getting a stored task counts as reading what went into it, and a list never taints", async () => {
  const { caller, client, send } = await clientOf("1.0", "--clearance", "confidential");
  const { id } = await send("file_read", { path: "customers/q3.csv" });
  await device.ok("posture", "reset", caller.name);
  const listed = await client.listTasks(ListTasksRequest.fromJSON({ includeArtifacts: true }));
  expect(listed.tasks).toMatchObject([{ id, artifacts: [], history: [] }]);
  expect(await caller.ok("whoami")).toContain("Posture: clean");
  expect(textOf(await client.getTask({ id }))).toContain("a customer");
  expect(await caller.ok("whoami")).toContain("tainted");
  await device.ok("grant", caller.name, "--add", "--clearance", "internal");
  expect(JSON.stringify(await client.getTask({ id }))).toMatch(/^(?!.*a customer).*Denied by scope/);
});

test.each([
  ["{", "1.0", -32700],
  ["[]", "1.0", -32600],
  ['{"jsonrpc":"2.0","id":1,"method":"GetTask","params":{"id":"x"}}', "9.0", -32009],
  ['{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":{}}', "1.0", -32602],
])("%s in version %s gets the error %i", async (body, version, code) => {
  const caller = await device.caller("--role", "reader");
  expect((await (await caller.post("/a2a", body, { "a2a-version": version })).json()).error.code).toBe(code);
});

test("postern send follows a task through its approval, or returns at it", async () => {
  const laptop = await device.paired("laptop", "--role", "coder", "--write", work, "--mode", "ask");
  const args = ["send", "gateway", "--tool", "shell_exec", '{"command":"touch sent.txt; echo all done"}'];
  const early = await laptop.run([...args, "--no-wait"]);
  expect(early).toMatchObject({ code: 1, stdout: expect.stringContaining("postern approve") });
  const following = laptop.run(["send", "gateway", "--task", /Task (\S+)/.exec(early.stderr)[1]]);
  await device.ok("approve", /postern approve (\w+)/.exec(early.stdout)[1]);
  expect(await following).toMatchObject({ code: 0, stdout: expect.stringContaining("all done") });
});
