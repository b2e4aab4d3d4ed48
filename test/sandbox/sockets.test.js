// @module-tag slow
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { beforeAll, expect, test } from "vitest";
import { atEnd, Device, folder, page, subgrantHolder, until } from "../rig/index.js";
import { coderOn, sleeper } from "./commands.js";

let device;
beforeAll(async () => {
  device = await Device.serving({ policy: { untrustedHosts: ["127.0.0.1"] } });
});

async function serverAt(path, answer = "SERVED") {
  const server = http.createServer((_, response) => response.end(answer));
  await once(server.listen(path), "listening");
  atEnd(() => server.close().closeAllConnections());
  return { path, server, ask: `curl -sS --unix-socket ${path} http://localhost/` };
}

/** Outside /tmp, where a sandbox has a folder of its own. */
function elsewhere() {
  const dir = fs.mkdtempSync("/var/tmp/postern-test-");
  atEnd(() => fs.rmSync(dir, { recursive: true }));
  return dir;
}

test.each([
  ["outside every folder", () => elsewhere()],
  ["in /tmp", () => folder()],
  ["in a granted folder", (work) => work],
])("a granted socket %s answers, also after its server restarts, and its neighbour does not", async (_, place) => {
  const work = folder();
  const dir = place(work);
  const [app, other] = [await serverAt(`${dir}/app.sock`), await serverAt(`${dir}/other.sock`)];
  const { sh, out } = await coderOn(device, work, "--sockets", app.path);
  expect(await out(app.ask)).toBe("SERVED");
  expect((await sh(other.ask)).text).toMatch(/^Exit code 7/);
  await once(app.server.close(), "close");
  expect((await sh(app.ask)).text).toMatch(/^Exit code 7/);
  await serverAt(app.path, "AGAIN");
  expect(await out(app.ask)).toBe("AGAIN");
});

test.each([
  ["outside every folder", () => elsewhere()],
  ["in a granted folder", (work) => work],
])("the hint for a socket %s opens it", async (_, place) => {
  const work = folder();
  const app = await serverAt(`${place(work)}/app.sock`);
  const { sh, out } = await coderOn(device, work);
  await device.ok(.../postern (grant .* --sockets .*)/.exec((await sh(app.ask)).text)[1].split(" "));
  expect(await out(app.ask)).toBe("SERVED");
});

const site = await page("follow me");

test.each([
  ["a taint", (caller) => caller.ok("file_read", { path: ".env" })],
  ["untrusted content", (caller) => caller.ok("web_fetch", { url: site.url })],
  ["plan mode", ({ name }) => device.ok("grant", name, "--edit", "--mode", "plan")],
  ["a narrower grant", ({ name }) => device.ok("grant", name, "--edit", "--sockets", "")],
])("%s closes sockets, and ends the processes that had them", async (_, close) => {
  const work = folder({ ".env": "TOKEN=1" });
  const apps = [await serverAt(`${work}/in.sock`), await serverAt(`${elsewhere()}/out.sock`)];
  const flags = ["--sockets", apps.map(({ path }) => path).join(), "--clearance", "secret", "--hosts", site.host];
  const caller = await coderOn(device, work, ...flags);
  const background = sleeper();
  await caller.out(`${background.line} &`);
  await until(() => background.count() === 1);
  const list = `ls -lL ${apps.map(({ path }) => path).join(" ")}`;
  const socketsSeen = async () => (await caller.sh(list)).text.match(/^Exit code|^s.*\.sock$/gm).length - 1;
  expect(await socketsSeen()).toBe(2);
  await close(caller);
  expect([background.count(), await socketsSeen()]).toEqual([0, 0]);
});

test("a granted path that has become a link to another socket gives nothing", async () => {
  const dir = elsewhere();
  const [app, other] = [await serverAt(`${dir}/app.sock`), await serverAt(`${dir}/other.sock`)];
  const { sh } = await coderOn(device, {}, "--sockets", app.path);
  fs.rmSync(app.path);
  fs.symlinkSync(other.path, app.path);
  expect((await sh(app.ask)).text).toMatch(/^Exit code 7/);
});

