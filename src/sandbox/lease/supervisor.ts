// The first process of a lease: a bash that reads orders on its input, and answers with lines of `ID ANSWER`.
import { quoted } from "../../lib/text.ts";
import type { View } from "../view.ts";

/**
 * A command's processes are known by their limit on file locks, which is set to its id. Linux does not enforce that
 * limit, and unlike a process group, a session or the environment, it stays with a daemon that detaches itself.
 *
 * run ID INPUT OUTPUT ERRORS FOLDER OTHER-FOLDER PROCESSES FILE-KIB NAME=VALUE… -- PROGRAM…; signal ID NAME; end ID.
 * `run` first answers `pid=N`, with the process from which the command's own descend.
 * `segments` answers with the bytes in System V shared memory, which can be seen only from inside.
 * `set -m` gives each command a process group, and keeps bash from having background work ignore SIGINT.
 */
const FUNCTIONS = `
set -m
cd /proc
run() {
  (
    echo "$1 pid=$BASHPID"
    exec 7<"$2" 8>"$3" 9>"$4"
    [ "$2" = /dev/null ] || echo "$1 open"
    set -m
    (
      exec <&7 >&8 2>&9 7<&- 8>&- 9>&-
      ulimit -x "$1"
      cd -- "$5" 2>/dev/null || cd -- "$6" || cd /
      unset OLDPWD
      [ -z "$7" ] || ulimit -u "$7" 2>/dev/null
      [ -z "$8" ] || { ulimit -f "$8" 2>/dev/null; trap '' XFSZ; }
      shift 8
      while [ "$1" != -- ]; do export -- "$1"; shift; done
      shift
      exec -- "$@"
    ) &
    set +m
    wait $!
    echo "$1 $?"
  ) &
  disown
}
signal() {
  local process limits missed=1
  for process in [0-9]*; do
    limits=
    read -rd '' limits <"$process/limits"
    [[ $limits =~ locks\\ +$1\\  ]] && kill "-$2" "$process" && missed=0
  done
  return $missed
}
end() {
  (while signal "$1" KILL; do :; done; echo "$1 gone") &
  disown
}
segments() {
  local row bytes=0
  { read -r; while read -ra row; do bytes=$((bytes + row[14] + row[15])); done; } <sysvipc/shm
  echo "$bytes segments"
}
`;

/** Well above what any program would ask for, if it should ever read the limit. */
export const FIRST_ID = 1_000_000;

export const order = (...words: (string | number)[]): string => `${words.map((word) => quoted(`${word}`)).join(" ")}\n`;

/** The answer is `0 ready`. */
export function preamble({ file_mb }: View["limits"]): string {
  return [
    "exec 2>/dev/null",
    // All of them, since the service may itself have inherited some.
    'cd /proc/1/fd && for fd in *; do [ "$fd" -gt 2 ] && eval "exec $fd>&-"; done',
    // When the device runs out of memory, commands go before the services that it is there for.
    "echo 1000 >/proc/self/oom_score_adj",
    `ulimit -c 0; ulimit -f ${Math.ceil(file_mb * 1024)}`,
    FUNCTIONS,
    "echo 0 ready\n",
  ].join("\n");
}
