// The packages that the host's package manager has installed.
import { Failure } from "../lib/errors.ts";
import { runProgram } from "./program.ts";

const TIMEOUT_MS = 20_000;

/** Each manager's query, and how to read a name and a version from a line of its answer. */
const MANAGERS: [argv: string[], line: RegExp][] = [
  // dpkg also lists packages of which only the settings are left. The second letter of the status says which.
  // biome-ignore lint/suspicious/noTemplateCurlyInString: this is dpkg's own syntax.
  [["dpkg-query", "-W", "-f", "${db:Status-Abbrev} ${binary:Package} ${Version}\n"], /^.[iWt]. (\S+) (\S+)$/gm],
  [["rpm", "-qa", "--qf", "%{NAME} %{VERSION}-%{RELEASE}\n"], /^(\S+) (\S+)$/gm],
  [["apk", "info", "-v"], /^(\S+)-(\d\S*-r\d+)$/gm],
  [["pacman", "-Q"], /^(\S+) (\S+)$/gm],
  [["opkg", "list-installed"], /^(\S+) - (\S+)/gm],
];

/** From the first manager that has any, since a host may have another's program too. */
export async function packageRows(): Promise<string[][]> {
  for (const [argv, line] of MANAGERS) {
    const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
    const { fault, stdout } = await runProgram(argv, { timeoutMs: TIMEOUT_MS, env });
    const rows = [...stdout.matchAll(line)].map(([, name = "", version = ""]) => [name, version]);
    if (fault && rows.length > 0) throw new Failure("host_failed", `${argv[0]} failed (${fault}). Try again.`);
    if (rows.length > 0) return [["PACKAGE", "VERSION"], ...rows.sort()];
  }
  const names = MANAGERS.map(([[program]]) => program).join(", ");
  throw new Failure("packages_unknown", `None of these lists a package on this host: ${names}.`);
}
