// The contract of an operator's action: `(deps, input, channel) => output`. Each module of actions declares its `deps`.

/** How a long action reports progress, and learns that whoever started it has gone. */
export interface Channel {
  emit(event: unknown): void;
  signal: AbortSignal;
}

/** Ends an action that changed something. Once it resolves, the change applies to running work and is journalled. */
export type Changed = (action: string, detail: Record<string, unknown>) => Promise<void>;
