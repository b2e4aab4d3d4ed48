import { expect, test } from "vitest";
import { compileLabels, showLabel } from "../../src/trust/labels.ts";

const rule = (path, level, ...compartments) => ({ path, level, compartments });
const labels = compileLabels(
  [
    rule("/app/customers/**", "confidential"),
    rule("/app/customers/*/pay", "internal", "hr"),
    rule("/app (old)/dump", "secret"),
    rule("/app/site/.env", "public"),
    rule("/link/**/*.{db,sqlite}", "confidential"),
    rule("/app/pages/[id]/**", "confidential"),
    rule("**/payroll (*).csv", "secret"),
  ],
  (path) => path.replace(/^\/link/, "/real"),
);

test.each([
  ["/app/readme.md", "internal"],
  ["/app/.env", "secret"],
  ["/app/.env.production", "secret"],
  ["/app/.env.example", "internal"],
  ["/app/id_ed25519", "secret"],
  ["/app/id_ed25519.pub", "internal"],
  ["/app/tls/privkey.pem", "secret"],
  ["/app/tls/cert.pem", "internal"],
  ["/app/node_modules/x/test.key", "internal"],
  ["/etc/shadow", "secret"],
  ["/app/site/.env", "public"],
  ["/app/customers", "confidential"],
  ["/app/customers/.hidden/line\nbreak", "confidential"],
  ["/app/customers-faq.md", "internal"],
  ["/app/customers/acme/pay/2026.csv", "confidential, hr"],
  ["/app (old)/dump/all.sql", "secret"],
  ["/real/a\nb/.c/x.sqlite", "confidential"],
  ["/app/pages/[id]/x", "confidential"],
  ["/any/payroll (2).csv", "secret"],
])("%j is %s", (path, expected) => {
  expect(showLabel(labels.of(path))).toBe(expected);
});

test.each([
  ["NFC", "NFD"],
  ["NFD", "NFC"],
])("a rule with accents in %s covers a name in %s", (typed, stored) => {
  const accented = compileLabels([rule("/Büro/*/Gehälter".normalize(typed), "secret")], String);
  expect(accented.of("/Büro/2026/Gehälter/a.csv".normalize(stored)).level).toBe("secret");
  expect(accented.of("/Büro/2026/Pläne/a.csv".normalize(stored)).level).toBe("internal");
});
