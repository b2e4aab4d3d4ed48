// An editor that is connected to the machine that it runs on has a home of its own, inside that machine's.
import fs from "node:fs";
import path from "node:path";
import { type Home, homeAt } from "./home.ts";

/** The name by which such an editor knows the machine. */
export const THIS_DEVICE = "device";

/** No grant reaches there. */
export const editorHome = (machine: Home, editor: string): Home => homeAt(`${machine.dir}/editors/${editor}`);

/** The home around an editor's. Any other home is returned as it is. */
export function machineHome(home: Home): Home {
  const above = path.dirname(home.dir);
  if (path.basename(above) !== "editors") return home;
  const machine = homeAt(path.dirname(above));
  return fs.existsSync(machine.certs("device.key")) ? machine : home;
}
