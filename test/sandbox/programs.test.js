// The mechanism as connectors and packs use it.
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, test } from "vitest";
import { Labeller } from "../../src/labels/labeller.ts";
import { Sandbox } from "../../src/sandbox/sandbox.ts";
import { NO_PERMISSIONS } from "../../src/trust/grant.ts";
import { PUBLIC } from "../../src/trust/labels/labels.ts";
import { scopeOf } from "../../src/trust/scope.ts";
import { atEnd, folder } from "../rig/index.js";

const same = (path) => path;
const dir = folder({ "packs/one/hello.sh": "echo hello", "certs/device.key": "" });
const home = { dir, state: (name) => `${dir}/state/${name}`, config: (name) => `${dir}/config/${name}` };
const labels = new Labeller({
  home,
  config: { current: { labels: [] } },
  foldersOf: () => ({ read: [], write: [] }),
  writable: () => [],
});
const sandbox = new Sandbox(home, labels, () => "confidential", undefined, {
  command: (_call, _effect, start) => start(),
});
atEnd(() => sandbox.close());

const call = {
  caller: { name: "memory", root: "memory", id: "memory", narrowed: [] },
  signal: new AbortController().signal,
  callerState: () => ({ scope: scopeOf(NO_PERMISSIONS, [], same), seen: PUBLIC, tainted: false, untrusted: false }),
  peek: () => ({ taints: false }),
};
const start = (program) => sandbox.start(call, { effect: { kind: "run", command: "test" }, ...program });

test("a piped program has an input and two outputs, and its secret is in no process's arguments", async () => {
  const script = 'while read -r line; do echo "$line $KEY"; done; cat /proc/[0-9]*/cmdline >&2';
  const command = await start({ argv: ["sh", "-c", script], env: { KEY: "SECRET-VALUE" }, piped: true });
  const { input, output, errors } = command.streams;
  input.write("ping\n");
  expect(String(await once(output, "data"))).toBe("ping SECRET-VALUE\n");
  input.end();
  const everyArgument = await text(errors);
  expect(everyArgument).toContain(script);
  expect(everyArgument).not.toContain("SECRET-VALUE");
  expect(await command.ended).toEqual({ code: 0 });
});

test("input that ends before the program has started still reaches it", async () => {
  const { streams } = await start({ argv: ["cat"], piped: true });
  streams.input.end("early");
  expect(await text(streams.output)).toBe("early");
});

test("an extra folder from postern's home is read-only, and there for that program alone", async () => {
  const argv = ["sh", "-c", `sh /run/pack/hello.sh; touch /run/pack/new; ls ${dir}`];
  const withFolder = await start({ argv, folder: { from: `${dir}/packs/one`, at: "/run/pack" } });
  expect(await text(withFolder.streams.output)).toMatch(/^hello\n.*Read-only.*\n.*No such file/);
  expect(await text((await start({ argv })).streams.output)).not.toMatch(/^hello/);
});
