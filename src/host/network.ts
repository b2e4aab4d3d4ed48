// The host's interfaces, routes and name servers.
import { Failure } from "../lib/errors.ts";
import { runProgram } from "./program.ts";
import { kernelFile } from "./resources.ts";

const TIMEOUT_MS = 10_000;

interface Interface {
  ifname: string;
  operstate: string;
  mtu: number;
  address?: string;
  addr_info?: { local?: string; prefixlen?: number }[];
}

async function ip(...words: string[]): Promise<string> {
  const env = { PATH: `${process.env.PATH}:/usr/sbin:/sbin` };
  const { fault, stdout } = await runProgram(["ip", ...words], { timeoutMs: TIMEOUT_MS, env });
  if (fault) throw new Failure("host_failed", `ip failed (${fault}). The operator can run: sudo apt install iproute2`);
  return stdout;
}

export async function networkRows(): Promise<string[][]> {
  // A kernel may have no IPv6.
  const [addresses, ...routes] = await Promise.all([
    ip("-json", "address"),
    ip("route"),
    ip("-6", "route").catch(() => ""),
  ]);
  const interfaces = (JSON.parse(addresses) as Interface[]).map(
    ({ ifname, operstate, mtu, address, addr_info = [] }) => {
      const own = addr_info.flatMap(({ local, prefixlen }) => (local ? [`${local}/${prefixlen}`] : []));
      return [
        "interface",
        ifname,
        [operstate, ...own, `mtu ${mtu}`, ...(address ? [`link ${address}`] : [])].join(" "),
      ];
    },
  );
  const routeRows = (routes.join("\n").match(/^\S.*(\n\s+\S.*)*/gm) ?? []).map((route) => {
    const [to = "", ...rest] = route.trim().split(/\s+/);
    return ["route", to, rest.join(" ")];
  });
  const servers = [...(await kernelFile("/etc/resolv.conf")).matchAll(/^nameserver\s+(\S+)/gm)];
  return [
    ["KIND", "NAME", "DETAILS"],
    ...interfaces,
    ...routeRows,
    ...servers.map(([, at = ""]) => ["name server", at]),
  ];
}
