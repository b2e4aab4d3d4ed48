// The one list of built-in tools, and the tools that a pack adds. Connectors register their own.
import dns from "node:dns/promises";
import { FoundUrls } from "../egress/found.ts";
import type { Tool } from "../gate/tool.ts";
import { commandTool } from "../packs/commands.ts";
import type { Added } from "../packs/packs.ts";
import type { PackDeps, Runs } from "../packs/runs.ts";
import { securityRun } from "../packs/security/security-run.ts";
import { skillTool } from "../packs/skills.ts";
import { providerFetch } from "../peers/http.ts";
import { type CodingDeps, codingRun } from "../tasks/coding-run.ts";
import { codingTools } from "../tasks/coding-tools.ts";
import { taskHelp, taskRead } from "../tasks/task-tools.ts";
import { approvalAnswer, approvalList } from "../tools/approvals.ts";
import { Destinations } from "../tools/commands/destinations.ts";
import { fileHeld } from "../tools/commands/held.ts";
import { jobCancel } from "../tools/commands/job-cancel.ts";
import { jobRead } from "../tools/commands/job-read.ts";
import { jobWrite } from "../tools/commands/job-write.ts";
import { shellExec } from "../tools/commands/shell-exec.ts";
import { toolCall, toolSearch } from "../tools/dispatcher.ts";
import { fileEdit } from "../tools/files/edit.ts";
import { fileGetTools } from "../tools/files/get.ts";
import { fileList } from "../tools/files/list.ts";
import { filePutTools } from "../tools/files/put.ts";
import { fileRead } from "../tools/files/read.ts";
import { fileResource, fileResources } from "../tools/files/resources.ts";
import { fileSearch } from "../tools/files/search.ts";
import { undoTools } from "../tools/files/undo.ts";
import { fileWrite } from "../tools/files/write.ts";
import { grantRequest } from "../tools/grant-request.ts";
import { hostRead } from "../tools/host/read.ts";
import { hostRestart } from "../tools/host/restart.ts";
import { hubLink } from "../tools/hub-link.ts";
import { modelChat } from "../tools/models/chat.ts";
import { modelQuery } from "../tools/models/query.ts";
import { queryEffects } from "../tools/models/relay.ts";
import { peerSend } from "../tools/peer-send.ts";
import { portForward } from "../tools/port-forward.ts";
import { report } from "../tools/report.ts";
import type { StreamDeps } from "../tools/streams/effects.ts";
import { streamRead, streamResource } from "../tools/streams/read.ts";
import { streamWrite } from "../tools/streams/write.ts";
import { webFetch } from "../tools/web-fetch.ts";
import { webSearch } from "../tools/web-search.ts";
import { whoami } from "../tools/whoami.ts";
import type { Core, Mechanisms } from "./assemble.ts";

/** A name that does not resolve is for the assessment itself to report. */
const lookup = async (host: string): Promise<string[]> =>
  (await dns.lookup(host, { all: true }).catch(() => [])).map(({ address }) => address);

/** In the order in which callers see them. `widen` adds to a caller's grant. */
export function builtInTools(core: Core, mechanisms: Mechanisms, widen: Parameters<typeof grantRequest>[0]): Tool[] {
  const { gate, config, secrets } = core;
  const { workspace, egress, jobs, models, peer, tasks, packDeps, runs, engagements } = mechanisms;
  const writers = (): string[] => [
    ...["file_write", "file_edit", "file_put", "shell_exec", "coding_submit"],
    ...gate.registry
      .all()
      .flatMap(({ name, source, readOnly }) => (source?.startsWith("pack:") && !readOnly ? name : [])),
  ];
  const found = new FoundUrls();
  const relay = { config, workspace, models };
  const coding: CodingDeps = { gate, jobs, queryEffects: (model, context) => queryEffects(relay, model, context) };
  return [
    whoami(gate),
    toolSearch(gate),
    toolCall,
    approvalList(gate),
    approvalAnswer(gate),
    hubLink,
    ...[fileRead, fileWrite, fileEdit, fileList, fileSearch, fileResource, fileResources].map((tool) =>
      tool(workspace),
    ),
    ...undoTools(mechanisms.undo, writers),
    ...fileGetTools(workspace, gate),
    ...filePutTools(workspace, gate),
    webFetch({ egress, secrets, hostSecrets: () => config.current.hostSecrets, found }),
    webSearch({ config, secrets, found, fetch: providerFetch }),
    shellExec(jobs, new Destinations(mechanisms.credentials, jobs.sandbox, gate)),
    jobRead(jobs),
    jobWrite(jobs),
    jobCancel(jobs),
    portForward(egress, mechanisms.forwards),
    fileHeld(jobs.sandbox.guard, workspace),
    hostRead(core),
    hostRestart(core),
    modelQuery(relay),
    modelChat(relay),
    peerSend(peer),
    taskRead(tasks),
    taskHelp(gate),
    codingRun(coding),
    ...codingTools(coding, tasks),
    securityRun(packDeps, runs, engagements, lookup),
    grantRequest(widen),
    report(gate, core.reports),
  ];
}

export const streamTools = (deps: StreamDeps): Tool[] => [streamRead(deps), streamWrite(deps), streamResource(deps)];

/** An assessment is no tool of its own: `security_run` runs it. */
export const packTools = (deps: PackDeps, runs: Runs, added: Added): Tool[] =>
  added.signed.pack.entries.flatMap((entry) => {
    if (entry.kind === "assessment" || entry.kind === "connector") return [];
    return entry.kind === "skill" ? skillTool(deps, added, entry) : commandTool(deps, runs, added, entry);
  });
