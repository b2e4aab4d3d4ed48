// The conformance suite's servers would listen on every interface. It reads their port at once, and `listen` with a
// host binds only after a lookup, so that lookup is answered at once too.
import dns from "node:dns";
import net from "node:net";

const { listen } = net.Server.prototype;
const { lookup } = dns;
const LOOPBACK = { address: "127.0.0.1", family: 4 };

net.Server.prototype.listen = function (port, ...rest) {
  dns.lookup = (...args) => args.at(-1)(null, ...(args[1]?.all ? [[LOOPBACK]] : Object.values(LOOPBACK)));
  try {
    return listen.call(this, port, LOOPBACK.address, ...rest.filter((one) => typeof one === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
