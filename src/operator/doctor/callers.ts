import { warning } from "../findings.ts";
import type { Check } from "./check.ts";

/** The callers that were let in by a key that is no longer an operator. */
export const orphanedCallers: Check = ({ deps }) => {
  if (!deps) return [];
  return (["peer", "token"] as const).flatMap((kind) =>
    deps[kind === "peer" ? "pins" : "tokens"].all().flatMap(({ name, admittedBy }) => {
      if (!admittedBy || deps.gate.deps.isOperator(admittedBy)) return [];
      const state = kind === "peer" ? "is still pinned" : "does not work";
      return warning(
        `The ${kind} ${name} was let in by a key that is no longer an operator, and ${state}.`,
        `Keep it with \`postern grant ${name} --add\`, or run: postern ${kind} remove ${name}`,
      );
    }),
  );
};
