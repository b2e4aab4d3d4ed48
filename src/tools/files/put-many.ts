// The tools behind the upload of a folder.
import * as z from "zod";
import type { Gate } from "../../gate/gate.ts";
import { type Call, defineTool, type EffectsContext, type Tool } from "../../gate/tool.ts";
import { oneLine } from "../../lib/text.ts";
import {
  type Batch,
  batchSchema,
  excluder,
  listedSchema,
  MAX_BATCH_FILES,
  SMALL_FILE_BYTES,
} from "../../protocol/copy.ts";
import type { CallContext, Effect } from "../../trust/effects.ts";
import { sha256 } from "../../trust/keys.ts";
import { allowedPath } from "../../workspace/confine.ts";
import { Batches, changedSince, type OpenBatch, stampsOf, targetOf, wantedOf } from "../../workspace/copy/batches.ts";
import type { Uploads } from "../../workspace/copy/uploads.ts";
import { plural } from "../../workspace/reply.ts";
import type { Workspace } from "../../workspace/workspace.ts";
import { path } from "./arguments.ts";
import { answer, approvalReasons, refuseTooLarge } from "./copy.ts";

const MAX_NAMES_KEPT = 150_000;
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

  function effectsOf(batch: Batch, context: EffectsContext): Effect[] {
    const { tracker } = workspace;
    const write = (name: string) => ({ kind: "write", path: targetOf(batch, name) }) as const;
    return [
      ...batch.files.map(({ name, size }): Effect => {
        refuseTooLarge(size, context);
        if (goesAlone(targetOf(batch, name)))
          throw new Error(`${name} is approved by its content, so it needs file_put`);
        return { ...write(name), ...(tracker.isTooLarge(targetOf(batch, name)) && { uncovered: true }) };
      }),
      ...batch.folders.map(write),
      ...batch.remove.map((name): Effect => ({ ...write(name), exact: true, risk: "R2" })),
    ];
  }

  const partOf = (batch: Batch, first: number, count: number): Batch => ({
    ...{ path: batch.path, modes: {}, folders: [], remove: [] },
    files: batch.files.slice(first, first + count),
  });

  /** A large file is only opened here, and its chunks then go by file_put_part. */
  async function take(call: Call, batch: OpenBatch, first: number, count: number) {
    const large = batch.files[first];
    if (first + count >= batch.files.length) batches.close(call.caller, batch);
    if (!large || count !== 1 || large.size <= SMALL_FILE_BYTES)
      return batches.write(call, batch, first, count, sent(call));
    if (stampsOf(partOf(batch, first, 1))[0] !== batch.stamps[first]) throw changedSince();
    const wanted = wantedOf(batch, large);
    await uploads.open(call, wanted, await approvalReasons(gate, call, "file_put", wanted));
    return [];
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
        const needs = await batches.compare(judges.get(args) as CallContext, call.signal, folder, args.files);
        const extras = args.keep && (await batches.extras(call, folder, new Set(args.keep), excluder(args.exclude)));
        return answer(call, { path: folder, needs, extras: extras ?? [] });
      },
    }),
    defineTool<Batch & { count: number }>({
      ...helper,
      name: "file_put_many",
      description:
        "Open a batch of uploads into a real folder. The bytes of its first `count` files come with this call.",
      input: batchSchema.extend({ count }),
      effects: effectsOf,
      async preview(batch) {
        const stamps = stampsOf(batch);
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
        const answered = await approvalReasons(gate, call, "file_put_many", { ...batch, count });
        call.notes.files = batch.files.length;
        call.began();
        const { open, faults } = await batches.open(call, batch, answered);
        return answer(call, { batch: open.id, faults: [...faults, ...(await take(call, open, 0, count))] });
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
        return open ? effectsOf(partOf(open, first, count), context) : [];
      },
      async run({ batch, first, count }, call) {
        const open = batches.find(call.caller, batch);
        const asks =
          open && (await approvalReasons(gate, call, "file_put_many", { ...partOf(open, first, count), count }));
        if (!open || !asks?.every((ask) => isAnswered(ask, open.answered))) return answer(call, { faults: [] });
        call.began();
        return answer(call, { batch, faults: await take(call, open, first, count) });
      },
    }),
  ];
}
