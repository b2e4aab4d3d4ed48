const MAX_LISTED = 20;

export interface Fault {
  /** The first record that it concerns. */
  seq: number;
  message: string;
}

/** "Record 3 was" or "Records 3 to 9 were". */
export const were = (from: number, to = from): string =>
  to > from ? `Records ${from} to ${to} were` : `Record ${from} was`;

/** One change upsets the records around it, so only the first fault between two checkpoints counts. */
export class Faults {
  /** All that were found, also those beyond the list. */
  count = 0;
  #listed: Fault[] = [];
  #open: Fault | undefined;

  get any(): boolean {
    return this.count > 0 || this.#open !== undefined;
  }

  /** A fault that is known to start at this record. */
  exact(seq: number, message: string): Fault {
    const fault = { seq, message };
    if (!this.#open || seq < this.#open.seq) this.#open = fault;
    return fault;
  }

  /** A fault somewhere from this record on. An exact one explains it better. */
  vague(seq: number, message: string): void {
    this.#open ??= { seq, message };
  }

  /** A fault that stands by itself. */
  add(fault: Fault): void {
    this.count++;
    this.#listed = [...this.#listed, fault].sort((a, b) => a.seq - b.seq).slice(0, MAX_LISTED);
  }

  atCheckpoint(): void {
    if (this.#open) this.add(this.#open);
    this.#open = undefined;
  }

  list(): Fault[] {
    this.atCheckpoint();
    return this.#listed;
  }
}
