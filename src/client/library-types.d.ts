/** A `fetch` for one peer. Whatever host a URL names, the request goes to that peer. */
export type SigningFetch = typeof fetch & {
  /** The peer's address, with no slash at the end. */
  readonly url: string;
};

/**
 * A `fetch` that signs each request to a paired peer with this device's key, and believes only answers that the peer
 * has signed. A refusal rejects with an Error whose `code` is stable, such as `grant_missing` or `peer_unreachable`.
 *
 * @param peer The peer's name, as `postern peer list` shows it.
 * @param options `home` is this device's folder. The default is `$POSTERN_HOME`, else `~/.postern`.
 */
export function signingFetch(peer: string, options?: { home?: string }): SigningFetch;