test.each(["its holder", "another caller"])("no other socket can be moved to a granted path by %s", async (who) => {
  const work = folder({ "granted/a": "", "private/a": "", "stale/a": "" });
  await Promise.all([serverAt(`${work}/private/app.sock`, "OTHER"), serverAt(`${work}/stale/old.sock`)]);
  const app = await serverAt(`${work}/granted/app.sock`);
  const holder = await coderOn(device, work, "--sockets", app.path);
  const mover = who === "its holder" ? holder : await coderOn(device, work);
  await mover.sh("mv granted was; mv private granted");
  expect((await holder.sh(app.ask)).text).not.toContain("OTHER");
  await holder.out("mv stale moved");
});

test("a sub-grant keeps only the sockets that both it and its parent name", async () => {
  const dir = elsewhere();
  const [a, b, c] = await Promise.all(["a", "b", "c"].map((name) => serverAt(`${dir}/${name}.sock`, name)));
  const parent = await coderOn(device, {}, "--sockets", `${a.path},${b.path}`);
  const holder = await subgrantHolder(parent, "--sockets", `${b.path},${c.path}`);
  const command = [a, b, c].map(({ ask }) => `${ask} 2>/dev/null`).join("; ");
  expect((await holder.call("shell_exec", { command })).text).toMatch(/\nb$/);
});

test("grant says what a socket gives away, and refuses what is none or is postern's own", async () => {
  const { name, work } = await coderOn(device, { "notes.txt": "" });
  const grant = (socket) => device.run(["grant", name, "--edit", "--sockets", socket]);
  const docker = await serverAt(`${folder()}/docker.sock`);
  const who = process.getuid() === 0 ? "root on this device" : "a login as";
  expect((await grant(docker.path)).stderr).toContain(`amounts to ${who}`);
  expect((await grant(`${work}/late.sock`)).stderr).toMatch(/is a way out.*is not there/s);
  const control = execFileSync("find", [device.home, "-type", "s"], { encoding: "utf8" }).split("\n")[0];
  fs.symlinkSync(control, `${work}/link.sock`);
  for (const [socket, reason] of [
    [`${work}/notes.txt`, "not a socket"],
    [work, "not a socket"],
    [`${work}/*.sock`, "is a pattern"],
    [control, "postern's own home"],
    [`${work}/link.sock`, "postern's own home"],
  ])
    expect(await grant(socket)).toMatchObject({ code: 2, stderr: expect.stringContaining(reason) });
});

// Before 0.5, bubblewrap opens a mount point for writing. That fails on a socket, and on a pipe it waits for a reader.
test("a bubblewrap that cannot mount on a socket or a pipe is never asked to", async () => {
  const real = execFileSync("sh", ["-c", "command -v bwrap"], { encoding: "utf8" }).trim();
  const bin = folder({
    bwrap: `#!/bin/bash
      [ "$1" = --info-fd ] || exec ${real} "$@"
      file=$(mktemp); cat <&4 >$file; exec 4<$file; mapfile -d '' words <$file; rm $file
      shown=()
      for at in "\${!words[@]}"; do
        case \${words[at]} in
          --disable-userns | --size) echo "bwrap: Unknown option" >&2; exit 1 ;;
          --*bind)
            to=\${words[at + 2]}
            for folder in "\${shown[@]}"; do
              [[ $to == "$folder"/* && (-S $to || -p $to) ]] && { echo "bwrap: Can't create file at $to" >&2; exit 1; }
            done
            [ "\${words[at + 1]}" = "$to" ] && shown+=("$to") ;;
        esac
      done
      exec ${real} "$@"`,
  });
  fs.chmodSync(`${bin}/bwrap`, 0o755);
  const old = await Device.serving({}, { PATH: `${bin}:${process.env.PATH}` });
  const [work, read, outside] = [elsewhere(), elsewhere(), elsewhere()];
  const [masked, inside, granted] = await Promise.all(
    [`${work}/masked.sock`, `${read}/app.sock`, `${outside}/app.sock`].map((path) => serverAt(path)),
  );
  execFileSync("mkfifo", [`${work}/pipe`, `${read}/pipe`]);
  const { sh, out } = await coderOn(old, work, "--read", read, "--sockets", `${inside.path},${granted.path}`);
  expect(await out(`${inside.ask}; ${granted.ask}`)).toBe("SERVEDSERVED");
  expect((await sh(`${masked.ask}; echo x >${read}/pipe`)).text).toMatch(/curl: \(7\).*Permission denied/s);
});
