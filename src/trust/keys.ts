import crypto, { type KeyObject } from "node:crypto";
import * as ed from "@noble/ed25519";
import { attempt, Failure } from "../lib/errors.ts";

ed.hashes.sha512 = (message) => new Uint8Array(crypto.createHash("sha512").update(message).digest());

/** An Ed25519 public key. `kid` is its RFC 7638 thumbprint. */
export interface PublicJwk {
  kty: "OKP";
  crv: "Ed25519";
  x: string;
  kid: string;
}

export interface Identity {
  jwk: PublicJwk;
  privateKey: KeyObject;
}

export const sha256 = (data: string | Uint8Array): string => crypto.hash("sha256", data, "base64url");

export const randomToken = (bytes = 16): string => crypto.randomBytes(bytes).toString("base64url");

/** An id that a person can read out, and that never looks like a flag. */
export const randomId = (): string => crypto.randomUUID().slice(-12);

export const jwkOf = (x: string): PublicJwk => ({
  kty: "OKP",
  crv: "Ed25519",
  x,
  kid: sha256(JSON.stringify({ crv: "Ed25519", kty: "OKP", x })),
});

export const newKeyPem = (): string =>
  crypto.generateKeyPairSync("ed25519").privateKey.export({ type: "pkcs8", format: "pem" }).toString();

export function identityOf(pem: string): Identity {
  const privateKey = crypto.createPrivateKey(pem);
  if (privateKey.asymmetricKeyType !== "ed25519") throw new Failure("key_invalid", "it is not an Ed25519 key", 2);
  return { privateKey, jwk: jwkOf(String(privateKey.export({ format: "jwk" }).x)) };
}

/** A second key, which only the holder of this one can derive. */
export const derivedIdentity = ({ privateKey }: Identity, purpose: string): Identity =>
  seededIdentity(seedOf(privateKey), purpose);

/** Derives a key from a random secret (HKDF). */
export function seededIdentity(secret: Uint8Array, purpose: string): Identity {
  const seed = Buffer.from(crypto.hkdfSync("sha256", secret, "postern derived key", sha256(purpose), 32));
  const x = Buffer.from(ed.getPublicKey(seed)).toString("base64url");
  const key = { kty: "OKP", crv: "Ed25519", x, d: seed.toString("base64url") };
  return { jwk: jwkOf(x), privateKey: crypto.createPrivateKey({ key, format: "jwk" }) };
}

const seedOf = (privateKey: KeyObject): Buffer =>
  Buffer.from(String(privateKey.export({ format: "jwk" }).d), "base64url");

export const publicKeyOf = ({ kty, crv, x }: PublicJwk): KeyObject =>
  crypto.createPublicKey({ key: { kty, crv, x }, format: "jwk" });

/** Checks a key that someone offers for pinning. */
export function checkedJwk(value: unknown): PublicJwk {
  const refuse = (why: string): Failure =>
    new Failure("key_invalid", `That key cannot be pinned: ${why}. Use what \`postern id\` prints on the peer.`, 2);
  const { kty, crv, x, d, kid } = (value ?? {}) as Record<string, unknown>;
  if (kty !== "OKP" || crv !== "Ed25519" || typeof x !== "string") throw refuse("it is not an Ed25519 JWK");
  if (d !== undefined) throw refuse("it holds the private half, which must never leave its device");
  const bytes = Buffer.from(x, "base64url");
  if (bytes.toString("base64url") !== x || !isStrongPoint(bytes)) throw refuse("it is damaged or weak");
  const jwk = jwkOf(x);
  if (kid !== undefined && kid !== jwk.kid) throw refuse("its kid is not its thumbprint, so it may be damaged");
  return jwk;
}

/** node:crypto accepts signatures that anyone can make under a small-order key. */
const isStrongPoint = (bytes: Uint8Array): boolean =>
  attempt(() => !ed.Point.fromBytes(bytes, false).isSmallOrder()) ?? false;

/** Signs what is stored or published. Messages have their own, faster path in signature.ts. */
export function signText({ privateKey }: Identity, text: string): string {
  return Buffer.from(ed.sign(Buffer.from(text), seedOf(privateKey))).toString("base64url");
}

/** The same signature as `signText`, by OpenSSL, for where thousands are made. */
export const signTextFast = ({ privateKey }: Identity, text: string): string =>
  crypto.sign(null, Buffer.from(text), privateKey).toString("base64url");

/** OpenSSL's check, which is enough for this device's own signatures. noble's strict one takes 30 ms to set up. */
export const verifyOwnText = (signer: PublicJwk, text: string, signature: string): boolean =>
  crypto.verify(null, Buffer.from(text), publicKeyOf(signer), Buffer.from(signature, "base64url"));

export function verifyText(signer: PublicJwk, text: string, signature: string): boolean {
  const key = Buffer.from(signer.x, "base64url");
  // The quick check comes first, so that a forgery costs little. The strict one decides.
  if (key.length !== 32 || !verifyOwnText(signer, text, signature)) return false;
  return ed.verify(Buffer.from(signature, "base64url"), Buffer.from(text), key, { zip215: false });
}
