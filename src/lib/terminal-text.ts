import { stripVTControlCharacters } from "node:util";

// biome-ignore lint/suspicious/noControlCharactersInRegex: the sequences that erase a line, or go to its start
const REDRAW = /(\x1b\[(?:[02]?K|[01]?G))/;

/** A carriage return or a backspace moves the cursor, and what follows overwrites what was there. */
function overwritten(line: string): string {
  const cells: string[] = [];
  let column = 0;
  for (const [index, part] of line.split(REDRAW).entries()) {
    if (index % 2 === 0) {
      for (const character of stripVTControlCharacters(part)) {
        if (character === "\r") column = 0;
        else if (character === "\b") column = Math.max(0, column - 1);
        else cells[column++] = character;
      }
    } else if (part.endsWith("G")) column = 0;
    else cells.length = part.endsWith("2K") ? 0 : Math.min(cells.length, column);
  }
  return cells.join("");
}

/** Output as a printing terminal would leave it: no escape sequences, and the last state of a line that was redrawn. */
export const asDisplayed = (output: string): string => output.split("\n").map(overwritten).join("\n");
