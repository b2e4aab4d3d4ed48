import { expect, test } from "vitest";
import { keepAWayIn } from "../../../src/operator/remote/lockout.ts";

const KEY = "A".repeat(43);
const listen = { host: "0.0.0.0", port: 7717, tls: "pinned" };
const direct = { address: "192.0.2.5", encrypted: true };

function allows(change, { arrival = direct, knows = [], state = "up", publicUrl } = {}) {
  const deps = {
    remote: { arrival, hubs: knows },
    config: { current: { hubs: ["hub"], publicUrl } },
    network: { listening: () => listen, links: () => [{ hub: "hub", state }] },
    pins: { withId: () => ({ name: "hub" }) },
  };
  try {
    return keepAWayIn(deps, change) ?? true;
  } catch (error) {
    expect(error.code).toBe("lockout");
    return false;
  }
}

test.each([
  [{ host: "192.0.2.5" }, true],
  [{ host: "::" }, true],
  [{ host: "192.0.2.6" }, false],
  [{ host: "127.0.0.1" }, false],
  [{ port: 7718 }, false],
  [{ tls: undefined }, false],
  [{ tls: { cert: "a.pem", key: "a.key" } }, false],
])("an operator at 192.0.2.5 changes the address by %j: allowed is %s", (change, allowed) => {
  expect(allows({ listen: { ...listen, ...change } })).toBe(allowed);
});

test("a hub is a way in only if it is up, stays, and is known to the operator's machine", () => {
  const moved = { listen: { ...listen, port: 7718 } };
  expect(allows(moved, { knows: [KEY] })).toBe(true);
  expect(allows(moved, { knows: [KEY], state: "down" })).toBe(false);
  expect(allows({ ...moved, hubs: [] }, { knows: [KEY] })).toBe(false);
});

test("an operator who comes through a proxy cannot take the proxy's name away", () => {
  const proxied = { arrival: { address: "127.0.0.1", encrypted: false }, publicUrl: "https://gw.example" };
  expect(allows({ publicUrl: undefined }, proxied)).toBe(false);
});
