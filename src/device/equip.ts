// Builds each tool around its mechanisms, and fills the registry.
import { Models } from "../models/models.ts";
import type { Core, Equipment } from "../operator/parts.ts";
import { fetchThrough } from "../peers/http.ts";
import { Tasks } from "../tasks/tasks.ts";
import { fileRead } from "../tools/file-read.ts";
import { fileWrite } from "../tools/file-write.ts";
import { modelChat } from "../tools/model-chat.ts";
import { modelQuery } from "../tools/model-query.ts";
import { whoami } from "../tools/whoami.ts";
import { Workspace } from "../workspace/workspace.ts";

export function equip({ gate, config, secrets }: Core): Equipment & { stop(): Promise<void> } {
  const { registry } = gate;
  registry.set("gate", [whoami(gate)]);

  const workspace = new Workspace();
  registry.set("files", [fileRead(workspace), fileWrite(workspace)]);

  const relay = {
    config,
    workspace,
    models: new Models(
      config,
      secrets,
      fetchThrough(() => undefined),
    ),
  };
  registry.set("models", [modelQuery(relay), modelChat(relay)]);

  const tasks = new Tasks(gate);
  registry.set("tasks", [tasks.tool()]);

  return {
    tasks,
    async stop() {},
  };
}
