// A REST API on loopback, and a connector for it.
import { folder, server } from "../../rig/index.js";

export const json = (response, value, status = 200, headers = {}) =>
  response
    .writeHead(status, { "content-type": "application/json", ...headers })
    .end(typeof value === "string" ? value : JSON.stringify(value));

/** It answers `{}` until `answer` is replaced. */
export async function api(answer = (response) => json(response, {})) {
  const served = await server((...args) => served.answer(...args));
  return Object.assign(served, { answer });
}

export const documentFile = (document, name = "api.json") =>
  `${folder({ [name]: typeof document === "string" ? document : JSON.stringify({ openapi: "3.0.3", ...document }) })}/${name}`;

export const setSecret = (device, name, input) => device.run(["secret", "set", name], { input });

/** Adds and approves a connector, and returns what `add` printed. */
export async function added(device, name, ...flags) {
  const shown = await device.ok("connector", "add", name, ...flags);
  await device.ok("connector", "approve", name);
  return shown;
}

export const moreOf = ({ text }) => /"more": "(.+)"/.exec(text)?.[1];
