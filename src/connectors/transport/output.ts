import type { Readable } from "node:stream";
import type { Secrets } from "../../home/secrets.ts";
import { log } from "../../lib/log.ts";
import { clip } from "../../lib/text.ts";
import { covers, INTERNAL, type Label } from "../../trust/labels/labels.ts";

const MAX_LINES = 20;
const LONGEST_LINE = 500;
const MAX_LOGGED = 10;

/** The last of what a connector printed beside its answers, for the operator, with secrets taken out. */
export class Output {
  readonly lines: string[] = [];
  #logged = 0;

  constructor(
    private readonly connector: string,
    private readonly secrets: Secrets,
    /** Of all that it says. A caller may be granted the service's log, which is internal. */
    private readonly label: Label,
  ) {}

  /** A line on its standard output that is not a message, such as a banner. */
  skipped(line: string): void {
    this.#add(this.secrets.redactLine(line));
    if (this.#logged++ >= MAX_LOGGED) return;
    const shown = covers(INTERNAL, this.label) ? this.lines.at(-1) : `see postern connector show ${this.connector}`;
    log("info", `The connector ${this.connector} printed a line that is not MCP, which is skipped: ${shown}`);
  }

  follow(errors: Readable): void {
    let open = "";
    errors.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = (open + chunk).split("\n");
      open = lines.pop() ?? "";
      // Only the start of a line is shown. More of it is kept, so that a secret there is found whole.
      open = open.slice(0, LONGEST_LINE * 100);
      for (const line of lines.slice(-MAX_LINES)) this.#add(this.secrets.redactLine(line));
    });
    errors.on("end", () => this.#add(this.secrets.redactLine(open)));
  }

  #add(line: string): void {
    if (line.trim() && this.lines.push(clip(line.trimEnd(), LONGEST_LINE)) > MAX_LINES) this.lines.shift();
  }
}
