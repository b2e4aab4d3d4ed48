import { ConfigFile } from "../home/config.ts";
import { typedPath } from "../home/home.ts";
import { grantableFolder } from "../operator/folders.ts";
import type { OwnTool } from "../peers/bridge.ts";
import { localTools } from "../peers/local.ts";
import type { Remote } from "../peers/remote.ts";
import { home } from "./common.ts";

/** For `mcp --local`. A folder that no peer could be granted is not given to an editor either. */
export function toolsOverFolder(remote: Remote, typed: string): OwnTool[] {
  const config = new ConfigFile(home());
  return localTools(remote, grantableFolder(home(), typedPath(typed), true), () => {
    config.refresh();
    return config.labels;
  });
}
