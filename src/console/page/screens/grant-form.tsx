// A grant's fields, and the flags that they stand for.
import type { GrantFlags } from "../../../home/config/grant-flags.ts";
import type { LIMIT_NAMES, Mode, Permissions } from "../../../trust/grant.ts";
import type { Level } from "../../../trust/labels/labels.ts";
import { Chips, Facts } from "../components.tsx";
import { Field, itemsOf, linesOf, More, type Values } from "../fields.tsx";
import { formatTime } from "../format.ts";

export const LEVELS: Level[] = ["public", "internal", "confidential", "secret"];

const MODES: Record<Mode, string> = {
  plan: "plan: only reads",
  ask: "ask: each change waits",
  "accept-edits": "accept-edits: R2 and above wait",
  auto: "auto: only policy asks",
};

/** Each limit's label, and what applies while its field is empty. */
export const LIMITS: Record<(typeof LIMIT_NAMES)[number], [string, string]> = {
  memory_mb: ["Memory, in MB", "Of all its commands. Empty: half the machine's."],
  processes: ["Processes and threads", "Empty: 256 to 2,048, by the machine's size."],
  disk_mb: ["Home and /tmp, in MB", "Empty: a quarter of the disk."],
  time_s: ["Time for a command, in s", "Empty: 3,600."],
  output_mb: ["Output of a command, in MB", "Empty: 64."],
  file_mb: ["Largest file, in MB", "Empty: 4,096."],
  tokens_per_day: ["Model tokens a day", "Empty: no limit."],
};

const FOLDERS = ["read", "write"] as const;
/** What a grant holds besides tools and folders, in the order in which it is shown. */
export const HELD = ["hosts", "models", "peers", "commands", "units", "streams", "devices", "sockets"] as const;
const LISTS = ["tools", ...HELD, "compartments"] as const;

const valuesOf = (grant?: Permissions): Values =>
  Object.fromEntries([
    ...FOLDERS.map((key) => [key, grant?.[key].join("\n") ?? ""]),
    ...LISTS.map((key) => [key, grant?.[key]?.join(", ") ?? ""]),
    ...(["mode", "clearance"] as const).map((key) => [key, grant?.[key] ?? ""]),
    ...Object.entries(grant?.limits ?? {}).map(([key, limit]) => [key, `${limit}`]),
  ]);

function limitsIn(values: Values): Permissions["limits"] {
  const given = Object.entries(LIMITS).filter(([key]) => values[key]);
  const wrong = given.find(([key]) => !(Number(values[key]) > 0 && Number.isFinite(Number(values[key]))));
  if (wrong) throw new Error(`${wrong[1][0]}: give a number above 0, or leave it empty.`);
  return Object.fromEntries(given.map(([key]) => [key, Number(values[key])]));
}

/** Only what differs from `grant`, so that an edit leaves alone what it did not touch. */
export function changesIn(
  values: Values,
  grant?: Permissions,
): { flags: GrantFlags; unset: ("commands" | "expires")[] } {
  const before = valuesOf(grant);
  const differs = (key: string): boolean => (values[key] ?? "") !== (before[key] ?? "");
  const flags: GrantFlags = Object.fromEntries([
    ...FOLDERS.filter(differs).map((key) => [key, linesOf(values[key])]),
    ...LISTS.filter(differs).map((key) => [key, itemsOf(values[key])]),
    ...["role", "mode", "clearance", "expires"].filter(differs).map((key) => [key, values[key]]),
  ]);
  if (Object.keys(LIMITS).some(differs)) flags.limits = limitsIn(values);
  const lifted = { commands: flags.commands?.length === 0, expires: /^never$/i.test(flags.expires ?? "") };
  const unset = (["commands", "expires"] as const).filter((key) => lifted[key]);
  for (const key of unset) delete flags[key];
  return { flags, unset };
}

/** What a grant holds that the form has no field for. An edit signs it again. */
export const otherFacts = ({ secretFiles = [], toolFolders, env }: Permissions) => ({
  "Secret files": secretFiles.length > 0 && <Chips items={secretFiles} />,
  "Tool folders": toolFolders.length > 0 && <Chips items={toolFolders} />,
  Variables: Object.keys(env).length > 0 && <Chips items={Object.keys(env)} />,
});

/** Without a grant, a role supplies what is left empty. */
export function GrantFields({ grant, roles, token }: { grant?: Permissions; roles: string[]; token?: boolean }) {
  const values = valuesOf(grant);
  const field = (name: string, label: string, hint?: string) => ({ name, label, hint, value: values[name] });
  const byRole = grant ? [] : [["", "As the role says"] as const];
  const until = grant?.expires
    ? `Now: ${formatTime(grant.expires)}. Give a time such as 8h${token ? "" : ", or never"}.`
    : undefined;
  const others = grant && otherFacts(grant);
  const hasAny = (keys: string[]): boolean => keys.some((key) => values[key]);
  const hasMore = hasAny(LISTS.filter((key) => key !== "tools" && key !== "hosts"));
  const tools = <Field {...field("tools", "Tools", "Separated by commas. A name may end in *.")} lines />;
  return (
    <>
      {!grant && <Field name="role" label="Role" value="reader" options={roles} />}
      <Field {...field("mode", "Mode")} options={[...byRole, ...Object.entries(MODES)]} />
      <Field {...field("expires", "Expires in", until ?? `Such as 8h or 30d. Empty: ${token ? "30d" : "never"}.`)} />
      {grant && tools}
      <Field {...field("read", "Folders it reads", "One whole path a line.")} lines />
      <Field {...field("write", "Folders it writes")} lines />
      <Field {...field("hosts", "Hosts", "Such as docs.example.com, *.example.com")} lines />
      <More title="More powers" open={hasMore || (grant && grant.clearance !== "internal")}>
        {!grant && tools}
        <Field {...field("models", "Models")} />
        <Field {...field("peers", "Peers")} />
        <Field {...field("commands", "Programs", "Empty: any program.")} />
        <Field {...field("units", "Units")} />
        <Field {...field("streams", "Streams")} />
        <Field {...field("clearance", "Clearance")} options={[...byRole, ...LEVELS]} />
        <Field {...field("compartments", "Compartments")} />
        <Field {...field("devices", "Device nodes")} />
        <Field {...field("sockets", "Unix sockets", "Each is a way out. Docker's amounts to root.")} />
      </More>
      <More title="Limits" open={hasAny(Object.keys(LIMITS))}>
        {Object.entries(LIMITS).map(([name, [label, hint]]) => (
          <Field key={name} {...field(name, label, hint)} />
        ))}
      </More>
      {others && Object.values(others).some(Boolean) && (
        <div class="stack wide">
          <h3>Also signed, as it is</h3>
          <Facts of={others} />
        </div>
      )}
    </>
  );
}
