// Builds a device's parts around one gate. The caller holds the home's lock.
import { existsSync } from "node:fs";
import { Connectors } from "../connectors/connectors.ts";
import type { OperatorDoorDeps } from "../doors/operator.ts";
import { Broker } from "../egress/broker.ts";
import { Credentials } from "../egress/credentials/credentials.ts";
import { Egress } from "../egress/egress.ts";
import { Forwards } from "../egress/forwards.ts";
import type { GateDeps } from "../gate/decide/facts.ts";
import { Gate } from "../gate/gate.ts";
import { Postures } from "../gate/state/postures.ts";
import { Rates } from "../gate/state/rates.ts";
import { Switches } from "../gate/state/switches.ts";
import { Usage } from "../gate/state/usage.ts";
import { namesOf } from "../gate/tool.ts";
import { ConfigFile } from "../home/config/config.ts";
import type { GrantFlags } from "../home/config/grant-flags.ts";
import { FleetStore } from "../home/fleet.ts";
import { type Home, loadIdentity } from "../home/home.ts";
import { Invitations } from "../home/invitations.ts";
import { type Peer, Pins } from "../home/pins.ts";
import { Reports } from "../home/reports.ts";
import { SecretFiles } from "../home/secret-files.ts";
import { Secrets } from "../home/secrets.ts";
import { ownKeys } from "../home/successions.ts";
import { Tokens } from "../home/tokens.ts";
import { Journal } from "../journal/journal.ts";
import type { Signer } from "../journal/record.ts";
import { Labeller } from "../labels/labeller.ts";
import { Clock } from "../lib/clock.ts";
import { realPath } from "../lib/fs/files.ts";
import { Budget } from "../models/budget.ts";
import { Models } from "../models/models.ts";
import type { Network } from "../operator/action.ts";
import type { ClusterControl } from "../operator/cluster.ts";
import type { ConsoleDoor } from "../operator/console.ts";
import { followFleet } from "../operator/fleet/apply.ts";
import { allGrants, grantOf as storedGrantOf } from "../operator/grants/callers.ts";
import { actions as grants } from "../operator/grants/grants.ts";
import type { Notifier } from "../operator/notify.ts";
import { isOperator } from "../operator/remote/operators.ts";
import type { Launched } from "../operator/upgrade.ts";
import { Packs, sourceOf } from "../packs/packs.ts";
import { type PackDeps, Runs } from "../packs/runs.ts";
import { Engagements } from "../packs/security/engagements.ts";
import { Signers } from "../packs/signers.ts";
import { providerFetch } from "../peers/http.ts";
import { type Remote, remoteNamed } from "../peers/remote.ts";
import { isActedOn } from "../sandbox/guard/leads.ts";
import { inspect } from "../sandbox/inspect.ts";
import { Jobs } from "../sandbox/jobs/jobs.ts";
import { Sandbox } from "../sandbox/sandbox.ts";
import { isInUse } from "../sandbox/view.ts";
import { Streams } from "../streams/streams.ts";
import { Tasks } from "../tasks/tasks.ts";
import { askerOf } from "../tools/commands/held.ts";
import { awaitJob } from "../tools/commands/job-report.ts";
import { NO_PERMISSIONS, type Permissions } from "../trust/grant.ts";
import { OPERATOR } from "../trust/scope.ts";
import { Undo } from "../undo/undo.ts";
import { unifiedDiff } from "../workspace/change.ts";
import { Workspace } from "../workspace/workspace.ts";
import { hooksOf } from "./hooks.ts";
import { remotePerformer } from "./remote.ts";
import { builtInTools, packTools, streamTools } from "./tools.ts";

/** `postern ask` on the device may attach any file outside the home. The model's clearance still filters. */
const OPERATOR_PERMISSIONS: Permissions = {
  ...NO_PERMISSIONS,
  tools: ["model_query"],
  read: ["/"],
  models: ["*"],
  clearance: "secret",
  compartments: ["*"],
};

export type Core = ReturnType<typeof buildCore>;
export type Mechanisms = ReturnType<typeof buildMechanisms>;

