// The kernel refuses a connection to a port or a Unix socket that is not granted, and a lookup names no port. So the
// service does not see where such a program was going, and these read it from the command line and the output.
import { basename } from "node:path";
import ipaddr from "ipaddr.js";
import { withinAny } from "../lib/paths.ts";
import { quoted } from "../lib/text.ts";
import { explain } from "../trust/effects.ts";
import { isLoopback, isOwn } from "../trust/hosts.ts";
import type { Command } from "./command.ts";
import { INSIDE } from "./system.ts";

const CURL_UNREACHED = 7;
const UNREACHED =
  /connection refused|network is unreachable|ECONNREFUSED|ENETUNREACH|failed to connect(?! to bus)|ConnectException/i;
const ADDRESS_OR_NAME = /[\da-f]{0,4}(?::[\da-f]{0,4}){2,7}|[\w-]+(?:\.[\w-]+)*/g;
const SOCKET_PATH = /^\/[\w./@-]+(?:[._]sock|[._]socket|\.s\.PGSQL\.\d+)$/;
const MAX_HOSTS_TRIED = 8;

const USUAL_PORTS: [RegExp, number][] = [
  [/\b(ssh|scp|sftp|rsync)\b|\bgit@/, 22],
  [/\b(psql|pg_\w+|postgres(ql)?)\b/, 5432],
  [/\b(mysql|mariadb)\b/, 3306],
  [/\b(mosquitto_\w+|mqtt)\b/, 1883],
  [/\bredis\b/, 6379],
];

/** The port that a text gives for a host: right after it, as an option, or by the program's name. */
export function portFor(host: string, said: string): number | undefined {
  const after = said.split(host).map((rest) => /^[\]"'),:/ ]{1,4}(?:port[ =])?(\d{1,5})(?![\w.])/.exec(rest)?.[1]);
  const option = /(?:\s-[pP] ?|\bport[ =])(\d{1,5})\b/.exec(said)?.[1];
  const port = Number(
    after.slice(1).find(Boolean) ?? option ?? USUAL_PORTS.find(([program]) => program.test(said))?.[1],
  );
  return port > 0 && port < 65536 ? port : undefined;
}

/** Those in 240.0.0.0/8 are the sandbox's own, or stand for names. */
const isRemote = (word: string): boolean =>
  (ipaddr.IPv4.isValidFourPartDecimal(word) || ipaddr.IPv6.isValid(word)) &&
  !word.startsWith("240.") &&
  !isOwn([], word);

/** For a Unix socket that a failed command named. Whether the device has one there is not the caller's to know. */
function socketHints({ setting, call }: Command, said: string, code: number | undefined): string[] {
  const { view, masks } = setting;
  if (code === 0 || view.shut) return [];
  const words = said.split(/[\s'"`:;,=<>|&()]+/).map((word) => word.replace(/^\/+/, "/").replace(/\.$/, ""));
  const isShown = (path: string): boolean => withinAny([...view.read, "/tmp", INSIDE.home], path);
  const names = new Set(words.map((word) => basename(word)));
  const masked = masks().find(({ why, path }) => why === "socket" && names.has(basename(path)));
  const socket = masked?.path ?? words.find((word) => SOCKET_PATH.test(word) && !isShown(word));
  if (!socket) return [];
  const { scope, untrusted } = call.callerState();
  if (!scope.sockets?.includes(socket.replace(/^\/var\/run\//, "/run/"))) {
    const grant = `postern grant ${call.caller.name} --add --sockets ${quoted(socket)}`;
    return [`Commands reach only granted sockets. The operator can add this one with: ${grant}`];
  }
  return untrusted ? ["You have read untrusted content, so your sockets are closed. whoami says more."] : [];
}

/** Why a command could not connect, if no refusal has said so. `said` is its line with some of its output. */
export function networkHints(command: Command, said: string, code: number | undefined): string[] {
  const { setting, call, refusals } = command;
  const aboutSocket = socketHints(command, said, code);
  if (aboutSocket.length > 0) return aboutSocket;
  const { view, network } = setting;
  const isUnreached = (code === CURL_UNREACHED && /\bcurl\b/.test(said)) || UNREACHED.test(said);
  if (!network || refusals.size > 0 || !isUnreached) return [];
  const words = new Set(said.match(ADDRESS_OR_NAME));
  const named = [...network.names].flatMap(([address, name]) =>
    [address, name].filter((word) => words.has(word)).map((word) => ({ word, host: name })),
  );
  const hosts = [...[...words].filter(isRemote).map((word) => ({ word, host: word })), ...named];
  for (const { word, host } of hosts.slice(0, MAX_HOSTS_TRIED)) {
    const port = portFor(word, said);
    if (!port) continue;
    const { denial } = call.peek({ kind: "connect", via: "command", host, port });
    if (denial) return [explain(denial)];
    if (network.fault) return [network.fault];
  }
  const grant = `postern grant ${call.caller.name} --add --hosts`;
  const local = Number(/(?:localhost|127\.0\.0\.1)(?::| port |["'], ?)(\d+)/.exec(said)?.[1]);
  if (local && !view.loopback.some(({ port }) => port === local)) {
    const remedy = `For the device's port ${local}, the operator can run: ${grant} 127.0.0.1:${local}`;
    return [`localhost here is the sandbox's own. ${remedy}`];
  }
  if (code === 0 || [...words].some(isLoopback)) return [];
  return [
    network.fault ?? `Commands reach only granted hosts and ports. The operator can add one with: ${grant} HOST:PORT`,
  ];
}
