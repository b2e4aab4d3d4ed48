import type { ListedTool } from "../../../operator/grants/inventory.ts";
import { Badge, Empty, Heading, Loaded, Risk, Warnings } from "../components.tsx";
import { Switch } from "../controls.tsx";
import { plural, RISK_WORDS } from "../format.ts";
import { useLive } from "../hooks.ts";
import { AddServer } from "./add-server.tsx";
import { HealthBadge, ServerPanel } from "./server.tsx";

const BARRED = { denied: "Denied by policy", unavailable: "Unavailable", off: "Off" };

const holdersOf = (tools: ListedTool[]): string[] => [...new Set(tools.flatMap(({ holders }) => holders))];

const Holders = ({ tools }: { tools: ListedTool[] }) => (
  <span class="holders">
    <i>Held by</i> {holdersOf(tools).join(", ") || <i>nobody</i>}
  </span>
);

const Tool = ({ tool, off }: { tool: ListedTool; off: string[] }) => (
  <li class="item">
    <div>
      <b>{tool.name}</b> {tool.source && <Badge>{tool.source.replace(":", " ")}</Badge>}{" "}
      {tool.status !== "on" && (
        <Badge tone={tool.status === "unavailable" ? "plain" : "warn"}>{BARRED[tool.status]}</Badge>
      )}
      <p class={tool.fault ? "quiet" : "quiet clipped"}>{tool.fault ?? tool.description}</p>
    </div>
    <Holders tools={[tool]} />
    <Switch target={`tool:${tool.name}`} off={off} />
  </li>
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
        {({ tools, connectors, packs, faults, off }) => {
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
                    <li key={name} class="item">
                      <div>
                        <a href={`#/tools/server/${name}`}>{name}</a> <HealthBadge {...health} />{" "}
                        {counts.changed > 0 && (
                          <Badge tone="warn">{plural(counts.changed, "changed definition")}</Badge>
                        )}{" "}
                        {counts.new > 0 && <Badge tone="warn">{counts.new} not approved</Badge>}
                        <p class="quiet clipped">{health.fault ?? settings?.url ?? settings?.command?.join(" ")}</p>
                      </div>
                      <Holders tools={from(`connector:${name}`)} />
                      <Switch target={`connector:${name}`} off={off} />
                    </li>
                  ))}
                </ul>
              )}
              {packs.length > 0 && (
                <>
                  <h2>Packs</h2>
                  <ul class="card rows">
                    {packs.map(({ name, version, signer, entries }) => (
                      <li key={name} class="item">
                        <div>
                          <b>{name}</b> <Badge>{version}</Badge>{" "}
                          {!signer && <Badge tone="bad">Signer not trusted</Badge>}
                          <p class="quiet clipped">
                            {plural(entries.length, "tool")}
                            {signer && `, signed by ${signer}`}
                          </p>
                        </div>
                        <Holders tools={from(`pack:${name}`)} />
                        <Switch target={`pack:${name}`} off={off} />
                      </li>
                    ))}
                  </ul>
                </>
              )}
              {[...new Set(tools.map(({ risk }) => risk))].map((risk) => (
                <section key={risk} class="stack">
                  <h2>
                    <Risk risk={risk} /> {RISK_WORDS[risk]}
                  </h2>
                  <ul class="card rows">
                    {tools.map((tool) => tool.risk === risk && <Tool key={tool.name} tool={tool} off={off} />)}
                  </ul>
                </section>
              ))}
              <small>A tool stands under the most that it usually scores. The gate scores each call by itself.</small>
              {kind === "server" && name && <ServerPanel name={name} tools={from(`connector:${name}`)} />}
            </>
          );
        }}
      </Loaded>
      {kind === "add" && <AddServer />}
    </>
  );
}
