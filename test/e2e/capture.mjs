// Stands at a hub's address, passes connections on to its plain port, and prints every byte that goes either way.
import net from "node:net";

net
  .createServer((near) => {
    const far = net.connect(7717, "127.0.0.1");
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on("data", (chunk) => process.stdout.write(chunk)).on("error", () => to.destroy());
      from.pipe(to);
    }
  })
  .listen(8080, "0.0.0.0", () => console.log("capturing"));
