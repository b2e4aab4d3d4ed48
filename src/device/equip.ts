// Builds each tool around its mechanisms, and fills the registry.
import { Connectors } from "../connectors/connectors.ts";
import { Broker } from "../egress/broker.ts";
import { Egress } from "../egress/egress.ts";
import type { Core, Equipment } from "../operator/parts.ts";
import { providerFetch } from "../peers/http.ts";
import { Jobs } from "../sandbox/jobs/jobs.ts";
import { Sandbox } from "../sandbox/sandbox.ts";
import { approvalAnswer, approvalList } from "../tools/approvals.ts";
import { jobCancel } from "../tools/commands/job-cancel.ts";
import { jobRead } from "../tools/commands/job-read.ts";
import { shellExec } from "../tools/commands/shell-exec.ts";
import { toolCall, toolSearch } from "../tools/dispatcher.ts";
import { fileEdit } from "../tools/files/edit.ts";
import { fileGetTools } from "../tools/files/get.ts";
import { fileList } from "../tools/files/list.ts";
import { filePutTools } from "../tools/files/put.ts";
import { fileRead } from "../tools/files/read.ts";
import { fileResource, fileResources } from "../tools/files/resources.ts";
import { fileSearch } from "../tools/files/search.ts";
import { fileWrite } from "../tools/files/write.ts";
import { hostRead } from "../tools/host/read.ts";
import { hostRestart } from "../tools/host/restart.ts";
import { hubLink } from "../tools/hub-link.ts";
import { webFetch } from "../tools/web-fetch.ts";
import { whoami } from "../tools/whoami.ts";
import { Workspace } from "../workspace/workspace.ts";
import { equipPacks } from "./equip-packs.ts";
import { equipPeerWork } from "./equip-peer-work.ts";

export function equip(core: Core): Equipment & { stop(): Promise<void> } {
  const { home, clock, gate, config, labels, secrets } = core;
  const { registry } = gate;
  registry.set("gate", [whoami(gate), toolSearch(gate), toolCall, approvalList(gate), approvalAnswer(gate)]);

  registry.set("hub", [hubLink]);

  const workspace = new Workspace(home.state());
  const fileTools = [fileRead, fileWrite, fileEdit, fileList, fileSearch, fileResource, fileResources];
  registry.set(
    "files",
    fileTools.map((tool) => tool(workspace)),
  );
  registry.set("copy", [...fileGetTools(workspace, gate), ...filePutTools(workspace, gate)]);

  const egress = new Egress();
  gate.onReview(() => egress.review());
  registry.set("web", [webFetch({ egress, secrets, hostSecrets: () => config.current.hostSecrets })]);

  const sandbox = new Sandbox(home, labels, () => config.current.policy.taintAt, new Broker(egress));
  labels.onChange = (path) => sandbox.relabelled(path);
  const jobs = new Jobs(home, sandbox, () => clock.now());
  gate.onReview(() => labels.review());
  gate.onReview(() => sandbox.review());
  registry.set("commands", [shellExec(jobs), jobRead(jobs), jobCancel(jobs)]);

  registry.set("host", [hostRead(core), hostRestart(core)]);

  const { models, tasks } = equipPeerWork(core, workspace, jobs);

  const connectors = new Connectors({ home, gate, secrets, sandbox, fetch: providerFetch });
  gate.onReview(() => connectors.review());

  const { stop: stopPacks, ...packs } = equipPacks(core, jobs);

  return {
    ...packs,
    connectors,
    egress,
    sandbox,
    jobs,
    models,
    tasks,
    async stop() {
      await tasks.stop();
      models.budget.flush();
      await Promise.all([connectors.stop(), stopPacks()]);
      egress.stop();
      await sandbox.close();
    },
  };
}
