import { installLocked } from "./locked.mjs";

installLocked(".");
