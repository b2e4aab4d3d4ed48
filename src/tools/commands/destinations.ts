// Where a command sends to. A destination is an effect of its call, so an approver is shown it, and the broker lets a
// stored credential go there. One that the line names is known beforehand. For one that turns up while the command
// runs, as inside `make`, the same call is put to the gate again with that destination added.
import type { Connect } from "../../egress/connection.ts";
import type { Approve, Credentials } from "../../egress/credentials/credentials.ts";
import { effectOf, PUSH, remoteUrl } from "../../egress/credentials/use.ts";
import { subjectOf } from "../../gate/decide/facts.ts";
import type { Gate } from "../../gate/gate.ts";
import { type Call, type EffectsContext, textOf } from "../../gate/tool.ts";
import { Mutex } from "../../lib/mutex.ts";
import { withTimeLimit } from "../../lib/time-limit.ts";
import type { Program } from "../../sandbox/command.ts";
import { pushUrls } from "../../sandbox/push-urls.ts";
import type { Sandbox } from "../../sandbox/sandbox.ts";
import { INSIDE } from "../../sandbox/system.ts";
import { type CallContext, Denied, type Objection } from "../../trust/effects.ts";
import { isLoopback, reach } from "../../trust/hosts.ts";
import { sha256 } from "../../trust/keys.ts";
import type { Caller } from "../../trust/scope.ts";
import { canonical } from "../../trust/signed.ts";

/** Of one call. An approver must be able to read them all. */
const MAX_DESTINATIONS = 8;
const MAX_URL_LENGTH = 400;
/** Parsing blocks the event loop. The destinations of a line that takes longer are found as it runs. */
const MAX_PARSE_MS = 250;

type Arguments = { command: string };

/** The destinations that turned up while a command ran, and the approval that shows them, once there is one. */
interface Found {
  effects: Connect[];
  approval?: string;
}

const keyOf = (caller: Caller, args: Arguments): string => sha256(canonical([caller.id, args]));

const denied = (code: string, reason: string, next: string): Denied =>
  new Denied({ decision: "deny", layer: "policy", code, reason, next });

/** In a fixed order, since an approval is bound to the list. */
const distinct = (effects: readonly Connect[]): Connect[] =>
  [...new Map(effects.map((effect) => [subjectOf(effect), effect]))]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([, effect]) => effect);

export class Destinations {
  /** By caller and arguments: each is kept for as long as its approval. */
  readonly #found = new Map<string, Found>();
  /** By id: the calls that are made only to be approved, with what takes each once it is. */
  readonly #approvalOnly = new Map<string, (call: Call) => void>();

  constructor(
    private readonly credentials: Credentials,
    private readonly sandbox: Sandbox,
    private readonly gate: Gate,
  ) {}

