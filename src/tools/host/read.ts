import * as z from "zod";
import { type Call, defineTool, type Tool, text } from "../../gate/tool.ts";
import { kernelLog, unitLog } from "../../host/logs.ts";
import { networkRows } from "../../host/network.ts";
import { packageRows } from "../../host/packages.ts";
import { portRows, processRows } from "../../host/processes.ts";
import { diskRows, memoryRows, temperatureRows } from "../../host/resources.ts";
import { describeState } from "../../host/systemd.ts";
import { findNamed, serviceRows, withoutInstance } from "../../host/units.ts";
import { duration, milliseconds } from "../../lib/duration.ts";
import { messageOf, usage } from "../../lib/errors.ts";
import { KeyedMutex } from "../../lib/mutex.ts";
import { oneLine, table } from "../../lib/text.ts";
import { LIMITS } from "../../protocol/limits.ts";
import { allowed, type Effect } from "../../trust/effects.ts";
import { INTERNAL } from "../../trust/labels/labels.ts";
import { unitSchema } from "../../trust/units.ts";
import { type HostDeps, logEffect, scrubberOf } from "./log.ts";

/** Leaves room for the line that says what was left out. */
const MAX_TEXT_BYTES = LIMITS.replyBytes - 200;

/** Most topics start programs on the host, outside any sandbox. So a key's calls for one topic run one at a time. */
const mutex = new KeyedMutex();

const TABLES = {
  processes: processRows,
  ports: portRows,
  disk: diskRows,
  memory: memoryRows,
  temperature: temperatureRows,
  network: networkRows,
  packages: packageRows,
};

const date = z.union([z.iso.datetime({ local: true, offset: true }), z.iso.date()]);

const timeSchema = z
  .string()
  .refine(
    (typed) => duration.safeParse(typed).success || date.safeParse(typed).success,
    "expected how long ago, such as 10m, 2h or 7d, or a time such as 2027-01-31T14:30:00Z",
  );

/** In microseconds, as logs keep time, so that a page starts exactly where the last one ended. */
function timeOf(typed: string | undefined): number | undefined {
  if (typed === undefined) return undefined;
  if (duration.safeParse(typed).success) return Math.round(Date.now() - milliseconds(typed)) * 1000;
  return Date.parse(typed) * 1000 + Number(/\.\d{3}(\d{3})/.exec(typed)?.[1] ?? 0);
}

const input = z.strictObject({
  topic: z.enum([
    "log",
    "kernel",
    "units",
    "processes",
    "ports",
    "network",
    "packages",
    "disk",
    "memory",
    "temperature",
  ]),
  unit: unitSchema.optional().describe("One of your units: needed for log, optional for units."),
  since: timeSchema.optional().describe("For log and kernel: how long ago (10m, 2h), or an ISO 8601 time."),
  until: timeSchema.optional().describe("As since."),
  match: z.string().max(200).optional().describe("For the other topics: only the rows that hold this text."),
});

function seeEffect(
  host: HostDeps,
  { topic, unit, since, until, match }: z.infer<typeof input>,
  yours: string[],
): Effect {
  if (unit !== undefined && topic !== "log" && topic !== "units") throw usage("unit is for the topics log and units.");
  if ((since ?? until) !== undefined && topic !== "log" && topic !== "kernel") {
    throw usage("since and until are for the topics log and kernel.");
  }
  if (match !== undefined && (topic === "log" || topic === "kernel")) throw usage("match is not for logs.");
  if ((timeOf(since) ?? 0) > (timeOf(until) ?? Infinity)) throw usage("since is later than until.");
  if (topic !== "log") return { kind: "see", what: `the host's ${topic}`, label: INTERNAL };
  if (unit === undefined) throw usage(`the topic log needs a unit. Yours: ${yours.join(", ") || "none"}.`);
  return logEffect(host, unit);
}

/** The caller's own units in full, and of the other services only the name and state. */
async function unitRows(call: Call, only: string | undefined): Promise<string[][]> {
  if (only) return [[only, describeState((await findNamed(only)).state)]];
  const [services, { units }] = [await serviceRows(), call.callerState().scope];
  const yours = await Promise.all(
    units.map(async (name) => [name, await findNamed(name).then(({ state }) => describeState(state), messageOf)]),
  );
  const others = services.flatMap(([name = "", state = ""]) =>
    units.includes(name) ? [] : [[withoutInstance(name), state]],
  );
  return [...(yours.length > 0 ? [["YOUR UNITS"], ...yours] : []), ["OTHER SERVICES"], ...others];
}

function truncatedTable(rows: string[][], scrub: (text: string) => string, match = ""): string {
  let left = MAX_TEXT_BYTES;
  // Secrets are replaced first, or `match` could spell one out. Rows in capitals are headings.
  const isHeading = (row: string[]): boolean => /^[A-Z ,]+$/.test(row.join());
  const wanted = rows
    .map((row) => row.map((cell) => oneLine(scrub(cell))))
    .filter((row) => isHeading(row) || row.join(" ").toLowerCase().includes(match.toLowerCase()));
  if (match && wanted.every(isHeading)) return "No row holds that text.";
  const lines = table(wanted).filter((line) => {
    left -= Buffer.byteLength(line) + 1;
    return left >= 0;
  });
  return [
    ...lines,
    ...(left < 0 ? [`[${wanted.length - lines.length} more are left out. Give match to narrow it.]`] : []),
  ].join("\n");
}

export const hostRead = (host: HostDeps): Tool =>
  defineTool({
    name: "host_read",
    description:
      "See the real host, which commands cannot: the log of one of your systemd units, the kernel's log, units, " +
      "processes, listening ports, interfaces and routes (network), installed packages, disk, memory or temperature.",
    input,
    readOnly: true,
    unavailable: () => (process.platform === "linux" ? undefined : "It reads what only Linux provides."),
    effects: (args, { scope }) => [
      ...(args.unit === undefined ? [] : [{ kind: "unit", name: args.unit } as const]),
      seeEffect(host, args, scope.units),
    ],
    async run(args, call) {
      const { topic, unit, since, until, match } = args;
      const scrub = scrubberOf(host);
      const query = { since: timeOf(since), until: timeOf(until), bytes: MAX_TEXT_BYTES, scrub, signal: call.signal };
      const read = async (): Promise<string> => {
        call.signal.throwIfAborted();
        if (topic === "log") return unitLog(await findNamed(String(unit)), query);
        if (topic === "kernel") return kernelLog(query);
        return truncatedTable(await (topic === "units" ? unitRows(call, unit) : TABLES[topic]()), scrub, match);
      };
      const shown = await mutex.run(`${call.caller.root} ${topic}`, read);
      await call.saw(allowed(call.peek(seeEffect(host, args, []))));
      return text(shown);
    },
  });
