import type { ComponentChildren as Children } from "preact";
import type { ListedTool } from "../../../operator/grants/inventory.ts";
import { Badge, Empty, Heading, Loaded, Risk, Rows, Warnings } from "../components.tsx";
import { Switch } from "../controls.tsx";
import { plural, RISK_WORDS } from "../format.ts";
import { useLive } from "../hooks.ts";
import { AddServer } from "./add-server.tsx";
import { LabelsPanel } from "./labels.tsx";
import { HealthBadge, holdersOf, ServerPanel } from "./server.tsx";
import { StreamPanel, StreamState } from "./stream.tsx";

const BARRED = { denied: "Denied by policy", unavailable: "Unavailable", off: "Off" };

/** A tool, a server or a pack: its description, who holds its tools, and its kill switch. */
const Row = ({ target, tools, children }: { target: string; tools: ListedTool[]; children: Children }) => (
  <li class="item">
    <div>{children}</div>
    <span class="holders">
      <i>Held by</i> {holdersOf(tools).join(", ") || <i>nobody</i>}
    </span>
    <Switch target={target} />
  </li>
);

const Tool = ({ tool }: { tool: ListedTool }) => (
  <Row target={`tool:${tool.name}`} tools={[tool]}>
    <b>{tool.name}</b> {tool.source && <Badge>{tool.source.replace(":", " ")}</Badge>}{" "}
    {tool.status !== "on" && (
      <Badge tone={tool.status === "unavailable" ? "plain" : "warn"}>{BARRED[tool.status]}</Badge>
    )}
    <p class={tool.fault ? "quiet" : "quiet clipped"}>{tool.fault ?? tool.description}</p>
  </Row>
);

const Data = () => (
  <Rows title="Data">
    {[
      <li key="" class="item">
        <div>
          <a href="#/tools/labels">Labels</a>
          <p class="quiet">Which files are sensitive, and what each rule covers</p>
        </div>
      </li>,
      ...(useLive("status", {}, "beat").value?.streams ?? []).map(({ name, state, fault }) => (
        <li key={name} class="item">
          <div>
            <a href={`#/tools/stream/${name}`}>{name}</a> <StreamState state={state} />
            <p class="quiet clipped">{fault ?? "A stream"}</p>
          </div>
        </li>
      )),
    ]}
  </Rows>
);

export function Tools({ route: [kind, name] }: { route: string[] }) {
  return (
    <>
      <Heading
        title="Tools"
        about="What can be called here, and who holds it. A switch holds for every caller at once."
      >
        <a class="button primary" href="#/tools/add">
          Add a server
        </a>
      </Heading>
      <Loaded live={useLive("inventory", {}, "beat")}>
        {({ tools, connectors, packs, faults }) => {
          const from = (source: string): ListedTool[] => tools.filter((tool) => tool.source === source);
          return (
            <>
              <Warnings of={faults} />
              <h2>Servers</h2>
              {connectors.length === 0 ? (
                <Empty title="No servers yet">
                  <a href="#/tools/add">Add an MCP server</a> to run it in a sandbox, behind the same gate. You see its
                  tools and their warnings first.
                </Empty>
              ) : (
                <ul class="card rows">
                  {connectors.map(({ name, health, counts, settings }) => (
                    <Row key={name} target={`connector:${name}`} tools={from(`connector:${name}`)}>
                      <a href={`#/tools/server/${name}`}>{name}</a> <HealthBadge {...health} />{" "}
                      {counts.changed > 0 && <Badge tone="warn">{plural(counts.changed, "changed definition")}</Badge>}{" "}
                      {counts.new > 0 && <Badge tone="warn">{counts.new} not approved</Badge>}
                      <p class="quiet clipped">{health.fault ?? settings?.url ?? settings?.command?.join(" ")}</p>
                    </Row>
                  ))}
                </ul>
              )}
              <Data />
              <Rows title="Packs">
                {packs.map(({ name, version, signer, entries }) => (
                  <Row key={name} target={`pack:${name}`} tools={from(`pack:${name}`)}>
                    <b>{name}</b> <Badge>{version}</Badge> {!signer && <Badge tone="bad">Signer not trusted</Badge>}
                    <p class="quiet clipped">
                      {plural(entries.length, "tool")}
                      {signer && `, signed by ${signer}`}
                    </p>
                  </Row>
                ))}
              </Rows>
              {[...new Set(tools.map(({ risk }) => risk))].map((risk) => (
                <section key={risk} class="stack">
                  <h2>
                    <Risk risk={risk} /> {RISK_WORDS[risk]}
                  </h2>
                  <ul class="card rows">
                    {tools.map((tool) => tool.risk === risk && <Tool key={tool.name} tool={tool} />)}
                  </ul>
                </section>
              ))}
              <small>A tool stands under the most that it usually scores. The gate scores each call by itself.</small>
              {kind === "server" && name && <ServerPanel key={name} name={name} tools={from(`connector:${name}`)} />}
            </>
          );
        }}
      </Loaded>
      {kind === "labels" && <LabelsPanel />}
      {kind === "stream" && name && <StreamPanel name={name} />}
      {kind === "add" && <AddServer />}
    </>
  );
}
