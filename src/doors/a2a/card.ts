// What anyone may learn about a device: its name, its key and how to be let in.
import { VERSION } from "../../protocol/version.ts";
import { type Identity, signText } from "../../trust/keys.ts";
import { SIGNATURE_TAG } from "../../trust/signature.ts";
import { canonical } from "../../trust/signed.ts";

export const HOW_TO_GET_IN =
  "This is postern, a guarded door into a device, with MCP at /mcp, A2A at /a2a and a model relay at /v1. " +
  `Every message must be signed (RFC 9421, Ed25519, tag "${SIGNATURE_TAG}") by a key that the operator has pinned. ` +
  "To be let in, have the operator run `postern invite`, and give what it prints to `postern join`. " +
  "Or swap keys by hand, with `postern id`, `postern peer add` and `postern grant`. " +
  "This device's key is at /.well-known/jwks.json, and `postern mcp PEER` signs for an MCP client.";

export interface Skill {
  id: string;
  name: string;
  description: string;
  tags: string[];
  examples?: string[];
}

const DEFAULT_SKILL: Skill = {
  id: "tools",
  name: "Use this device",
  description:
    'Send a data part {"tool": NAME, "arguments": {…}}, or a goal in plain text. The extended card lists the tools that you hold.',
  tags: ["device", "tools"],
  examples: ['{"tool": "whoami"}'],
};

const base64url = (text: string): string => Buffer.from(text).toString("base64url");

/** The A2A card. It has no empty or default value: an SDK's parser would drop it, and break the signature. */
export function signedCard(identity: Identity, name: string, url: string, skills = [DEFAULT_SKILL]): object {
  const card = {
    name,
    description: HOW_TO_GET_IN,
    version: VERSION,
    supportedInterfaces: ["1.0", "0.3"].map((protocolVersion) => ({
      url: `${url}/a2a`,
      protocolBinding: "JSONRPC",
      protocolVersion,
    })),
    capabilities: {
      streaming: true,
      extendedAgentCard: true,
      extensions: [
        {
          uri: "urn:postern:1",
          description: "Messages are signed with RFC 9421 by a pinned key. The same tools are served over MCP.",
          params: { mcp: `${url}/mcp`, tag: SIGNATURE_TAG },
        },
      ],
    },
    defaultInputModes: ["application/json", "text/plain"],
    defaultOutputModes: ["text/plain", "application/json"],
    skills,
  };
  const header = base64url(JSON.stringify({ alg: "EdDSA", kid: identity.jwk.kid, typ: "JOSE" }));
  const signature = signText(identity, `${header}.${base64url(canonical(card))}`);
  return { ...card, signatures: [{ protected: header, signature }] };
}
