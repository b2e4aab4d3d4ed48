import { expect, test } from "vitest";
import { Freshness } from "../../../src/doors/admit/freshness.ts";

function atTime(share) {
  const time = { now: 0 };
  return { time, freshness: new Freshness(share, () => time.now) };
}

test("an epoch is accepted for one more, and a nonce is remembered one longer than that", () => {
  const { time, freshness } = atTime(10);
  const first = freshness.epoch;
  expect(freshness.spend("key", first, "a")).toBe("fresh");
  time.now = 119_999;
  expect(freshness.epoch).not.toBe(first);
  expect([freshness.spend("key", first, "a"), freshness.spend("key", first, "b")]).toEqual(["replayed", "fresh"]);
  time.now = 120_000;
  expect(freshness.spend("key", first, "c")).toBe("epoch_stale");
  expect(freshness.spend("key", freshness.epoch, "a")).toBe("replayed");
  time.now = 180_000;
  expect(freshness.spend("key", freshness.epoch, "a")).toBe("fresh");
});

test("a key that fills its share waits, loses no nonce, and does not hold up another key", () => {
  const { time, freshness } = atTime(5000);
  const spendAll = () =>
    new Set(Array.from({ length: 5000 }, (_, index) => freshness.spend("key", freshness.epoch, `n${index}`)));
  expect(spendAll()).toEqual(new Set(["fresh"]));
  time.now = 45_000;
  expect([freshness.spend("key", freshness.epoch, "more"), freshness.secondsLeft]).toEqual(["full", 15]);
  expect(freshness.spend("other", freshness.epoch, "more")).toBe("fresh");
  expect(spendAll()).toEqual(new Set(["replayed"]));
  time.now = 60_000;
  expect(freshness.spend("key", freshness.epoch, "more")).toBe("fresh");
});
