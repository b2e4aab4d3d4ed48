// What a check of `postern doctor` is.
import type { Config } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import type { Pins } from "../../home/pins.ts";
import type { Permissions } from "../../trust/grant.ts";
import type { Finding } from "../findings.ts";
import type { Parts } from "../parts.ts";

/** How long another machine has to answer a check. */
export const ANSWER_MS = 10_000;

/** The device, as far as it could be made out. A check leaves alone what is absent: another one reports why. */
export interface Examined {
  home: Home;
  /** The one in force. Absent if the file is broken and no service holds an earlier one. */
  config?: Config;
  /** Absent if the device has no usable key. */
  pins?: Pins;
  /** What the grants hold. */
  grants: Permissions[];
  /** Absent if the device cannot be assembled. */
  parts?: Parts;
}

/** It runs inside the service if there is one. What it throws becomes its one fault. */
export type Check = (device: Examined) => Finding[] | Promise<Finding[]>;
