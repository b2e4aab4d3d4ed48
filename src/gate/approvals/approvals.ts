import { EventEmitter, once } from "node:events";
import { rm } from "node:fs/promises";
import * as z from "zod";
import type { Home } from "../../home/home.ts";
import { readStored, writeStored } from "../../home/stored.ts";
import type { Journal } from "../../journal/journal.ts";
import { milliseconds } from "../../lib/duration.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { namesIn, removeFile } from "../../lib/fs/files.ts";
import { log } from "../../lib/log.ts";
import { listed } from "../../trust/grant.ts";
import { OPERATOR } from "../../trust/scope.ts";
import { type GateDeps, liveScope } from "../decide/facts.ts";
import {
  type Approval,
  type Approver,
  answersAsOperator,
  approvalSchema,
  approversNeeded,
  idOf,
  seatOf,
  type Waiting,
  whyBarred,
} from "./approval.ts";
import { COVERS } from "./text.ts";

export const MAX_WAITING_PER_KEY = 20;
const MAX_IDS = 20;
/** The id of a caller that exists only during one call, such as a coding run's agent, ends in that call's id. */
const WITHIN_A_CALL = />[0-9a-f]{12}$/;
/** A listing has this many characters of each preview. A longer one is kept in full only on disk. */
export const PREVIEW_PAGE = 8000;

/** A part of a text that does not end in half a character. */
export function pageOf(text: string, offset: number, length: number): { preview: string; more?: number } {
  const end = offset + length + Number((text.codePointAt(offset + length - 1) ?? 0) > 0xffff);
  return { preview: text.slice(offset, end), more: end < text.length ? text.length - end : undefined };
}

/** Pending approvals, and answered ones that are not yet used. They are stored on disk, and expire. */
export class Approvals {
  readonly #open = new Map<string, Approval>();
  readonly #events = new EventEmitter().setMaxListeners(0);
  #watchers = 0;

  constructor(
    private readonly home: Home,
    private readonly deps: GateDeps,
    private readonly journal: Journal,
  ) {
    for (const name of namesIn(home.state("approvals")).filter((name) => name.endsWith(".json"))) {
      try {
        const approval = readStored(home.state("approvals", name), approvalSchema);
        if (approval && WITHIN_A_CALL.test(approval.caller.id)) this.remove(approval);
        else if (approval) this.#open.set(idOf(approval), approval);
      } catch (error) {
        log("warn", `An approval is ignored, so its call will ask again. ${messageOf(error)}`);
      }
    }
  }

