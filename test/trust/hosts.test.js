import fc from "fast-check";
import { expect, test } from "vitest";
import { isOwn, parseHostRule, reach, ruleFor } from "../../src/trust/hosts.ts";

test.each([
  [[], "a.test", 443, undefined, "unlisted"],
  [["A.test."], "a.test", 443, "8.8.8.8", "name"],
  [["a.test"], "a.test", 8443, undefined, "unlisted"],
  [["bücher.test"], "xn--bcher-kva.test", 80, undefined, "name"],
  [["*.a.test"], "x.y.a.test", 80, undefined, "name"],
  [["*.a.test"], "a.test", 80, undefined, "unlisted"],
  [["*.a.test"], "xa.test", 80, undefined, "unlisted"],
  [["*"], "a.test", 80, "64:ff9b::808:808", "*"],
  [["nas.test"], "nas.test", 80, "192.168.1.9", "private"],
  [["nas.test", "192.168.1.0/24"], "nas.test", 80, "192.168.1.9", "name"],
  [["192.168.1.0/24:8080"], "192.168.1.9", 8080, undefined, "name"],
  [["192.168.1.0/24"], "nas.test", 80, undefined, "unlisted"],
  [["[::1]:81"], "[::1]", 81, undefined, "name"],
])("%j reaches %s:%i at %s: %s", (list, host, port, address, way) => {
  expect(reach(list, { host, port, address })).toBe(way);
});

const NOT_PUBLIC = "0.0.0.0 127.0.0.2 10.0.0.1 172.16.0.1 100.64.0.1 169.254.1.1 224.0.0.1 :: ::1 fe80::1%eth0 fd00::1";
const IN_IPV6 = "::ffff:10.0.0.1 ::ffff:a00:1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: ::ffff:0:a00:1";
test.each(`${NOT_PUBLIC} ${IN_IPV6}`.split(" "))("%s is private", (address) => {
  expect(reach(["*", "a.test"], { host: "a.test", port: 80, address })).toBe("private");
});

test.each([
  "",
  "https://a.test",
  "a.test/x",
  "a.test:0",
  "a.test:65536",
  "a*.test",
  "8080",
  "010.0.0.1",
  "10.0.0.0/33",
])("%j is no rule", (text) => expect(parseHostRule(text)).toBeUndefined());

test("the rule that a denial advises grants the target", () => {
  const hosts = fc.oneof(
    fc.ipV4(),
    fc.ipV6().map((address) => `[${address}]`),
    fc.constant("a.test"),
  );
  const property = fc.property(hosts, fc.integer({ min: 1, max: 65535 }), (written, port) => {
    const host = URL.parse(`http://${written}`)?.hostname;
    fc.pre(host !== undefined);
    expect(reach([ruleFor(host, port)], { host, port })).toBe("name");
  });
  fc.assert(property, { seed: 1 });
});

test("every way to write an address of this machine is its own", () => {
  const own = ["192.168.1.2", "fe80::2"];
  const local = ["0.0.0.0", "::", "::1", "127.9.9.9", "::ffff:0.0.0.0", "::ffff:c0a8:102", "fe80:0::2%eth0"];
  expect([...local, "192.168.1.3"].filter((address) => isOwn(own, address))).toEqual(local);
});
