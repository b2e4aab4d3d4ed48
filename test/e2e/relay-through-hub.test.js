import { expect, test } from "vitest";
import { Device, folder, scriptedModel, server } from "../rig/index.js";

const KEY = "provider-key-0123456789";
const work = folder({ "notes.txt": "a plain note", "customers/q3.csv": "a customer row" });
const provider = await scriptedModel("the cloud answers");
const hub = await Device.create({
  models: {
    cloud: { url: `${provider.url}/v1`, secret: "cloud-key" },
    vault: { url: provider.url, clearance: "secret" },
  },
});
await hub.run(["secret", "set", "cloud-key"], { input: KEY });
await hub.serve();

/** Everything that reaches the hub passes here. */
const wire = await server(async (response, { method, url, headers: { host: _, ...headers }, body }) => {
  const answer = await fetch(hub.url + url, { method, headers, body });
  response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
});
// On a busy machine it would close an idle connection just as the device reuses it.
wire.listener.keepAliveTimeout = 0;

const device = await Device.serving({
  labels: [{ path: `${work}/customers`, level: "confidential" }],
  models: {
    shared: { peer: "hub", model: "cloud" },
    overrated: { peer: "hub", model: "cloud", clearance: "secret" },
    vault: { peer: "hub", clearance: "secret" },
  },
});
await hub.pin("device", device.jwk);
await hub.ok("grant", "device", "--tools", "model_query", "--models", "cloud,vault");
await device.pin("hub", hub.jwk, "--url", wire.url);
const laptop = await device.paired(
  "laptop",
  "--tools",
  "model_query",
  "--read",
  work,
  "--models",
  "*",
  "--clearance",
  "confidential",
);
const ask = (model) =>
  laptop.run([
    "ask",
    "Summarise.",
    "--peer",
    "gateway",
    "--model",
    model,
    "--attach",
    "notes.txt",
    "--attach",
    "customers/q3.csv",
  ]);

test("a laptop asks a device, which relays through a hub that never sees the confidential attachment", async () => {
  expect(await ask("shared")).toEqual({
    code: 0,
    stdout: "the cloud answers\n",
    stderr: expect.stringContaining("Withheld customers/q3.csv"),
  });
  expect(provider.seen.at(-1)).toMatchObject({
    body: expect.stringContaining("a plain note"),
    headers: { authorization: `Bearer ${KEY}` },
  });
  expect(JSON.stringify(wire.seen)).not.toMatch(/customer row|provider-key/);
  expect(wire.seen.at(-1).headers["postern-label"]).toBe("internal");
  const { id } = (await device.journal()).find(({ tool }) => tool === "model_chat");
  expect((await hub.journal()).find(({ tool }) => tool === "model_chat").trace).toEqual({ id, hops: 1 });
});

test("the hub judges the query's label against the device's grant and its model, and keeps no posture", async () => {
  expect(await ask("vault")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/the query is labelled confidential, and your clearance is internal/),
  });
  await hub.ok("grant", "device", "--add", "--clearance", "confidential");
  expect(await ask("overrated")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("the model cloud is cleared for internal"),
  });
  expect(provider.seen).toHaveLength(1);
  expect((await ask("vault")).code).toBe(0);
  expect((await hub.json("roster")).callers[0].posture.tainted).toBe(false);
});
