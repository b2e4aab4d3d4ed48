// Disks, memory and temperatures, from /proc and /sys.
import fs from "node:fs/promises";
import os from "node:os";
import { Failure } from "../lib/errors.ts";
import { namesIn } from "../lib/fs/files.ts";
import { withinAny } from "../lib/paths.ts";

/** Empty if it cannot be read: a process may have exited, and a sleeping sensor returns an error. */
export const kernelFile = async (file: string): Promise<string> =>
  (await fs.readFile(file, "utf8").catch(() => "")).trim();

export const mib = (bytes: number): string => `${Math.round(bytes / 2 ** 20)} MiB`;

const percent = (used: number, free: number): string =>
  used + free > 0 ? `${Math.ceil((100 * used) / (used + free))}%` : "";

/** Local disks only: statfs hangs on a network mount whose server is down. A snap's squashfs is always full. */
function isDisk(at: string, type: string, source: string): boolean {
  if (type === "tmpfs" && at !== "/") return !withinAny(["/dev", "/sys", "/proc"], at) && !at.startsWith("/run/");
  return at === "/" || type === "zfs" || (source.startsWith("/dev/") && type !== "squashfs");
}

export async function diskRows(): Promise<string[][]> {
  const rows = new Map<string, string[]>();
  for (const line of (await kernelFile("/proc/self/mountinfo")).split("\n")) {
    // See proc_pid_mountinfo(5). The superblock's options are used, since the service's unit may remount read-only.
    const [, device = "", escaped = "", type = "", source = "", mode] =
      /^\S+ \S+ (\S+) \S+ (\S+) .*? - (\S+) (\S+) (r[ow])/.exec(line) ?? [];
    const at = escaped.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(Number.parseInt(octal, 8)));
    const stat = !rows.has(device) && isDisk(at, type, source) && (await fs.statfs(at).catch(() => undefined));
    if (!stat) continue;
    const { bsize, blocks, bfree, bavail, files, ffree } = stat;
    const sizes = [
      mib(blocks * bsize),
      mib(bavail * bsize),
      percent(blocks - bfree, bavail),
      percent(files - ffree, ffree),
    ];
    rows.set(device, [at, mode === "ro" ? `${type}, read-only` : type, ...sizes]);
  }
  return [["MOUNT", "TYPE", "SIZE", "FREE", "USED", "INODES USED"], ...rows.values()];
}

export async function memoryRows(): Promise<string[][]> {
  const info = await kernelFile("/proc/meminfo");
  const size = (name: string): string => mib(1024 * Number(new RegExp(`^${name}: *(\\d+)`, "m").exec(info)?.[1] ?? 0));
  const load = os.loadavg().map((value) => value.toFixed(2));
  return [
    ["Memory", `${size("MemAvailable")} available of ${size("MemTotal")}`],
    ["Swap", `${size("SwapFree")} free of ${size("SwapTotal")}`],
    ["Load", `${load.join(", ")} over 1, 5 and 15 minutes, on ${os.availableParallelism()} cores`],
    ["Up", `${(os.uptime() / 3600).toFixed(1)} hours`],
  ];
}

export async function temperatureRows(): Promise<string[][]> {
  const under = (folder: string, names: RegExp): string[] =>
    namesIn(folder).flatMap((name) => (names.test(name) ? `${folder}/${name}` : []));
  // For each sensor, the file with its reading, then the files with its name.
  const sensors = [
    ...under("/sys/class/thermal", /^thermal_zone/).map((zone) => [`${zone}/temp`, `${zone}/type`]),
    ...under("/sys/class/hwmon", /^hwmon/).flatMap((chip) =>
      under(chip, /^temp\d+_input$/).map((input) => [input, `${chip}/name`, input.replace(/input$/, "label")]),
    ),
  ];
  const read = await Promise.all(sensors.map((files) => Promise.all(files.map(kernelFile))));
  const rows = read.flatMap(([value, ...names]) =>
    value ? [[names.join(" ").trim(), `${(Number(value) / 1000).toFixed(1)} °C`]] : [],
  );
  if (rows.length > 0) return rows;
  throw new Failure(
    "sensor_missing",
    "This host shows no temperature sensor in /sys/class/thermal or /sys/class/hwmon.",
  );
}
