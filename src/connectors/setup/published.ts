// A connector as a pack carries it to other devices: its settings and approved definitions, and no secret.
import * as z from "zod";
import { pinSchema, type Saved, stateOf } from "../pins.ts";
import { settingsSchema } from "../settings.ts";
import type { Health } from "./report.ts";

export const publishedSchema = z.strictObject({
  name: z.string(),
  /** `secrets` holds only their names. */
  settings: settingsSchema,
  pins: z.array(pinSchema.pick({ kind: true, name: true, offered: true }).required()),
});

export const publishedOf = (name: string, { settings, pins }: Saved) => ({
  name,
  settings,
  pins: pins.flatMap((pin) =>
    stateOf(pin) === "approved" ? { kind: pin.kind, name: pin.name, offered: pin.approved } : [],
  ),
});

/** A pack's name has no underscore. */
export const packNameOf = (connector: string): string => connector.replaceAll("_", "");

/** What keeps a connector from being published or promoted, each with the next step. */
export function lacking(name: string, { pins }: Saved, { fault }: Health): string[] {
  const changed = pins.filter((pin) => stateOf(pin) === "changed").map((pin) => pin.name);
  const approve = `Run: postern connector approve ${name}`;
  const isApproved = changed.length > 0 || pins.some((pin) => stateOf(pin) === "approved");
  return [
    ...(isApproved ? [] : [`It is not approved. ${approve}`]),
    ...(changed.length > 0 ? [`It has changed since approval, in ${changed.join(", ")}. ${approve}`] : []),
    ...(fault ? [`It is not healthy. ${fault} Once that is mended, run: postern connector show ${name} --check`] : []),
  ];
}
