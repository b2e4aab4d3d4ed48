import fs from "node:fs";
import path from "node:path";
import type { OwnTool } from "../../client/bridge/device-tools.ts";
import { localTools } from "../../client/bridge/local-tools.ts";
import { ConfigFile } from "../../home/config/config.ts";
import { type Home, homeAt } from "../../home/home.ts";
import { Labeller } from "../../labels/labeller.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { grantableFolder } from "../../operator/grants/folders.ts";
import type { Remote } from "../../peers/remote.ts";
import { inspect } from "../../sandbox/inspect.ts";
import { home } from "../common.ts";

/** An editor on the device has a home of its own inside the device's, and the labels are in the device's. */
function machineHome(): Home {
  const above = path.dirname(home().dir);
  const device = homeAt(path.dirname(above));
  return path.basename(above) === "editors" && fs.existsSync(device.certs("device.key")) ? device : home();
}

/** For `mcp --local`. A folder that no peer could be granted is not given to an editor either. */
export function toolsOverFolder(typed: string): (remote: Remote, device: string) => OwnTool[] {
  const machine = machineHome();
  const config = new ConfigFile(machine);
  const folder = grantableFolder(machine, typedPath(typed), true);
  const deps = {
    home: machine,
    config,
    writes: false,
    run: inspect,
    foldersOf: () => ({ read: [folder], write: [folder] }),
    writable: () => [],
  };
  const labels = new Labeller(deps);
  const current = async () => {
    config.refresh();
    labels.histories.reload();
    await labels.prepare("", [], { poll: true, withoutTimeout: true });
    return labels.for(undefined);
  };
  return (remote, device) => localTools(remote, device, folder, current);
}
