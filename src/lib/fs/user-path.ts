import os from "node:os";
import path from "node:path";

export const expandTilde = (file: string): string => file.replace(/^~(?=$|\/)/, () => os.homedir());

/** The absolute form of a path that a user typed. */
export const typedPath = (file: string): string => path.resolve(expandTilde(file));
