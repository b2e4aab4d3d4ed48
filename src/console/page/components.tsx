// Small components that the screens share.
import { type ComponentChildren as Children, type ComponentProps, createContext } from "preact";
import { useContext } from "preact/hooks";
import { oneLine } from "../../lib/text.ts";
import type { Decision } from "../../operator/journal/activity.ts";
import { RISK_WORDS, type Tone, VERDICTS } from "./format.ts";
import type { Live } from "./hooks.ts";

export const Button = (props: ComponentProps<"button">) => <button type="button" {...props} />;

export const Badge = ({ tone = "plain", children }: { tone?: Tone; children: Children }) => (
  <span class={`badge ${tone}`}>{children}</span>
);

/** A journal record never changes, so an "ask" is worded in the past tense: it may have been answered since. */
export const Verdict = ({ decision, layer }: { decision: Decision; layer?: string }) => (
  <Badge tone={VERDICTS[decision].tone}>
    {{ allow: "Allowed", ask: "Had to wait", deny: layer ? `Denied by ${layer}` : "Denied" }[decision]}
  </Badge>
);

export const Risk = ({ risk }: { risk: string }) => (
  <span class={`risk ${risk}`} title={RISK_WORDS[risk]}>
    {risk}
  </span>
);

/** Someone else's text where one line is expected, escaped so that it cannot forge a second line. */
export const Code = ({ text }: { text: string }) => <code>{oneLine(text)}</code>;

export const Chips = ({ items, none }: { items: readonly string[]; none?: string }) => (
  <span class="chips">{items.length > 0 ? items.map((item) => <Code key={item} text={item} />) : <i>{none}</i>}</span>
);

export const Heading = ({ title, about, children }: { title: string; about: string; children?: Children }) => (
  <div class="heading">
    <h1 tabIndex={-1}>{title}</h1>
    <p class="quiet">{about}</p>
    {children}
  </div>
);

/** A titled list of rows. It is left out while it has none. */
export const Rows = ({ title, children }: { title: string; children: Children[] }) =>
  children.length > 0 && (
    <>
      <h2>{title}</h2>
      <ul class="card rows" aria-label={title}>
        {children}
      </ul>
    </>
  );

export const Empty = ({ title, command, children }: { title: string; command?: string; children: Children }) => (
  <div class="card empty">
    <strong>{title}</strong>
    <p class="quiet">{children}</p>
    {command && <code>{command}</code>}
  </div>
);

export const ErrorNote = ({ text }: { text?: string }) =>
  text ? (
    <p class="note bad" role="alert">
      {text}
    </p>
  ) : null;

export const Warnings = ({ of }: { of: readonly string[] }) =>
  of.map((warning) => (
    <p key={warning} class="note warn">
      {oneLine(warning)}
    </p>
  ));

/** The warning to show while the page has lost the device. */
export const Lost = createContext<string | undefined>(undefined);

/** What was last loaded stays visible while a later request fails, and is marked as old. */
export function Loaded<T>({ live, children }: { live: Live<T>; children: (value: T) => Children }) {
  const isSaid = useContext(Lost) !== undefined;
  if (live.value !== undefined) {
    return (
      <>
        <ErrorNote text={live.fault && !isSaid ? `This may be out of date. ${live.fault}` : undefined} />
        {children(live.value)}
      </>
    );
  }
  return live.fault ? <ErrorNote text={live.fault} /> : <p class="loading quiet">Loading…</p>;
}

/** Terms and their values. Those with no value are left out. */
export const Facts = ({ of }: { of: Record<string, Children> }) => (
  <dl>
    {Object.entries(of).map(
      ([term, value]) =>
        !!value && (
          <div key={term}>
            <dt>{term}</dt>
            <dd>{value}</dd>
          </div>
        ),
    )}
  </dl>
);
