// What admission needs from each kind of credential. A new kind is one file, and one entry in the list in app.ts.
import type { Socket } from "node:net";
import type { Caller } from "../../trust/scope.ts";
import type { Fields, RequestHead } from "../../trust/signature.ts";

/** Why a request is not admitted: the arguments of its RFC 9457 answer. */
export type Refusal = [status: number, code: string, detail: string, headers?: Fields];

/** A request whose body has not been read. */
export interface Attempt {
  head: RequestHead;
  socket: Socket;
  /** Whether the route takes the chunks of a copy, which have no digest of their own. */
  takesBare: boolean;
  /** Whether admitted requests are running. */
  busy: boolean;
  /** Reads a body of undeclared length without keeping it. Fails with `body_too_large`. */
  checkSize(): Promise<void>;
}

export interface Authenticator {
  /** Whether the request carries this kind of credential, valid or not. */
  recognizes(head: RequestHead): boolean;
  authenticate(attempt: Attempt): Promise<Authenticated | Refusal>;
}

/** Who sent a request. A credential that covers more than the head also has the later steps, in this order. */
export interface Authenticated {
  caller: Caller;
  /** Checks that the body, given as its bytes or its Content-Digest, is the one that the caller sent. */
  verifyBody?(body: Uint8Array | string): Refusal | undefined;
  /** The last checks, which use the credential up unless `dryRun` is set. */
  accept?(options: { dryRun: boolean }): Refusal | undefined;
  /** Applies what the request says about its sender, once it is accepted and before its door has it. */
  apply?(): Promise<Refusal | undefined>;
  /** What an answer that is a stream passes through. */
  streamFilter?(): TransformStream<Uint8Array, Uint8Array>;
  /** Returns the answer's headers with a signature added. Without `body`, that covers only the head. */
  sign?: (status: number, headers: Fields, body: Uint8Array | undefined) => Fields;
}
