// node delay.mjs HOST PORT TARGET-PORT: a relay that adds 50 ms to each round trip, also to that of connecting.
import net from "node:net";

const ONE_WAY_MS = 25;
const [host, port, target] = process.argv.slice(2);

function delay(from, to, extraMs = 0) {
  const opened = performance.now();
  const later = (send) => setTimeout(send, ONE_WAY_MS + Math.max(0, Math.round(opened + extraMs - performance.now())));
  let sent = Promise.resolve();
  const inOrder = (send) => {
    const due = new Promise(later);
    sent = Promise.all([sent, due]).then(send);
  };
  from.on("data", (chunk) => inOrder(() => to.write(chunk)));
  from.on("end", () => inOrder(() => to.end())).on("error", () => to.destroy());
}

net
  .createServer({ allowHalfOpen: true, noDelay: true }, (near) => {
    const far = net.connect({ host, port: Number(target), allowHalfOpen: true, noDelay: true });
    delay(near, far, 2 * ONE_WAY_MS);
    delay(far, near, 2 * ONE_WAY_MS);
  })
  .listen(Number(port), host, () => console.log("ready"));
