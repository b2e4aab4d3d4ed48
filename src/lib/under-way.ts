/**
 * A map for what is there only while a call runs. A long-lived Map leaves its outgrown tables in the old generation,
 * and they keep their entries alive until a full collection. Here they hold only an emptied cell.
 */
export class UnderWay<Key extends string | number, Value> {
  readonly #cells = new Map<Key, { value: Value | undefined }>();

  get(key: Key): Value | undefined {
    return this.#cells.get(key)?.value;
  }

  set(key: Key, value: Value): void {
    this.#cells.set(key, { value });
  }

  /** Removes an entry, and returns its value. */
  take(key: Key): Value | undefined {
    const cell = this.#cells.get(key);
    if (!cell) return undefined;
    const { value } = cell;
    cell.value = undefined;
    this.#cells.delete(key);
    return value;
  }

  values(): Value[] {
    return [...this.#cells.values()].map(({ value }) => value as Value);
  }
}
