import { stripVTControlCharacters } from "node:util";

/** A carriage return or a backspace moves the cursor, and what follows overwrites what was there. */
function overwritten(line: string): string {
  const cells: string[] = [];
  let column = 0;
  for (const character of line) {
    if (character === "\r") column = 0;
    else if (character === "\b") column = Math.max(0, column - 1);
    else cells[column++] = character;
  }
  return cells.join("");
}

/** Output as a printing terminal would leave it: no escape sequences, and the last state of a line that was redrawn. */
export const asDisplayed = (output: string): string =>
  stripVTControlCharacters(output).split("\n").map(overwritten).join("\n");