  /** Removes the expired approvals, and wakes whoever waits for them. */
  expire(): void {
    for (const approval of this.#open.values()) {
      if (approval.expires > this.deps.now()) continue;
      this.#open.delete(idOf(approval));
      this.#events.emit("change");
      for (const extension of ["json", "preview"]) rm(this.#file(approval, extension), { force: true }).catch(() => {});
    }
  }

  /** Those that have not expired, oldest first. */
  all(): Approval[] {
    this.expire();
    return [...this.#open.values()].sort((a, b) => a.created - b.created);
  }

  /** The unanswered ones whose caller still has a grant. */
  waiting(): Approval[] {
    return this.all().filter((approval) => !this.isAnswered(approval) && this.#hasCaller(approval));
  }

  find(id: string): Approval {
    const approval = this.all().find(({ ids }) => ids.includes(id));
    if (approval) return approval;
    throw new Failure(
      "approval_unknown",
      `No call is waiting as ${id}. It may have run or expired. See: postern approvals`,
    );
  }

  view(approval: Approval): Waiting {
    const { caller, tool, risk, reasons, subjects, preview, more, label, expires, covers, demands } = approval;
    const needs = approversNeeded(this.deps.config.current.policy, approval);
    return {
      id: idOf(approval),
      caller: caller.id === caller.root ? caller.name : `${caller.name} (a sub-grant)`,
      tool,
      risk,
      reasons,
      subjects,
      preview,
      more,
      label,
      approvedBy: this.#counted(approval).map(({ name }) => name),
      needs,
      always: covers && !demands && needs === 1 ? COVERS[covers] : undefined,
      expires: new Date(expires).toISOString(),
    };
  }

  /** As `view`, with the full preview. */
  fullView(approval: Approval): Waiting {
    if (!approval.more) return this.view(approval);
    const stored = readStored(this.#file(approval, "preview"), z.object({ preview: z.string() }));
    if (stored) return this.view({ ...approval, ...stored, more: undefined });
    this.remove(approval);
    throw new Failure("approval_unknown", `The preview of ${idOf(approval)} is gone, so its call must ask again.`);
  }

  /** Counted afresh each time, since an approver may have been revoked or the quorum raised. */
  isApproved(approval: Approval): boolean {
    const needs = approversNeeded(this.deps.config.current.policy, approval);
    return approval.deniedBy === undefined && this.#counted(approval).length >= needs;
  }

  isAnswered(approval: Approval): boolean {
    return approval.deniedBy !== undefined || this.isApproved(approval);
  }

  /** Saves a new or changed approval, and restarts its expiry. */
  save(approval: Omit<Approval, "expires">): Approval {
    const expires = this.deps.now() + milliseconds(this.deps.config.current.policy.approvalsExpire);
    const kept = { ...approval, ids: approval.ids.toSpliced(1, Math.max(0, approval.ids.length - MAX_IDS)), expires };
    if (!kept.more && kept.preview.length > PREVIEW_PAGE) {
      writeStored(this.#file(kept, "preview"), { preview: kept.preview });
      // A slice would keep the whole text in memory.
      Object.assign(kept, structuredClone(pageOf(kept.preview, 0, PREVIEW_PAGE)));
    }
    writeStored(this.#file(kept), kept);
    this.#open.set(idOf(kept), kept);
    this.#events.emit("change");
    return kept;
  }

  /** Drops an approval that its caller no longer wants, if it is still there. */
  withdraw(id: string): void {
    const approval = this.#open.get(id);
    if (approval) this.remove(approval);
  }

  /** Drops the approvals of a caller that will not come again. */
  withdrawAll(callerId: string): void {
    for (const approval of this.all()) if (approval.caller.id === callerId) this.remove(approval);
  }

  remove(approval: Approval): void {
    for (const extension of ["json", "preview"]) removeFile(this.#file(approval, extension));
    this.#open.delete(idOf(approval));
    this.#events.emit("change");
  }

  /**
   * Gives one approver's answer. One refusal settles it, and an operator may always refuse. With `apply`, the approved
   * work is done here, and no call can use the approval afterwards.
   */
  async answer(id: string, who: Approver, allow: boolean, apply?: () => Promise<void>): Promise<Approval> {
    const { name, root, operator } = who;
    const check = (): Approval => {
      const approval = this.find(id);
      if (allow && !this.#hasCaller(approval))
        throw new Failure("approval_unknown", `${approval.caller.name} holds no grant any more, so ${id} cannot run.`);
      const why =
        allow || !answersAsOperator(who) ? whyBarred(this.deps.config.current.policy, approval, who) : undefined;
      if (why) throw new Failure("approver_barred", why);
      if (approval.deniedBy === undefined) return approval;
      throw new Failure("approval_denied", `${approval.deniedBy} has already denied ${id}.`);
    };
    const asked = check();
    await apply?.();
    await this.journal.append({ kind: "approval", id: idOf(asked), caller: asked.caller.name, allow, by: name });
    const approval = check();
    const approvers = [...approval.approvers.filter((other) => other.root !== root), { name, root, operator }];
    return this.save(
      allow ? { ...approval, approvers, key: apply ? "" : approval.key } : { ...approval, deniedBy: name },
    );
  }

  /** Unlike `watch`, a listener does not count as an approver who is watching. */
  onChange(listener: () => void): void {
    this.#events.on("change", listener);
  }

  /** Whether an approver is watching, and so would see a new approval at once. */
  get watched(): boolean {
    return this.#watchers > 0;
  }

  /** Resolves at the next change, or when the signal aborts. Meanwhile this counts as watching. */
  async watch(signal: AbortSignal): Promise<void> {
    this.#watchers++;
    await this.#change(signal);
    // A watcher that polls still counts during the gap between two polls.
    setTimeout(() => this.#watchers--, signal.aborted ? 0 : 1000).unref();
  }

  /** Resolves with true once the approval is answered, and with false if it goes first or the signal aborts. */
  async answered(id: string, signal: AbortSignal): Promise<boolean> {
    while (!signal.aborted) {
      const approval = this.#open.get(id);
      if (!approval || this.isAnswered(approval)) return approval !== undefined;
      await this.#change(signal);
    }
    return false;
  }

  #hasCaller({ caller: { root } }: Approval): boolean {
    return !!this.deps.grantOf(root) || this.deps.isOperator(root);
  }

  #file(approval: Approval, extension = "json"): string {
    return this.home.state("approvals", `${idOf(approval)}.${extension}`);
  }

  async #change(signal: AbortSignal): Promise<void> {
    await once(this.#events, "change", { signal }).catch(() => {});
  }

  #counted(approval: Approval): Approver[] {
    const mayAnswer = ({ name, root, operator }: Approver): boolean =>
      root === OPERATOR.root ||
      (operator && this.deps.isOperator(root)) ||
      listed(liveScope(this.deps, { name, root, id: root, narrowed: [] })?.tools ?? [], "approval_answer");
    const { policy } = this.deps.config.current;
    const valid = approval.approvers.filter((who) => mayAnswer(who) && !whyBarred(policy, approval, who));
    return [...new Map(valid.map((who) => [seatOf(policy, approval, who), who])).values()];
  }
}
