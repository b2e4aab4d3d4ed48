// Several devices, and one laptop that is paired with them all.
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { atEnd, BUNDLE, Device, folder, handy } from "../../rig/index.js";

/** `files` has each device's files, by its name. Every device labels its folder `private` confidential. */
export async function devicesWith(files, ...flags) {
  const laptop = await Device.create();
  const pairs = Object.entries(files).map(async ([name, content]) => {
    const work = folder({ "private/q3.csv": `the figures of ${name}\n`, ...content });
    const device = await Device.serving({ labels: [{ path: `${work}/private/**`, level: "confidential" }] });
    await device.pin("laptop", laptop.jwk);
    await laptop.pin(name, device.jwk, "--url", device.url);
    await device.ok("grant", "laptop", "--role", "coder", "--write", work, "--mode", "auto", ...flags);
    return [name, Object.assign(device, { work })];
  });
  const call = (target, tool, args = {}, ...more) => laptop.run(["call", target, tool, JSON.stringify(args), ...more]);
  return { laptop, call, ...Object.fromEntries(await Promise.all(pairs)) };
}

export async function editorOn(laptop, ...words) {
  const client = new Client({ name: "editor", version: "1" });
  const heard = [];
  client.fallbackNotificationHandler = async ({ method }) => void heard.push(method);
  const args = [BUNDLE, "mcp", ...words, "--home", laptop.home];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, stderr: "ignore" }));
  atEnd(() => client.close());
  return {
    client,
    heard,
    tools: async () => (await client.request({ method: "tools/list" })).tools,
    call: async (name, args = {}, options) => handy(await client.callTool({ name, arguments: args }, options)),
  };
}
