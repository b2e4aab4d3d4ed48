// What the operator or a caller types.
import fs from "node:fs";
import fc from "fast-check";
import picomatch from "picomatch";
import { expect, test } from "vitest";
import { typedTime } from "../../src/cli/arguments.ts";
import { parseJsonc } from "../../src/home/config/jsonc.ts";
import { configSchema } from "../../src/home/config/schema.ts";
import { duration, milliseconds } from "../../src/lib/duration.ts";
import { frontMatterOf } from "../../src/packs/skill-file.ts";
import { parseHostRule, reach, ruleFor } from "../../src/trust/hosts.ts";
import { Rule, RuleSet } from "../../src/trust/labels/rules.ts";
import { unitSchema } from "../../src/trust/units.ts";
import { globMatcher } from "../../src/workspace/glob.ts";
import { compile, literalsOf } from "../../src/workspace/search/pattern.ts";
import { damaged, holds, reshaped, unlessRefused } from "./fuzz.js";

const sample = (name) => fs.readFileSync(new URL(`../../config/${name}`, import.meta.url), "utf8");
const spelled = (units, maxLength) =>
  fc.array(fc.constantFrom(...units), { minLength: 1, maxLength }).map((parts) => parts.join(""));

const CONFIG = {
  listen: { host: "127.0.0.1", port: 7717, tls: { cert: "a.pem", key: "b.pem" } },
  policy: { unjudged: { "*": "ask" }, rateLimits: [{ calls: 5, per: "1m" }], quorum: { needs: 1, of: ["a"] } },
  labels: [{ path: "/srv/app/{a,b}/**/*.csv", level: "secret", compartments: ["hr"] }, { unit: "app" }],
  hooks: [{ on: "before", command: ["true"], timeout: "5s" }],
  roles: { own: { hosts: ["10.0.0.0/8:22"], limits: { time_s: 5 }, env: { A: "b" } } },
  models: { local: { url: "http://127.0.0.1:8080/v1", timeout: "999s" } },
};

function compileLabels(given, pin) {
  const rules = new RuleSet(given.map((rule) => new Rule(rule, pin)));
  return { of: (path) => rules.labelling(path, [], () => false).label, bases: rules.rules.map(({ base }) => base) };
}

test("a config is taken whole, or refused with a line that it has", () => {
  const texts = fc.oneof(
    damaged(sample("postern.jsonc"), JSON.stringify(CONFIG, null, 1)),
    reshaped(CONFIG).map((value) => JSON.stringify(value, null, 1)),
  );
  expect(parseJsonc("file", JSON.stringify(CONFIG), configSchema)).toMatchObject({ listen: CONFIG.listen });
  const property = fc.property(texts, (text) => {
    let config;
    try {
      config = parseJsonc("file", text, configSchema);
    } catch (error) {
      expect(error.code, error.stack).toBe("config_invalid");
      expect(error.message).not.toContain('mean "undefined"');
      return Number(/^file, line (\d+): /.exec(error.message)[1]) <= text.split(/\r\n?|\n/).length;
    }
    return (
      compileLabels(
        config.labels.filter(({ path }) => path),
        String,
      ).of("/srv/app/a/q3.csv").level !== undefined
    );
  });
  holds(property, 3);
});

