// In Node 20, an object literal that starts with a spread gets a hidden class that cannot share transitions. Each key
// added to it then makes another class, in the old generation: ten times the time, and most of a call's lasting garbage.
import { simple } from "acorn-walk";

/** Puts `...null` before each such spread, the libraries' too. It adds no key, and V8 takes its ordinary path. */
export function withOrdinarySpreads(code, tree) {
  const starts = [];
  simple(tree, {
    ObjectExpression({ properties: [first] }) {
      if (first?.type === "SpreadElement") starts.push(first.start);
    },
  });
  starts.sort((a, b) => a - b);
  return [0, ...starts].map((start, index) => code.slice(start, starts[index])).join("...null,");
}
