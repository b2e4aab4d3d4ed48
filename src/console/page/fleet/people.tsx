import type { FleetView } from "../../fleet/fleet.ts";
import { act } from "../api.ts";
import { Badge, Chips, Empty, Heading, Rows, Warnings } from "../components.tsx";
import { ConfirmButton } from "../controls.tsx";
import { number, plural, someOf } from "../format.ts";

type Removal = FleetView["removals"][number];

const reach = ({ devices, pending }: Removal): string =>
  `${number(devices - pending.length)} of ${plural(devices, "device")} confirmed`;

const Removed = (removal: Removal) => (
  <li class="item">
    <div class="stack close">
      <span>
        <b>{removal.name}</b> <i>in entry {removal.seq}</i>
      </span>
      {removal.pending.length > 0 && (
        <p>
          Not confirmed by {someOf(removal.pending)}. A device that is cut off still serves that laptop directly, until
          it reaches a hub, this console or a caller that has the entry.
        </p>
      )}
      <Warnings of={removal.notes} />
    </div>
    <Badge tone={removal.pending.length > 0 ? "warn" : "good"}>{reach(removal)}</Badge>
  </li>
);

export function People({ fleet, people, removals }: FleetView) {
  const remove = (name: string, seen: number) => async () =>
    `Removed ${name}: ${reach(await act("fleetRemove", { name, seen }))}.`;
  return (
    <>
      <Heading title="People" about="The laptops that the fleet's log admits, and what each is granted." />
      <Rows title="Removed in this console">
        {removals.map((removal) => (
          <Removed key={removal.seq} {...removal} />
        ))}
      </Rows>
      {fleet ? (
        <Rows title="Members">
          {people.map(({ name, operator, fingerprint, expired, grants }) => (
            <li key={name} class="item">
              <div class="stack close">
                <span>
                  <b>{name}</b> {name === fleet.self && <Badge>You</Badge>}{" "}
                  {operator && <Badge tone="warn">Operator</Badge>}{" "}
                  {!fingerprint && <Badge>{expired ? "Invitation expired" : "Invited"}</Badge>}
                </span>
                <Chips
                  items={grants.map(({ to, flags }) => `${flags.role ?? flags.tools} on ${to}`)}
                  none="Granted nothing"
                />
              </div>
              {name !== fleet.self && (
                <ConfirmButton
                  key={fleet.seq}
                  word="Remove everywhere"
                  warning={`Every device of the fleet drops the keys of ${name} and ends their work. Those keys can never come back.`}
                  run={remove(name, fleet.seq)}
                />
              )}
            </li>
          ))}
        </Rows>
      ) : (
        <Empty title="No fleet is known here" command="postern fleet status">
          Without a fleet, each device keeps its own peers. Open a <a href="#/devices">device</a> to see them.
        </Empty>
      )}
    </>
  );
}
