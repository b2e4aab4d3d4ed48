import type { Bar, Decision } from "../../operator/journal/activity.ts";
import { DAY_AND_MINUTE, MINUTE, number, VERDICTS } from "./format.ts";

/** From the bottom up: the rare ones stand on the axis, where they are easiest to compare. */
const STACK: Decision[] = ["deny", "ask", "allow"];
const LEGEND = STACK.toReversed();
const TICKS = 4;

const sum = (counts: number[]): number => counts.reduce((a, b) => a + b, 0);

/** The top of the axis: the smallest round number at or above `count` whose half is round too. */
function ceiling(count: number): number {
  const unit = 10 ** Math.floor(Math.log10(Math.max(count, 1)));
  return ([2, 4, 6, 8].find((step) => step * unit >= count) ?? 10) * unit;
}

export function Chart({ bars, stepMs }: { bars: Bar[]; stepMs: number }) {
  const top = ceiling(Math.max(...bars.map((bar) => sum(STACK.map((decision) => bar[decision])))));
  const clock = stepMs * bars.length > 86_400_000 ? DAY_AND_MINUTE : MINUTE;
  const total = (decision: Decision): number => sum(bars.map((bar) => bar[decision]));
  const describe = (count: (decision: Decision) => number): string =>
    LEGEND.map((decision) => `${number(count(decision))} ${VERDICTS[decision].word.toLowerCase()}`).join(", ");
  return (
    <>
      <ul class="legend">
        {LEGEND.map((decision) => (
          <li key={decision}>
            <b>{number(total(decision))}</b> <span class={decision}>{VERDICTS[decision].word}</span>
          </li>
        ))}
      </ul>
      <div class="chart" role="img" aria-label={`Verdicts over time: ${describe(total)}`}>
        <div class="scale">
          {[top, top / 2, 0].map((count) => (
            <span key={count}>{number(count)}</span>
          ))}
        </div>
        <div class="bars">
          {bars.map((bar) => (
            <div key={bar.start} title={`${clock.format(bar.start)}: ${describe((decision) => bar[decision])}`}>
              {STACK.filter((decision) => bar[decision] > 0).map((decision) => (
                <span key={decision} class={decision} style={{ height: `${(100 * bar[decision]) / top}%` }} />
              ))}
            </div>
          ))}
        </div>
        <div class="ticks">
          {bars
            .filter((_, index) => index % (bars.length / TICKS) === 0)
            .map(({ start }) => (
              <span key={start}>{clock.format(start)}</span>
            ))}
        </div>
      </div>
    </>
  );
}