/** An assembled device. Only the service sets the optional fields: a command that runs without one opens no port. */
export interface Device extends Core, Mechanisms {
  connectors: Connectors;
  /** As `Changed`, with the remote operator who asked. */
  changed(action: string, detail: Record<string, unknown>, signer?: Signer): Promise<void>;
  performFor: OperatorDoorDeps["performFor"];
  /** Ends all that runs, and closes the journal. */
  close(): Promise<void>;
  /** Where the service listens. */
  url?: string;
  cluster?: ClusterControl;
  /** Aborted when the service begins to stop, which ends open streams. */
  stopping?: AbortSignal;
  /** `update` applies the config, and tells the hubs which callers to let through. */
  network?: Network & { update(): Promise<void> };
  notifier?: Notifier;
  console?(): Promise<ConsoleDoor>;
  launched?: Launched;
}

/** The stores, the journal and the gate. */
function buildCore(home: Home, config: ConfigFile) {
  const identity = loadIdentity(home);
  const clock = new Clock();
  const secrets = new Secrets(home);
  const pins = new Pins(home, identity);
  const tokens = new Tokens(home, identity);
  const invitations = new Invitations(home, clock);
  const fleet = new FleetStore(home);
  const postures = new Postures(home);
  const former = ownKeys(home, identity.jwk)[1]?.x;
  const journal = new Journal({
    home,
    identity,
    former,
    clock,
    secrets,
    cap: () => config.current.journal.maxMiB * 2 ** 20,
  });
  const grantOf = (root: string): Permissions | undefined => {
    // A subject holds nothing once its issuer has left the config, which also ends its running work.
    const { oauth, admittedBy } = tokens.withId(root) ?? {};
    if (oauth && oauth.issuer !== config.current.oauth?.issuer) return undefined;
    // A token's secret was shown on its maker's machine, so it is lost with that machine.
    if (admittedBy && !deps.isOperator(admittedBy)) return undefined;
    return root === OPERATOR.root ? OPERATOR_PERMISSIONS : storedGrantOf({ pins, tokens }, root);
  };
  const [switches, rates, usage] = [new Switches(home), new Rates(home), new Usage(home)];
  const writable = (): string[] => [...pins.all(), ...tokens.all()].flatMap(({ grant }) => grant?.powers.write ?? []);
  const labels = new Labeller({
    ...{ home, config, writes: true, run: inspect },
    foldersOf(root) {
      const { read = [], write = [] } = (root !== OPERATOR.root && grantOf(root)) || {};
      return { read: [...read, ...write], write };
    },
    writable,
  });
  const secretFiles = new SecretFiles((root) => grantOf(root)?.secretFiles);
  const deps: GateDeps = {
    ...{ home: home.dir, config, labels, postures, switches, rates, usage, grantOf },
    hooks: hooksOf(config, secrets, (name) => namesOf(gate.registry.get(name) ?? { name })),
    isOperator: (root) => isOperator(core, root),
    isRemoved: (kid) => fleet.removedKeys.has(kid),
    redact: (text) => secrets.redact(text),
    redactorOf: (root) => secretFiles.redactorOf(root),
    resolve: realPath,
    exists: existsSync,
    isActedOn,
    now: () => clock.now(),
  };
  const gate: Gate = new Gate(home, deps, journal);
  const core = {
    home,
    identity,
    config,
    labels,
    clock,
    secrets,
    secretFiles,
    pins,
    tokens,
    invitations,
    fleet,
    postures,
    reports: new Reports(home),
    journal,
    gate,
    writable,
  };
  return core;
}

