// The certificate of pinned TLS. It only carries the device's key: clients look at nothing else in it.
import { webcrypto, X509Certificate } from "node:crypto";
import type { Home } from "../../home/home.ts";
import { readText, writeAtomic } from "../../lib/fs/files.ts";
import type { Identity } from "../../trust/keys.ts";

/** Makes one if there is none for the present key. */
export async function pinnedCertificate(home: Home, identity: Identity): Promise<{ cert: string; key: string }> {
  const file = home.certs("device.crt");
  let cert = readText(file) ?? "";
  if (!isFor(identity, cert)) {
    cert = await makeCertificate(identity);
    writeAtomic(file, cert);
  }
  return { cert, key: identity.privateKey.export({ type: "pkcs8", format: "pem" }).toString() };
}

function isFor({ privateKey }: Identity, pem: string): boolean {
  try {
    return new X509Certificate(pem).checkPrivateKey(privateKey);
  } catch {
    return false;
  }
}

async function makeCertificate({ jwk, privateKey }: Identity): Promise<string> {
  await import("reflect-metadata/lite");
  const { X509CertificateGenerator } = await import("@peculiar/x509");
  const { subtle } = webcrypto;
  const keys = {
    publicKey: await subtle.importKey("jwk", jwk, "Ed25519", true, ["verify"]),
    privateKey: await subtle.importKey("jwk", privateKey.export({ format: "jwk" }), "Ed25519", false, ["sign"]),
  };
  const certificate = await X509CertificateGenerator.createSelfSigned({
    name: [{ CN: [`postern ${jwk.kid}`] }],
    keys,
    signingAlgorithm: { name: "Ed25519" },
    // RFC 5280, section 4.1.2.5: no expiry.
    notBefore: new Date(0),
    notAfter: new Date("9999-12-31T23:59:59Z"),
  });
  return `${certificate.toString("pem")}\n`;
}
