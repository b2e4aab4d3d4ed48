export * from "./caller.js";
export * from "./device.js";
export * from "./machine.js";
export * from "./pairing.js";
export * from "./scratch.js";
export * from "./signer.js";
export * from "./subgrant.js";
