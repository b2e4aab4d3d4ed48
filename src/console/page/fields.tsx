// Forms. A field keeps its own value, so that the page's updates never disturb typing.
import type { ComponentChildren as Children } from "preact";
import { useId } from "preact/hooks";
import { messageOf } from "../../lib/errors.ts";
import { ErrorNote } from "./components.tsx";
import { useAsyncAction } from "./hooks.ts";

/** About what a phone fits. A form must show all that it signs, also where a textarea cannot grow by itself. */
const CHARACTERS_IN_A_ROW = 36;

interface FieldProps {
  name: string;
  label: string;
  value?: string;
  hint?: string;
  /** Makes it a select. Each option is a value, or a value and its label. */
  options?: readonly (string | readonly [string, string])[];
  /** Makes it a textarea, with one item on each line. */
  lines?: boolean;
  required?: boolean;
  wide?: boolean;
  onChange?(value: string): void;
}

export function Field({ name, label, value = "", hint, options, lines, required, wide, onChange }: FieldProps) {
  const id = useId();
  const shared = { id, name, required, "aria-describedby": hint && `${id}-hint` };
  const typed = {
    ...shared,
    defaultValue: value,
    spellcheck: false,
    autocapitalize: "off",
    autocomplete: "off",
  } as const;
  const pairs = options?.map((option) => (typeof option === "string" ? [option, option] : option));
  return (
    <div class={wide || lines ? "stack field wide" : "stack field"}>
      <label for={id}>{label}</label>
      {pairs ? (
        <select {...shared} onChange={(event) => onChange?.(event.currentTarget.value)}>
          {pairs.map(([key, words]) => (
            <option key={key} value={key} selected={key === value}>
              {words}
            </option>
          ))}
        </select>
      ) : lines ? (
        <textarea {...typed} rows={value.split("\n").length + Math.ceil(value.length / CHARACTERS_IN_A_ROW)} />
      ) : (
        <input {...typed} type="text" onInput={(event) => onChange?.(event.currentTarget.value)} />
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export type Values = Record<string, string>;

export const itemsOf = (text = "", separator = /[,\n]/): string[] =>
  text.split(separator).flatMap((item) => item.trim() || []);

/** Paths may hold commas. */
export const linesOf = (text?: string): string[] => itemsOf(text, /\n/);

/** The device names a field by its flag. Flags stay in quoted input, and in a command that the message gives to run. */
const inFieldNames = (message: string, form: HTMLFormElement): string =>
  message.replace(/"[^"\n]*"|postern .*|--([a-z-]+)/g, (whole, flag = "") => {
    const field = form.elements.namedItem(flag) as HTMLInputElement | null;
    return field?.labels?.[0] ? `“${field.labels[0].textContent}”` : whole;
  });

/** A message that starts by quoting what was typed in one field gets that field's name. */
function withFieldName(message: string, form: HTMLFormElement): string {
  const [field, other] = [...form.querySelectorAll("input")].filter(({ value }) =>
    message.startsWith(`"${value.trim()}"`),
  );
  return field && !other ? `“${field.labels?.[0]?.textContent}”: ${message}` : inFieldNames(message, form);
}

/** What was typed stays when the device refuses it. */
export function Form(props: { word: string; run(values: Values): Promise<unknown>; children: Children }) {
  const { busy, fault, run } = useAsyncAction();
  function submit(event: SubmitEvent): void {
    event.preventDefault();
    const form = event.target as HTMLFormElement;
    const values = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    void run(() => props.run(values).catch((error) => Promise.reject(withFieldName(messageOf(error), form))));
  }
  return (
    <form class="stack" onSubmit={submit}>
      <div class="fields">{props.children}</div>
      <ErrorNote text={fault} />
      <div class="buttons">
        <button type="submit" class="primary" aria-disabled={busy}>
          {busy ? "Working…" : props.word}
        </button>
      </div>
    </form>
  );
}

export const More = ({ title, open, children }: { title: string; open?: boolean; children: Children }) => (
  <details class="wide" open={open}>
    <summary>{title}</summary>
    <div class="fields">{children}</div>
  </details>
);