/** What the tools act through. */
function buildMechanisms({
  home,
  identity,
  config,
  labels,
  clock,
  secrets,
  secretFiles,
  pins,
  tokens,
  gate,
  journal,
  writable,
}: Core) {
  const now = (): number => clock.now();
  const undo: Undo = new Undo({
    ...{ home, config, journal, now, writable, run: inspect, diff: unifiedDiff, files: () => workspace },
    prepareLabels: (folders) => labels.prepare(OPERATOR.root, folders),
    labelOf: (path) => labels.for(undefined).of(path),
    highestLabelAt: (path) => labels.highestAt(path),
    callOf: (id) =>
      tasks.all().find((task) => task.id === id || (task.tool === "coding_run" && task.messageId === id))?.verdict?.id,
  });
  const workspace: Workspace = new Workspace(home.state(), undo);
  const egress: Egress = new Egress((caller, port) => sandbox.serving(caller, port));
  const forwards = new Forwards(egress);
  const credentials = new Credentials(() => config.current.hostSecrets, secrets, home.state("ssh"));
  const broker = new Broker(egress, credentials);
  const sockets = () => [...pins.all(), ...tokens.all()].flatMap(({ grant }) => grant?.powers.sockets ?? []);
  const sandbox = new Sandbox(home, labels, () => config.current.policy.taintAt, broker, undo, secretFiles, sockets);
  sandbox.guard.ask = askerOf(gate);
  workspace.onWrite = (real, content) => sandbox.guard.allow(real, content);
  labels.onChange = (path) => {
    sandbox.relabelled(path);
    undo.relabelled();
  };
  const jobs = new Jobs(home, sandbox, now);
  // A remote caches its peer's epoch, so it is reused until the pin changes.
  const remotes = new WeakMap<Peer, Remote>();
  const peer = (name: string): Remote => {
    const pinned = pins.named(name);
    if (!remotes.has(pinned)) remotes.set(pinned, remoteNamed(home, name));
    return remotes.get(pinned) as Remote;
  };
  const redactorOf = (root: string) => secretFiles.redactorOf(root);
  const models = new Models(config, secrets, new Budget(home, now), { fetch: providerFetch, peer }, redactorOf);
  const streams = new Streams({
    ...{ home: home.dir, config, secrets, now, writable, isInUse },
    granted: () => allGrants({ pins, tokens }).flatMap((grant) => grant.streams ?? []),
    labelOf: (path) => labels.for(undefined).of(path),
  });
  const tasks = new Tasks(home, gate);
  const signers = new Signers(home, identity);
  const engagements = new Engagements(home, identity, signers, now);
  const packs: Packs = new Packs(home, signers, (name, added) =>
    gate.registry.set(sourceOf(name), added ? packTools(packDeps, runs, added) : []),
  );
  const packDeps: PackDeps = { home, gate, jobs, packs, secrets, awaitJob };
  const runs = new Runs(packDeps);
  return {
    undo,
    workspace,
    egress,
    credentials,
    forwards,
    sandbox,
    jobs,
    peer,
    models,
    streams,
    tasks,
    engagements,
    packs,
    packDeps,
    runs,
  };
}

export function assemble(home: Home, config = new ConfigFile(home)): Device {
  const core = buildCore(home, config);
  const mechanisms = buildMechanisms(core);
  const { gate, journal, labels, secrets, clock } = core;
  const { undo, egress, sandbox, models, streams, tasks, packs, runs } = mechanisms;
  const widen = (name: string, flags: GrantFlags): Promise<unknown> => grants.grant(device, { name, add: true, flags });
  // The first tool to register a name keeps it, so the built-in ones come before connectors and packs.
  gate.registry.set("built-in", builtInTools(core, mechanisms, widen));
  const whyPackOff = (name: string): string | undefined => {
    const added = packs.find(name);
    return added ? packs.whyOff(added) : `Its pack ${name} is missing. The operator can add it again.`;
  };
  const connectors = new Connectors({ home, gate, secrets, sandbox, egress, whyPackOff, fetch: providerFetch });
  packs.load();
  // These come last, so that a connector or pack that was already named "stream" keeps its tools.
  gate.registry.set("streams", streamTools({ config, secrets, streams }));
  for (const part of [egress, labels, sandbox, connectors, runs, undo, streams]) gate.onReview(() => part.review());

  const device: Device = {
    ...core,
    ...mechanisms,
    connectors,
    performFor: (...action) => performRemote(...action),
    async changed(action, detail, signer) {
      await Promise.all([gate.review(), device.network?.update()]);
      // The journal logs its own failure. A full disk must not keep the operator from shutting someone out.
      await journal.append({ kind: "operator", action, detail, ...signer }).catch(() => {});
    },
    async close() {
      await tasks.stop();
      models.budget.flush();
      await Promise.all([connectors.stop(), runs.stop()]);
      egress.stop();
      streams.serve(false);
      await sandbox.close();
      await undo.close();
      labels.close();
      gate.deps.rates.flush(clock.now());
      gate.deps.usage.flush();
      await journal.close();
    },
  };
  followFleet(device);
  const performRemote = remotePerformer(device);
  return device;
}
