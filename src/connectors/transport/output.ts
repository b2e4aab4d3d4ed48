import type { Readable } from "node:stream";
import type { Secrets } from "../../home/secrets.ts";
import { log } from "../../lib/log.ts";
import { clip } from "../../lib/text.ts";
import { covers, INTERNAL, type Label } from "../../trust/labels/labels.ts";

const MAX_LINES = 20;
const MAX_LINE_LENGTH = 500;
const MAX_LOGGED = 10;

/** The last lines that a connector printed outside the protocol, with secrets redacted, for the operator. */
export class Output {
  readonly lines: string[] = [];
  #logged = 0;

  constructor(
    private readonly connector: string,
    private readonly secrets: Secrets,
    /** The label of its output. The service's log counts as internal, so nothing above that may be logged. */
    private readonly label: Label,
  ) {}

  /** A line on its standard output that is not a message, such as a banner. */
  skipped(line: string): void {
    this.#add(line);
    if (this.#logged++ >= MAX_LOGGED) return;
    const shown = covers(INTERNAL, this.label) ? this.lines.at(-1) : `see postern connector show ${this.connector}`;
    log("info", `The connector ${this.connector} printed a line that is not MCP, which is skipped: ${shown}`);
  }

  follow(errors: Readable): void {
    let partial = "";
    errors.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = (partial + chunk).split("\n");
      partial = lines.pop() ?? "";
      // Only the start of a line is shown. More of it is kept, so that a secret there is found whole.
      partial = partial.slice(0, MAX_LINE_LENGTH * 100);
      for (const line of lines.slice(-MAX_LINES)) this.#add(line);
    });
    errors.on("end", () => this.#add(partial));
  }

  #add(raw: string): void {
    const line = this.secrets.redactLine(raw);
    if (line.trim() && this.lines.push(clip(line.trimEnd(), MAX_LINE_LENGTH)) > MAX_LINES) this.lines.shift();
  }
}
