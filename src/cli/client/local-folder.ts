import type { OwnTool } from "../../client/bridge/device-tools.ts";
import { localTools } from "../../client/bridge/local-tools.ts";
import { ConfigFile } from "../../home/config/config.ts";
import { machineHome } from "../../home/editors.ts";
import { Labeller } from "../../labels/labeller.ts";
import { typedPath } from "../../lib/fs/user-path.ts";
import { grantableFolder } from "../../operator/grants/folders.ts";
import type { Remote } from "../../peers/remote.ts";
import { inspect } from "../../sandbox/inspect.ts";
import { home } from "../common.ts";

/** For `mcp --local`. A folder that no peer could be granted is not given to an editor either. */
export function toolsOverFolder(typed: string): (remote: Remote, device: string) => OwnTool[] {
  // The labels are in the machine's config.
  const machine = machineHome(home());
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
