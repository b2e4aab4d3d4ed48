// The certificate authority under which the broker answers for a host. Its key is made anew each time the service
// starts and never leaves memory, and only sandboxes are given its certificate. A local relay gets its certificate
// from one too. Loaded on first use.
import "reflect-metadata/lite";
import { KeyObject, webcrypto } from "node:crypto";
import net from "node:net";
import * as x509 from "@peculiar/x509";
import { unbracketed } from "../../lib/http.ts";

/** Not Ed25519, which browsers and older TLS libraries refuse in a certificate. */
const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
/** Valid whatever the device's clock says. RFC 5280, section 4.1.2.5. */
const ALWAYS = { notBefore: new Date(0), notAfter: new Date("9999-12-31T23:59:59Z") };

export interface Authority {
  /** In PEM. */
  certificate: string;
  /** A key and a certificate for a server of these names or addresses, in PEM. */
  issue(hosts: readonly string[]): Promise<{ key: string; cert: string }>;
}

const newKeys = (extractable: boolean): Promise<webcrypto.CryptoKeyPair> =>
  webcrypto.subtle.generateKey(ALGORITHM, extractable, ["sign", "verify"]);

/** The extensions are those that OpenSSL's strict mode wants, which Python has on from 3.13. */
export async function createAuthority(): Promise<Authority> {
  const keys = await newKeys(false);
  const root = await x509.X509CertificateGenerator.createSelfSigned({
    ...{ name: "CN=postern sandbox authority", keys, signingAlgorithm: ALGORITHM, ...ALWAYS },
    extensions: [
      new x509.BasicConstraintsExtension(true, 0, true),
      new x509.KeyUsagesExtension(x509.KeyUsageFlags.keyCertSign, true),
      await x509.SubjectKeyIdentifierExtension.create(keys.publicKey),
    ],
  });
  return {
    certificate: `${root.toString("pem")}\n`,
    async issue(hosts) {
      const { publicKey, privateKey } = await newKeys(true);
      const names = hosts.map(unbracketed).map((value) => ({ type: net.isIP(value) ? "ip" : "dns", value }) as const);
      const certificate = await x509.X509CertificateGenerator.create({
        ...{ subject: "CN=postern broker", issuer: root.subject, publicKey, ...ALWAYS },
        ...{ signingKey: keys.privateKey, signingAlgorithm: ALGORITHM },
        extensions: [
          new x509.SubjectAlternativeNameExtension(names),
          new x509.KeyUsagesExtension(x509.KeyUsageFlags.digitalSignature, true),
          new x509.ExtendedKeyUsageExtension([x509.ExtendedKeyUsage.serverAuth]),
          await x509.AuthorityKeyIdentifierExtension.create(keys.publicKey),
        ],
      });
      const key = KeyObject.from(privateKey).export({ type: "pkcs8", format: "pem" });
      return { key: String(key), cert: certificate.toString("pem") };
    },
  };
}
