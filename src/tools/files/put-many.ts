// The tools behind the upload of a folder.
import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { type Call, defineTool, type EffectsContext, type Tool } from "../../gate/tool.ts";
import { mapInSlices } from "../../lib/parallel.ts";
import { oneLine } from "../../lib/text.ts";
import {
  type Batch,
  BULK_FILE_BYTES,
  batchSchema,
  excluder,
  type Fault,
  listedSchema,
  MAX_BATCH_FILES,
  MAX_NAMES_KEPT,
} from "../../protocol/copy.ts";
import type { CallContext, Effect } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { allowedPath } from "../../workspace/confine.ts";
import { Batches, changedSince, type OpenBatch, stampsOf, targetOf, wantedOf } from "../../workspace/copy/batches.ts";
import { compare, extrasIn, inspector } from "../../workspace/copy/compare.ts";
import type { Uploads } from "../../workspace/copy/uploads.ts";
import { plural } from "../../workspace/reply.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { path } from "./arguments.ts";
import { answer, approvalReasons, ownApprovalReasons, refuseTooLarge } from "./copy.ts";

const MAX_EXCLUDES = 256;

const count = z.int().min(0).max(MAX_BATCH_FILES);

/** An objection as `approvalReasons` spells it ends in its risk. A part of a batch may have a lower one. */
const isAnswered = (ask: string, answered: string[]): boolean =>
  answered.some((each) => each.slice(0, -2) === ask.slice(0, -2) && each >= ask);

export function filePutManyTools(workspace: Workspace, gate: Gate, uploads: Uploads): Tool[] {
  const goesAlone = gate.deps.isActedOn;
  const batches = new Batches(workspace, goesAlone);
  const helper = { unlisted: true, comesWith: "file_put" };
  const sent = (call: Call): Uint8Array => call.bytes?.sent ?? new Uint8Array();

  const asks = (call: Call): string[] => ownApprovalReasons(gate, call, "file_put_many");

  /** A path that is real needs no resolving by the gate. A batch writes no other, and follows no link that comes later. */
  function writesOf(batch: Batch, context: EffectsContext, opens = false): Promise<Effect[]> {
    const inspect = inspector();
    return mapInSlices(batch.files, ({ name, size }): Effect => {
      refuseTooLarge(size, context);
      const path = targetOf(batch, name);
      const { isReal, stat } = inspect(path);
      if (!isReal) return { kind: "write", path };
      if (opens && goesAlone(path)) throw new Error(`${name} is approved by its content, so it needs file_put`);
      const effect = { kind: "write", path, exact: true } as const;
      return stat && workspace.tracker.isTooLarge(path) ? { ...effect, uncovered: true } : effect;
    });
  }

  const partOf = (batch: Batch, first: number, count: number): Batch => ({
    ...{ path: batch.path, modes: {}, folders: [], remove: [] },
    files: batch.files.slice(first, first + count),
  });

  /** A large file is only opened here, and its chunks then go by file_put_part. */
  function take(call: Call, batch: OpenBatch, first: number, count: number): Promise<Fault[]> {
    return batches.once(call, batch, first, count, async () => {
      const large = batch.files[first];
      if (!large || count !== 1 || large.size <= BULK_FILE_BYTES)
        return batches.write(call, batch, first, count, sent(call));
      const wanted = wantedOf(batch, large);
      const reasons = await approvalReasons(gate, call, "file_put", wanted);
      const [stamp] = await stampsOf(partOf(batch, first, 1));
      const real = await allowedPath(call, "write", wanted.path);
      if (real !== wanted.path || goesAlone(real) || stamp !== batch.stamps[first]) throw changedSince();
      if (!reasons.every((ask) => isAnswered(ask, batch.answered))) throw changedSince();
      await uploads.open(call, wanted, reasons);
      return [];
    });
  }

  /** A call's arguments are one object from `effects` to `run`. */
  const judges = new WeakMap<object, CallContext>();

  return [
    defineTool({
      ...helper,
      name: "file_put_list",
      readOnly: true,
      description: "Say which of these files differ. With `keep`, also list what else the folder holds.",
      input: z.strictObject({
        path,
        files: z.array(listedSchema).max(MAX_BATCH_FILES),
        keep: z.array(z.string()).max(MAX_NAMES_KEPT).optional(),
        exclude: z.array(z.string().min(1).max(256)).max(MAX_EXCLUDES).default([]),
      }),
      neverAsks: true,
      effects(args, context) {
        judges.set(args, context.dryRun());
        return [{ kind: "read", path: args.path }];
      },
      async run(args, call) {
        const folder = await allowedPath(call, "read", args.path);
        const needs = await compare(judges.get(args) as CallContext, call.signal, folder, args.files, goesAlone);
        const extras = args.keep && (await extrasIn(call, folder, args.keep, excluder(args.exclude)));
        return answer(call, { path: folder, needs, extras: extras ?? [] });
      },
    }),
    defineTool<Batch & { count: number }>({
      ...helper,
      name: "file_put_many",
      description:
        "Open a batch of uploads into a real folder. The bytes of its first `count` files come with this call.",
      input: batchSchema.extend({ count }),
      async effects(batch, context) {
        const effects = await writesOf(batch, context, true);
        const write = (name: string) => ({ kind: "write", path: targetOf(batch, name) }) as const;
        const removals = batch.remove.map((name): Effect => ({ ...write(name), exact: true, risk: "R2" }));
        return [...effects, ...batch.folders.map(write), ...removals];
      },
      async preview(batch) {
        const stamps = await stampsOf(batch);
        const lines = [
          `Copy ${plural(batch.files.length, "file")} into ${oneLine(batch.path)}:`,
          ...batch.remove.map((name) => `remove   ${oneLine(name)}`),
          ...batch.folders.map((name) => `make     ${oneLine(name)}/`),
          ...batch.files.map(
            ({ name, size }, index) =>
              `${stamps[index] === "absent" ? "create " : "replace"}  ${oneLine(name)}  (${plural(size, "byte")})`,
          ),
        ];
        return { text: lines.join("\n"), state: sha256(stamps.join()) };
      },
      async run({ count, ...batch }, call) {
        const answered = asks(call);
        call.notes.files = batch.files.length;
        call.began();
        const { open, faults } = await batches.open(call, batch, answered);
        return answer(call, {
          batch: open.id,
          faults: [...faults, ...(count > 0 || open.left === 0 ? await take(call, open, 0, count) : [])],
        });
      },
    }),
    defineTool({
      ...helper,
      name: "file_put_many_part",
      neverAsks: true,
      description: "Bring the bytes of more files of a batch. Without `batch` in its answer, open the batch anew.",
      input: z.strictObject({ batch: z.string().max(64), first: count, count }),
      effects({ batch, first, count }, context) {
        const open = batches.find(context.caller, batch);
        return open ? writesOf(partOf(open, first, count), context) : [];
      },
      async run({ batch, first, count }, call) {
        const open = batches.find(call.caller, batch);
        if (!open || !asks(call).every((ask) => isAnswered(ask, open.answered))) return answer(call, { faults: [] });
        call.began();
        return answer(call, { batch, faults: await take(call, open, first, count) });
      },
    }),
  ];
}
