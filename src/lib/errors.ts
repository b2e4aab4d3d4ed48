/** An expected failure. Its message names the cause and the next step, and its code is stable. */
export class Failure extends Error {
  constructor(
    readonly code: string,
    message: string,
    /** The exit code of a command that ends on it: 1 failed, 2 wrong usage or config, 3 peer not reached. */
    readonly exit: 1 | 2 | 3 = 1,
  ) {
    super(message);
  }
}

export const usage = (message: string): Failure => new Failure("usage", message, 2);

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));

/** The `code` of a Failure or of a system error, such as ENOENT. */
export const codeOf = (error: unknown): string | undefined => (error as { code?: string } | undefined)?.code;

/** The result of some work, or undefined if it throws. With `code`, any error that has another code is rethrown. */
export function attempt<T>(work: () => T, code?: string): T | undefined {
  try {
    return work();
  } catch (error) {
    if (code === undefined || codeOf(error) === code) return undefined;
    throw error;
  }
}
