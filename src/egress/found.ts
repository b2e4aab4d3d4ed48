// The URLs that searches have returned. The caller did not write them, so fetching one carries none of its data out.

const MAX_URLS_PER_KEY = 200;

export class FoundUrls {
  readonly #byKey = new Map<string, string[]>();

  /** `root` is a pinned key. */
  add(root: string, urls: string[]): void {
    this.#byKey.set(root, [...new Set([...urls, ...(this.#byKey.get(root) ?? [])])].slice(0, MAX_URLS_PER_KEY));
  }

  has(root: string, url: URL): boolean {
    return this.#byKey.get(root)?.includes(url.href) ?? false;
  }
}