test("a label's path covers itself, and nothing outside its base", () => {
  holds(
    fc.property(damaged("srv/app/{a,b}/**/[a-c]?.csv", "srv/app (old)/x"), (rest) => {
      const labels = compileLabels([{ path: `/base/${rest}`, level: "secret", compartments: [] }], String);
      if (!/[*?[{]/.test(rest)) expect(labels.of(`${labels.bases[0]}/file`).level).toBe("secret");
      labels.of(`/base/${rest}`);
      expect(labels.of(`/other/${rest}/file`).level).toBe("internal");
    }),
  );
});

test("a length of time or a moment is refused, or is one that a date and a timer can hold", () => {
  holds(
    fc.property(damaged("90s", "1.5 h", "999999w", "30d"), (text) => {
      const length = unlessRefused(() => milliseconds(text));
      expect(length !== undefined).toBe(duration.safeParse(text).success);
      expect(() => new Date(Date.now() + (length ?? 0)).toISOString()).not.toThrow();
      for (const config of [
        { hooks: [{ ...CONFIG.hooks[0], timeout: text }] },
        { models: { a: { peer: "b", timeout: text } } },
      ])
        if (configSchema.safeParse(config).success) expect(length).toBeLessThan(2 ** 31);
    }),
  );
  const moments = damaged("2027-01-31", "2027-01-31 14:30", "2027-01-31T14:30:59.5+01:00");
  holds(fc.property(moments, (text) => !Number.isNaN(unlessRefused(() => typedTime(text, "")))));
});

test("a damaged host rule reaches no private address that it does not spell, and the advised rule works", () => {
  const rules = damaged(
    "docs.example.com:8443",
    "*.example.com",
    "*:22",
    "203.0.113.0/24:22",
    "[2001:db8::1]:80",
    "2001:db8::/32",
  );
  holds(
    fc.property(rules, (rule) => {
      const port = parseHostRule(rule)?.ports[0] ?? 80;
      expect(port > 0 && port < 65536).toBe(true);
      const reached = reach([rule], { host: "docs.example.com", port, address: "10.9.8.7" });
      if (!rule.includes("/")) expect(["unlisted", "private"]).toContain(reached);
    }),
    3,
  );
  const hosts = fc.oneof(
    fc.domain(),
    fc.ipV4(),
    fc.ipV6().map((address) => `[${address}]`),
  );
  holds(
    fc.property(hosts, fc.integer({ min: 1, max: 65535 }), (typed, port) => {
      fc.pre(URL.canParse(`http://${typed}`));
      const host = new URL(`http://${typed}`).hostname;
      expect(reach([ruleFor(host, port)], { host, port })).toBe("name");
    }),
  );
});

test("a unit's name is never a flag, a pattern or a path, and reads the same twice", () => {
  holds(
    fc.property(damaged("app", "camera@1.service", "a-b.timer"), (text) => {
      const { data = "app.service" } = unitSchema.safeParse(text);
      expect(data).not.toMatch(/^-|[/*?[\s]/);
      expect(unitSchema.parse(data)).toBe(data);
    }),
  );
});

test("a glob matches what picomatch matches", () => {
  const name = spelled(["a", "b", "c"], 3);
  const part = fc.oneof(
    fc.constant("**"),
    spelled(["a", "b", "a*", "*b", "?"], 3).filter((text) => !text.includes("**")),
  );
  const [globs, paths] = [
    fc.tuple(fc.array(part, { minLength: 1, maxLength: 2 }), name),
    fc.array(name, { minLength: 1, maxLength: 4 }),
  ];
  const property = fc.property(globs, paths, ([folders, last], path) => {
    const glob = [...folders, `${last[0]}*`].join("/");
    expect(globMatcher(glob)(path.join("/"))).toBe(picomatch(glob)(path.join("/")));
  });
  holds(property, 3);
});

test("a search never skips a line that its pattern matches", () => {
  const tokens = [
    "ab",
    "ab",
    "ba",
    "a",
    "b",
    "|",
    "(",
    ")",
    "(?:",
    "(?!",
    "*",
    "?",
    "+",
    "{0}",
    "{0,1}",
    "{",
    "}",
    "[",
    "]",
    "[^a]",
    "\\",
    "\\x61",
    "\\b",
    ".",
    "^",
  ];
  const property = fc.property(
    spelled(tokens, 6),
    fc.array(spelled(["a", "b", "ab", "{", "]", " "], 5), { minLength: 20 }),
    (source, lines) => {
      let pattern;
      try {
        pattern = compile(source);
      } catch (error) {
        return error.message.includes("Put \\ before");
      }
      const literals = literalsOf(source, () => true) ?? [""];
      return lines.every((line) => !pattern.test(line) || literals.some((literal) => line.includes(literal)));
    },
  );
  holds(property, 3);
});

test("a damaged SKILL.md is read, or refused by its name", () =>
  holds(
    fc.asyncProperty(damaged(sample("example-pack/skills/disk-full/SKILL.md").slice(0, 400)), (text) =>
      frontMatterOf("SKILL.md", Buffer.from(text)).then(
        ({ name }) => /^[a-z][\w-]*$/.test(name),
        ({ code, message }) => code === "usage" && message.startsWith("SKILL.md: "),
      ),
    ),
  ));
