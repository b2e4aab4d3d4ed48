// Vitest runs this before each test file. Files share a process, and with it every other module.
import { afterAll } from "vitest";
import { cleanUp } from "./scratch.js";

afterAll(cleanUp);
