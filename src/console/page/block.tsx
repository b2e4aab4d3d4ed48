// Commands, diffs and output. They are shown whole, behind a margin, and wrap so that nothing lies out of sight.
import { useLayoutEffect, useRef } from "preact/hooks";

const MARKS: Record<string, string> = { "+": "good", "-": "bad", "@": "quiet" };
const AT_THE_END_PX = 24;

/**
 * `diff` colours each line after the first `header` by its first character. `follows` scrolls with new text. `past`
 * says that nothing waits for an answer to it.
 */
export function Block(props: {
  label: string;
  text: string;
  diff?: boolean;
  header?: number;
  follows?: boolean;
  past?: boolean;
}) {
  const { label, text, diff, header = 0, follows, past } = props;
  const [box, pinned] = [useRef<HTMLElement>(null), useRef(true)];
  useLayoutEffect(() => {
    if (follows && pinned.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [text]);
  function onScroll({ currentTarget }: Event): void {
    const { scrollHeight, scrollTop, clientHeight } = currentTarget as HTMLElement;
    pinned.current = scrollHeight - scrollTop - clientHeight < AT_THE_END_PX;
  }
  const lines = text.replace(/\n$/, "").split("\n");
  const startsFile = (at: number): boolean =>
    ["--- /", "+++ /", "@@ "].every((start, offset) => lines[at + offset]?.startsWith(start));
  const isHeader = (at: number): boolean => at < header || (!!past && (startsFile(at) || startsFile(at - 1)));
  return (
    <>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <figure ref={box} class={follows ? "block output" : "block"} aria-label={label} tabIndex={0} onScroll={onScroll}>
        {follows ? (
          <div>{text}</div>
        ) : (
          lines.map((line, index) => (
            <div key={index} class={diff ? (isHeader(index) ? "quiet" : MARKS[line.charAt(0)]) : undefined}>
              {line}
            </div>
          ))
        )}
      </figure>
      {!follows && !past && (lines.length > 16 || text.length > 600) && (
        <small>
          {lines.length} lines, {text.length} characters. Read to the end before you answer.
        </small>
      )}
    </>
  );
}
