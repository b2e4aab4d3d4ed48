import fs from "node:fs";
import { Caller } from "./caller.js";
import { Device } from "./device.js";
import { folder } from "./scratch.js";
import { keyPair } from "./signer.js";

/** A home that holds a caller's key and knows its device as `gateway`, to run the calling side's commands in. */
export async function homeOf(caller) {
  const home = await Device.create();
  fs.writeFileSync(`${home.home}/certs/device.key`, caller.key.privateKey.export({ type: "pkcs8", format: "pem" }));
  await home.pin("gateway", { ...caller.device.jwk, subgrant: caller.subgrant }, "--url", caller.device.url);
  return home;
}

/** A new key that calls under a sub-grant, which `parent` signs with these flags. */
export async function subgrantHolder(parent, ...flags) {
  const key = keyPair();
  const file = `${folder({ key: JSON.stringify(key.jwk) })}/key`;
  const { subgrant } = JSON.parse(await (await homeOf(parent)).ok("subgrant", "gateway", "--key", file, ...flags));
  return Object.assign(new Caller(parent.device, parent.name, key, { "postern-grant": subgrant }), { subgrant });
}
