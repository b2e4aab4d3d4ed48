// A link between a caller and a device that a test can hold still or cut.
import { once } from "node:events";
import net from "node:net";
import { atEnd } from "./scratch.js";

/** Forwards a loopback port to the device. `bytes` counts what has passed, both ways. */
export async function cableTo(device) {
  const sockets = new Set();
  let [limit, reached, flowing] = [Infinity, undefined, true];
  const forward = (from, to) => {
    sockets.add(from);
    from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroy());
    from.on("data", (chunk) => {
      to.write(chunk);
      cable.bytes += chunk.length;
      if (cable.bytes < limit) return;
      [limit, flowing] = [Infinity, false];
      for (const socket of sockets) socket.pause();
      reached();
    });
    if (!flowing) from.pause();
  };
  const listener = net.createServer((near) => {
    if (cable.isCut) return near.destroy();
    const far = net.connect(Number(new URL(device.url).port), "127.0.0.1");
    forward(near, far);
    forward(far, near);
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  const cable = {
    url: `${new URL(device.url).protocol}//127.0.0.1:${listener.address().port}`,
    bytes: 0,
    isCut: false,
    /** Resolves once this many more bytes have passed. Nothing more does until `mend`. */
    holdAfter(bytes) {
      limit = cable.bytes + bytes;
      return new Promise((resolve) => {
        reached = resolve;
      });
    },
    cut() {
      cable.isCut = true;
      for (const socket of sockets) socket.destroy();
    },
    mend() {
      [cable.isCut, flowing] = [false, true];
      for (const socket of sockets) socket.resume();
    },
  };
  atEnd(() => listener.close() && cable.cut());
  return cable;
}
