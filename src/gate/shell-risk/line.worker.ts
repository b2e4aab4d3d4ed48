import { parentPort, workerData } from "node:worker_threads";
import { scoreCommand } from "./line.ts";

parentPort?.postMessage(scoreCommand(workerData));
