import fc from "fast-check";
import { expect, test } from "vitest";
import { Redactor, StreamRedactor } from "../../src/lib/redactor.ts";
import { credentialValues } from "../../src/trust/labels/credential-values.ts";

const shown = (file, text) =>
  new Redactor([...credentialValues(file, "file")].map(([value, name]) => [name, value])).redact(text);
const PEM_LINE = "MC4CAQAwBQYDK2VwBCIEIPq/vXhYb+LmnOpQrStUvWxYzAbCdEfGhIjKlMnOpQrS";

test.each([
  ["DB_PASSWORD=swordfish", "swordfish"],
  ["export API_KEY='two words' # a comment", "two words"],
  ['JWT_SECRET="a#b=c d,e"\r\nPORT=1\r\n', "a#b=c d,e"],
  ["SMTP_PASS=sword#fish", "sword#fish"],
  ["MQTT_PASSWORD=pässwört", "pässwört"],
  ["DATABASE_URL=postgres://app:p%40ss-word@db/app", "p@ss-word"],
  ["REDIS_URL=redis://:swordfish@cache", "swordfish"],
  ["SQL=Server=db;User Id=sa;Password=swordfish;", "swordfish"],
  ["FEED=https://example.com/feed?api_key=swordfish&page=2", "swordfish"],
  ["HOOK=https://example.com/services/T0/a1B2c3D4e5F6g7H8i9J0", "a1B2c3D4e5F6g7H8i9J0"],
  ['{"db":{"host":"db","clientSecret":"sword\\"fish"}}', 'sword"fish'],
  ["db:\n  password: two words\n", "two words"],
  ["[wifi]\npsk = swordfish\n", "swordfish"],
  [`-----BEGIN PRIVATE KEY-----\n${PEM_LINE}\n-----END PRIVATE KEY-----\n`, PEM_LINE],
  ["swordfish\n", "swordfish"],
])("%j holds a credential", (file, value) => {
  expect(shown(file, value)).toMatch(/^\[secret [\w.-]+\]$/);
});

test.each([
  ...["PORT=3000", "NODE_ENV=production", "REGION=eu-west-1", "TOKEN_TTL=3600000", "MAX_TOKENS=1000000"],
  ...["TLS_KEY_FILE=/etc/app/server.pem", "AUTH_URL=https://login.example.com/start", "AUTH=disabled"],
  ...["BUCKET=my-app-production-eu-west-1", "KEYBOARD=dvorak-uk", "AUTHOR=somebody", "DB_USER=postgres"],
])("%s holds none", (line) => {
  expect(shown(`${line}\n`, line)).toBe(line);
});

test("a stream is redacted however it is cut, and keeps every other byte", () => {
  const redactor = new Redactor([["key", "sësésame"]]);
  const part = fc.oneof(
    fc.constant(Buffer.from("sësésame")),
    fc.constant(Buffer.from("së")),
    fc.uint8Array({ maxLength: 4 }),
  );
  fc.assert(
    fc.property(fc.array(part), fc.integer({ min: 1, max: 12 }), (parts, size) => {
      const [whole, stream, out] = [Buffer.concat(parts), new StreamRedactor(redactor), []];
      for (let at = 0; at < whole.length; at += size) out.push(stream.push(whole.subarray(at, at + size)));
      const expected = whole.toString("latin1").replaceAll(Buffer.from("sësésame").toString("latin1"), "[secret key]");
      expect(Buffer.concat([...out, stream.end()]).toString("latin1")).toBe(expected);
    }),
  );
});
