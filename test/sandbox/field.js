// A device in a network namespace of the test's own, beside mock field devices with private addresses.
import { spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { listening } from "../egress/network.js";
import { atEnd, Device, folder } from "../rig/index.js";

/** Each mock greets with the address that was dialled, and then echoes. Port 80 speaks HTTP. */
const MOCKS = `
const [dir, ...ports] = process.argv.slice(1);
const dialled = (socket) => {
  const target = socket.localAddress.replace("::ffff:", "") + " " + socket.localPort;
  fs.appendFileSync(dir + "/dialled", target + "\\n");
  return target;
};
const quiet = (socket) => socket.on("error", () => {});
const servers = ports.map((port) =>
  net.createServer((socket) => (quiet(socket).write(dialled(socket) + "\\n"), socket.pipe(socket))).listen(port));
servers.push(http.createServer(({ socket, headers }, response) => response.end(headers.host + " at " + dialled(socket))).listen(80));
servers.push(net.createServer((near) => {
  quiet(near).pipe(quiet(net.connect(Number(fs.readFileSync(dir + "/port")), "127.0.0.1"))).pipe(near);
}).listen(dir + "/door"));
Promise.all(servers.map((server) => events.once(server, "listening"))).then(() => console.log("up"));`;

const SETUP = `ip link set lo up
for address in 192.168.77.20/32 192.168.77.21/32; do ip address add $address dev lo; done
ip address add fd00:77::20/128 dev lo
exec "$@"`;

/** The service runs without capabilities, as an ordinary user's does. `dialled()` lists what the mocks have accepted. */
export async function deviceInTheField(ports, env) {
  const dir = folder({ dialled: "" });
  const program = [process.execPath, "-e", MOCKS, dir, ...ports.map(String)];
  const mocks = spawn("unshare", ["-rn", "sh", "-ec", SETUP, "-", ...program], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  atEnd(() => mocks.kill("SIGKILL"));
  await once(mocks.stdout, "data");
  const enter = ["nsenter", "-t", String(mocks.pid), "-U", "-n", "--preserve-credentials"];
  const device = await Device.create({});
  await device.serve(env, { ownProcess: true, wrapper: [...enter, "unshare", "--map-user=1000", "--map-group=1000"] });
  fs.writeFileSync(`${dir}/port`, new URL(device.url).port);
  const door = net.createServer((near) => near.pipe(net.connect(`${dir}/door`).on("error", () => {})).pipe(near));
  device.url = `http://127.0.0.1:${(await listening(door)).port}`;
  return Object.assign(device, { dialled: () => fs.readFileSync(`${dir}/dialled`, "utf8").split("\n").slice(0, -1) });
}
