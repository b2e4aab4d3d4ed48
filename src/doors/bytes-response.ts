// Reading a large body back from a Response, to sign it, would copy it twice.
const bodies = new WeakMap<Response, Uint8Array<ArrayBuffer>>();

export function bytesResponse(body: Uint8Array<ArrayBuffer>): Response {
  const response = new Response(body, { headers: { "content-type": "application/octet-stream" } });
  bodies.set(response, body);
  return response;
}

export const knownBody = (response: Response): Uint8Array<ArrayBuffer> | undefined => bodies.get(response);