  async effects(args: Arguments, context: EffectsContext): Promise<Connect[]> {
    const named = /\b(push|curl)\b/.test(args.command) ? await this.#named(args.command, context) : [];
    return distinct([...named, ...(this.#foundFor(context.caller, args)?.effects ?? [])]);
  }

  /** Whether a call with these arguments is being made only to be approved. */
  isAsking(args: Arguments, caller: Caller): boolean {
    const found = this.#foundFor(caller, args);
    return found !== undefined && found.approval === undefined;
  }

  /** What the call's command needs for credentials. Undefined if the call is only for an approval, and must not run. */
  async provide(args: Arguments, call: Call): Promise<Pick<Program, "env" | "files"> | undefined> {
    const take = this.#approvalOnly.get(call.id);
    if (take) return void take(call);
    const { env, files } = await this.credentials.provide(call, INSIDE.lease, this.#approver(args, call));
    // The grant's own variables win.
    for (const name of Object.keys(call.callerState().scope.env)) delete env[name];
    return { env, files };
  }

  async #named(line: string, { caller, scope, dryRun }: EffectsContext): Promise<Connect[]> {
    const { sendsOf } = await import("../../gate/shell-risk/sends.ts");
    const sends = withTimeLimit(MAX_PARSE_MS, () => sendsOf(line, scope.start ?? INSIDE.home, INSIDE.home)) ?? [];
    const effects: Connect[] = [];
    for (const send of sends.slice(0, MAX_DESTINATIONS)) {
      const isPush = "folder" in send;
      const texts = isPush
        ? await pushUrls(dryRun(), this.sandbox.foldersOf(caller), send.folder, send.remote)
        : [send.url];
      for (const url of texts.flatMap((text) => remoteUrl(text) ?? [])) {
        const effect = effectOf({ method: isPush ? PUSH : send.method, url }, this.credentials.secretFor(url));
        // A port of the loopback that is not granted is the sandbox's own.
        const isOwn = isLoopback(effect.host) && scope.hosts.some((list) => reach(list, effect) !== "name");
        if ((isPush || effect.secret) && !isOwn && url.href.length <= MAX_URL_LENGTH) effects.push(effect);
      }
    }
    return effects.slice(0, MAX_DESTINATIONS);
  }

  #approver(args: Arguments, call: Call): Approve {
    const mutex = new Mutex();
    const approved: CallContext[] = [];
    let effects = call.facts.filter((fact) => fact.kind === "connect");
    let refusal: Denied | undefined;
    return (effect) =>
      mutex.run(async () => {
        const covering = approved.find((each) => !each.peek(effect).denial);
        if (covering) return covering;
        // A program that retries must not ask again what was just refused.
        if (refusal) throw refusal;
        const wider = distinct([...effects, effect]);
        if (wider.length > MAX_DESTINATIONS || (effect.url?.length ?? 0) > MAX_URL_LENGTH) {
          const reason = `an approval shows at most ${MAX_DESTINATIONS} destinations of ${MAX_URL_LENGTH} characters.`;
          throw denied("too_many_destinations", reason, "Send with several commands, or ask for auto mode.");
        }
        effects = wider;
        const answer = await this.#ask(args, call, effect, effects);
        if (!("decision" in answer)) {
          approved.push(answer);
          return answer;
        }
        if (answer.decision === "deny") refusal = new Denied(answer);
        throw new Denied(answer);
      });
  }

  /** Makes the call again with these destinations, without running it. Gives that call if it is allowed. */
  async #ask(args: Arguments, call: Call, effect: Connect, effects: Connect[]): Promise<Call | Objection> {
    const key = keyOf(call.caller, args);
    const earlier = this.#foundFor(call.caller, args)?.approval;
    const found: Found = { effects };
    this.#found.set(key, found);
    let allowed: Call | undefined;
    const { verdict, approval, result } = await call.dispatch("shell_exec", args, {
      allowed: ({ id }) => void this.#approvalOnly.set(id, (again) => (allowed = again)),
    });
    this.#approvalOnly.delete(verdict.id);
    if (approval === undefined) this.#found.delete(key);
    found.approval = approval;
    // It shows fewer destinations, so no call would match it any more.
    const replaced = earlier !== undefined && approval !== undefined && earlier !== approval;
    if (replaced) this.gate.approvals.withdraw(earlier);
    if (allowed) return allowed;
    const { layer = "policy", code = "approval_denied" } = verdict;
    const reason = `${subjectOf(effect)} would use the stored secret ${effect.secret}, so it was not sent.`;
    if (approval === undefined) return { decision: "deny", layer, code, reason, next: textOf(result) };
    const instead = replaced ? ` (in place of ${earlier})` : "";
    const next = `The operator can allow it with: postern approve ${approval}${instead}\nThen make the same call again.`;
    return { decision: "ask", layer, code, reason, next };
  }

  #foundFor(caller: Caller, args: Arguments): Found | undefined {
    if (this.#found.size === 0) return undefined;
    const open = this.gate.approvals.all().flatMap(({ ids }) => ids);
    for (const [key, { approval }] of this.#found) if (approval && !open.includes(approval)) this.#found.delete(key);
    return this.#found.get(keyOf(caller, args));
  }
}
