// Which finished work to remove from a store that callers share.

interface Retention {
  maxPerOwner: number;
  maxCount: number;
  maxBytes: number;
}

interface Kept {
  id: string;
  owner: string;
  bytes: number;
}

/**
 * The items to evict, given newest first. The owner that uses the most of the exceeded limit loses its oldest item,
 * so no owner is evicted for one that holds more. The item `spared` has just ended, and always stays.
 */
export function overflow(items: readonly Kept[], limits: Retention, spared: string): Kept[] {
  const owners = new Map<string, { count: number; bytes: number; removable: Kept[] }>();
  const total = { count: 0, bytes: 0 };
  for (const item of items) {
    const held = owners.get(item.owner) ?? { count: 0, bytes: 0, removable: [] };
    owners.set(item.owner, held);
    if (item.id !== spared) held.removable.push(item);
    for (const sum of [held, total]) [sum.count, sum.bytes] = [sum.count + 1, sum.bytes + item.bytes];
  }
  const removed: Kept[] = [];
  for (;;) {
    const holders = [...owners.values()];
    const crowded = total.count > limits.maxCount || holders.some(({ count }) => count > limits.maxPerOwner);
    if (!crowded && total.bytes <= limits.maxBytes) return removed;
    const measure = crowded ? "count" : "bytes";
    const max = Math.max(...holders.map((held) => held[measure]));
    const largest = holders.find((held) => held[measure] === max && held.removable.length > 0);
    const item = largest?.removable.pop();
    // The spared item alone outweighs what any other owner holds. It can go next time.
    if (!largest || !item) return removed;
    removed.push(item);
    for (const sum of [largest, total]) [sum.count, sum.bytes] = [sum.count - 1, sum.bytes - item.bytes];
  }
}
