import type { Peer } from "../home/pins.ts";
import { Budget } from "../models/budget.ts";
import { Models } from "../models/models.ts";
import type { Core } from "../operator/parts.ts";
import { providerFetch } from "../peers/http.ts";
import { type Remote, remoteNamed } from "../peers/remote.ts";
import type { Jobs } from "../sandbox/jobs/jobs.ts";
import { type Coding, codingRun } from "../tasks/coding-run.ts";
import { codingTools } from "../tasks/coding-tools.ts";
import { taskHelp, taskRead } from "../tasks/task-tools.ts";
import { Tasks } from "../tasks/tasks.ts";
import { modelChat } from "../tools/models/chat.ts";
import { modelQuery } from "../tools/models/query.ts";
import { queryEffects } from "../tools/models/relay.ts";
import { peerSend } from "../tools/peer-send.ts";
import type { Workspace } from "../workspace/workspace.ts";

/** The relay, delegation, tasks and coding runs. */
export function equipPeerWork(core: Core, workspace: Workspace, jobs: Jobs): { models: Models; tasks: Tasks } {
  const { home, gate, config, secrets, clock, pins } = core;
  // A remote remembers its peer's epoch, for as long as the pin stays as it is.
  const remotes = new WeakMap<Peer, Remote>();
  const peer = (name: string): Remote => {
    const pinned = pins.named(name);
    if (!remotes.has(pinned)) remotes.set(pinned, remoteNamed(home, name));
    return remotes.get(pinned) as Remote;
  };

  const models = new Models(config, secrets, new Budget(home, () => clock.now()), {
    fetch: providerFetch,
    peer,
  });
  const relay = { config, workspace, models };
  gate.registry.set("models", [modelQuery(relay), modelChat(relay), peerSend(peer)]);

  const tasks = new Tasks(home, gate);
  const coding: Coding = { gate, jobs, queryEffects: (model, context) => queryEffects(relay, model, context) };
  gate.registry.set("tasks", [taskRead(tasks), taskHelp(gate), codingRun(coding), ...codingTools(coding, tasks)]);
  return { models, tasks };
}
