// Finds the files that a query names, and sends only those that both the caller and the model are cleared for.

import { stat } from "node:fs/promises";
import { Failure } from "../../lib/errors.ts";
import { within } from "../../lib/paths.ts";
import { allowed, type CallContext, Denied, type EffectVerdict } from "../../trust/effects.ts";
import type { Label } from "../../trust/labels/labels.ts";
import { LeftOut } from "../../workspace/walk.ts";
import type { Workspace } from "../../workspace/workspace.ts";

const MAX_FILES = 200;
const MAX_BYTES = 1 << 20;

export interface Attachment {
  /** As the caller would write it. */
  path: string;
  label: Label;
}

export interface Withheld {
  path: string;
  reason: string;
}

export class Attachments {
  /** The files that the caller may read. They do not yet count as read. */
  readonly found: Attachment[] = [];
  readonly sent: (Attachment & { bytes: number })[] = [];
  readonly withheld: Withheld[] = [];
  #asked: string[] = [];

  constructor(
    private readonly workspace: Workspace,
    private readonly call: CallContext,
  ) {}

  async find(paths: string[]): Promise<void> {
    this.#asked = paths;
    for (const path of new Set(paths)) {
      await this.#unlessRefused(path, async () => {
        const { what, label } = allowed(await this.call.judge({ kind: "read", path }));
        // This may race, which is harmless: the workspace judges whatever it then opens.
        if ((await stat(what).catch(() => undefined))?.isDirectory()) await this.#findIn(path);
        else this.found.push({ path, label });
      });
    }
  }

  async #findIn(folder: string): Promise<void> {
    const left = new LeftOut();
    for await (const { name, verdict } of this.workspace.files(this.call, folder, left)) {
      if (this.found.length >= MAX_FILES) throw new Failure("too_many", `Only the first ${MAX_FILES} files are taken.`);
      this.found.push({ path: `${folder.replace(/\/+$/, "")}/${name}`, label: verdict.label });
    }
    for (const reason of left.notes()) if (reason) this.withheld.push({ path: folder, reason });
  }

  /** Returns the text for the model. In a dry run nothing is returned, and nothing counts as read. */
  async read(model: string, dry: boolean): Promise<string> {
    const { call, workspace } = this;
    // A file counts as read only once it is certain to be sent.
    const withoutPosture: CallContext = {
      id: call.id,
      caller: call.caller,
      signal: call.signal,
      callerState: () => call.callerState(),
      judge: (effect) => call.judge(effect),
      peek: (effect) => call.peek(effect),
      saw: async () => {},
    };
    const texts: string[] = [];
    let bytesLeft = MAX_BYTES;
    for (const { path } of this.found) {
      await this.#unlessRefused(path, async () => {
        let file!: EffectVerdict;
        const { text, size } = await workspace.readText(withoutPosture, path, bytesLeft, async (verdict) => {
          file = verdict;
          allowed(await call.judge({ kind: "model", name: model, label: file.label }));
        });
        if (size > bytesLeft)
          throw new Failure(
            "too_large",
            `Its ${size} bytes do not fit: a query's attachments hold ${MAX_BYTES} in all.`,
          );
        if (text.includes("\0")) throw new Failure("not_text", "It is not text.");
        if (!dry) await call.saw(file);
        bytesLeft -= size;
        this.sent.push({ path, label: file.label, bytes: size });
        texts.push(`<file path=${JSON.stringify(path)}>\n${text}\n</file>`);
      });
    }
    const place = ({ path }: Withheld): number => this.#asked.findIndex((asked) => within(asked, path));
    this.withheld.sort((a, b) => place(a) - place(b));
    return dry ? "" : texts.join("\n\n");
  }

  async #unlessRefused(path: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (!(error instanceof Denied || error instanceof Failure)) throw error;
      this.withheld.push({ path, reason: error instanceof Denied ? error.denial.reason : error.message });
    }
  }
}
