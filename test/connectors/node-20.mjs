// The conformance suite imports fs.globSync, which came with Node 22, and its server scenarios never call it.
import fs from "node:fs";
import { register } from "node:module";
import { isMainThread } from "node:worker_threads";

const WIDER = 'data:text/javascript,export * from "node:fs"; export { default } from "node:fs"; export let globSync;';

export const resolve = (specifier, context, next) => next(specifier === "fs" ? WIDER : specifier, context);

if (isMainThread && !fs.globSync) register(import.meta.url);
