import { expect, test } from "vitest";
import { credentialKind, holdsCredential, withoutCredentials } from "../../src/trust/labels/credentials.ts";
import { showLabel } from "../../src/trust/labels/labels.ts";
import { Rule, RuleSet } from "../../src/trust/labels/rules.ts";

const rule = (path, level, ...compartments) => ({ path, level, compartments });
function compileLabels(rules, pin) {
  const set = new RuleSet(rules.map((each) => new Rule(each, pin)));
  return { of: (path) => set.labelling(path, [], () => false).label };
}
const labels = compileLabels(
  [
    rule("/app/customers/**", "confidential"),
    rule("/app/customers/*/pay", "internal", "hr"),
    rule("/app (old)/dump", "secret"),
    rule("/app/site/.env", "public"),
    rule("/link/**/*.{db,sqlite}", "confidential"),
    rule("/app/pages/[id]/**", "confidential"),
    rule("/app/certs/*.key", "internal"),
    rule("/app/www/**", "public"),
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
  ["/app/site/.ENV", "secret"],
  ["/app/certs/test.key", "internal"],
  ["/app/certs/.env", "secret"],
  ["/app/www/index.html", "public"],
  ["/app/WWW/index.html", "internal"],
  ["/app/www/.env", "secret"],
  ["/app/customers/.env", "secret"],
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

const words = (text) => text.trim().split(/\s+/);

test.each(
  words(`
  .env~ .env.swp .env.local.bak #.env# .env_old prod.env app.env.orig .dev.vars id_ed25519_github id_rsa.old deploy_rsa
  .ssh/deploy .netrc _netrc .netrc.bak .git-credentials .aws/credentials .aws/credentials~ wpa_supplicant.conf
  wpa_supplicant-wlan0.conf .pgpass .htpasswd .kube/config kubeconfig .docker/config.json .config/gh/hosts.yml
  .config/gcloud/access_tokens.db .gnupg/private-keys-v1.d/a .vault-token secrets.yaml .secrets.yaml.swp credentials.json
  service-account.json client_secret_1.json terraform.tfstate terraform.tfstate.backup release.jks AuthKey_1.p8 vault.kdbx
  wireguard/wg0.conf system-connections/home.nmconnection ssl/private/site.pem rclone.conf .s3cfg wp-config.php
  .git/credentials .env.gz .bash_history server.key.1 server.key___jb_old___ device-private.pem.key
`),
)("%s is secret by its name", (name) => {
  expect(labels.of(`/home/${name}`).level).toBe("secret");
});

test.each(
  words(`
  .env.sample .env.example~ environment.ts env.py .ssh/known_hosts .ssh/deploy.pub keyboard.c credentials.ts secrets.md
  test_rsa src/.env.d.ts locales/en/credentials.json .git/refs/heads/new.key monkey.js test/fixtures/.env pkg/testdata/id_rsa README.md.bak Makefile hosts.yml config.json
`),
)("%s is not", (name) => {
  expect(labels.of(`/home/${name}`).level).toBe("internal");
});

test.each([
  ["//registry.example.com/:_authToken=npm_abcdef", true],
  ['npmAuthToken: "abcdef"', true],
  ["[pypi]\r\npassword = hunter22\r\n", true],
  ["index-url = https://me:hunter22@pypi.example.com/simple", true],
  ["url = https://me:hunter$22@git.example.com/a", true],
  ["<password>hunter22</password>", true],
  ["[Interface]\nPrivateKey = yAnz5TF+lXXJte14tji3zlMNq+hd2rYUIgJBgB3fBmk=", true],
  ["wpa_passphrase=hunter22", true],
  ['#define SECRET_PASS "hunter22"', true],
  ["export AWS_SECRET_ACCESS_KEY=abcdef", true],
  ['{"private_key": "-----BEGIN PRIVATE KEY-----\\nMIIE"}', true],
  ["//registry.example.com/:_authToken=$NPM_TOKEN\nalways-auth=true", false],
  ["registry=https://registry.example.com:8443/\n@acme:registry=https://r.example.com/a@b", false],
  ["url = ssh://git@git.example.com/app.git\n[user]\nsigningkey = ABCDEF", false],
  ["<password>{encrypted}</password>\npassword =\nuser = me", false],
  ["-----BEGIN CERTIFICATE-----\nMIIB", false],
])("the settings %j hold a credential: %s", (text, expected) => {
  for (const encoding of ["utf8", "utf16le"])
    expect(holdsCredential("settings", Buffer.from(text, encoding))).toBe(expected);
});

test("a git config keeps all but its credentials", () => {
  const config = (user) =>
    `[remote "token"]\n\turl = https://${user}git.example.com/a\n[branch "fix-auth"]\n\tremote = token\n`;
  const whole = `${config("ghp_aaaaaaaaaaaaaaaaaaaaaaaa@")}\textraheader = AUTHORIZATION: basic eDp5\n`;
  expect(String(withoutCredentials(Buffer.from(whole)))).toBe(config(""));
  expect(holdsCredential("settings", Buffer.from(config("")))).toBe(false);
});

test("source code is searched only where it is named for secrets, and only for a quoted value", () => {
  expect(["reset_password.py", "arduino_secrets.h"].map((name) => credentialKind(`/app/${name}`))).toEqual([
    undefined,
    "source",
  ]);
  const lines = ["password = request.form['p']", '#define SECRET_PASS "hunter22"', "'password': 'hunter22',"];
  expect(lines.map((line) => holdsCredential("source", Buffer.from(line)))).toEqual([false, true, true]);
});
