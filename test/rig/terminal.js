// A command at a real terminal, with a test at the keyboard.
import { once } from "node:events";
import { until } from "./scratch.js";

const PTY = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/** Runs the command that follows it at a terminal. */
export const UNDER_PTY = ["python3", "-c", PTY];

export function atTerminal(device, ...args) {
  const child = device.spawn(args, { wrapper: UNDER_PTY });
  let read = 0;
  const terminal = {
    screen: "",
    ended: once(child, "close").then(([code]) => code),
    /** Waits for words that come after the last ones waited for. */
    async shows(words) {
      await until(() => terminal.screen.includes(words, read)).catch(() => {
        throw new Error(`"${words}" never appeared in:\n${terminal.screen}`);
      });
      read = terminal.screen.indexOf(words, read) + words.length;
    },
    async answer(question, line) {
      await terminal.shows(question);
      child.stdin.write(`${line}\r`);
    },
  };
  child.stdout.setEncoding("utf8").on("data", (text) => {
    terminal.screen += text;
  });
  return terminal;
}
