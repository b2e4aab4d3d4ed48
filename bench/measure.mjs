// Rounds, ratios and the rows of the report.
import fs from "node:fs";

export const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

export async function millisecondsOf(work) {
  const started = performance.now();
  await work();
  return performance.now() - started;
}

/** Runs each contender once a round, in an order that rotates. Returns each one's figures, round by round. */
export async function interleaved(rounds, contenders) {
  const entries = Object.entries(contenders);
  const figures = Object.fromEntries(entries.map(([name]) => [name, []]));
  for (let round = 0; round < rounds; round++) {
    const turn = round % entries.length;
    for (const [name, measure] of [...entries.slice(turn), ...entries.slice(0, turn)])
      figures[name].push(await measure());
  }
  return figures;
}

const shown = (value) => (value >= 100 ? Math.round(value).toLocaleString("en") : value.toPrecision(3));

/** A row with the median of the rounds' ratios, and their range. The target is `atLeast` or `atMost`, if there is one. */
export function compared(measure, unit, ours, theirs, { atLeast, atMost }) {
  const ratios = ours.map((value, round) => value / theirs[round]);
  const [ratio, low, high] = [median(ratios), Math.min(...ratios), Math.max(...ratios)].map((value) =>
    value.toFixed(2),
  );
  const met = atLeast ? ratio >= atLeast : ratio <= atMost;
  return [
    measure,
    `${shown(median(ours))} ${unit}`,
    `${shown(median(theirs))} ${unit}`,
    ratios.length > 1 ? `${ratio} (${low} to ${high})` : ratio,
    (atLeast ?? atMost) === undefined ? "" : `${atLeast ? `≥ ${atLeast}` : `≤ ${atMost}`}, ${met ? "met" : "MISSED"}`,
  ];
}

export const bounded = (measure, unit, value, atMost) => [
  measure,
  `${shown(value)} ${unit}`,
  "",
  "",
  `≤ ${atMost} ${unit}, ${value <= atMost ? "met" : "MISSED"}`,
];

export const reported = (measure, unit, value) => [measure, `${shown(value)} ${unit}`, "", "", ""];

/** `VmRSS` now, or `VmHWM` for the peak. */
export const mebibytesOf = (pid, field = "VmRSS") =>
  Number(new RegExp(`${field}:\\s*(\\d+)`).exec(fs.readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;
