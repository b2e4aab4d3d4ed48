// Where a command line says that it will send: its pushes, and curl's uploads. Loaded on first use.
// This only spares a second approval. The broker judges each request, so a miss here lets nothing through.
import { METHODS } from "node:http";
import path from "node:path";
import type { SyntaxNode } from "unbash";
import { forEachChild, parse } from "../../lib/bash.shared.ts";
import { type Arg, argOf, has } from "./words.ts";

/** `remote` is a name or a URL. Without one, git's settings choose. */
export type Send = { folder: string; remote: string | undefined } | { method: string; url: string };

/** They run the rest of their arguments as a command. */
const WRAPPERS = /^(env|timeout|nice|nohup|command|exec|time|stdbuf)$/;
const GIT_VALUED = /^(-C|-c|--git-dir|--work-tree|--namespace|--config-env)$/;
const PUSH_VALUED = /^(-o|--push-option|--receive-pack|--exec)$/;
const CURL_DATA = "-d -F --data-ascii --data-binary --data-raw --data-urlencode --json --form-string";

class Reader {
  readonly sends: Send[] = [];
  /** The remotes that the line itself has set. */
  readonly #remotes = new Map<string, string>();
  /** The line has changed git's settings in a way that is not followed here. */
  #isUnsure = false;

  /** `folder` is undefined once it cannot be told. */
  constructor(
    private folder: string | undefined,
    private readonly home: string,
  ) {}

  visit(node: SyntaxNode): void {
    const before = this.folder;
    forEachChild(node, (child) => this.visit(child));
    if (/^(Subshell|CommandExpansion)$/.test(node.type)) this.folder = before;
    if (node.type !== "Command" || !node.name) return;
    const words = [argOf(node.name), ...node.args.flatMap((arg) => (arg.type === "Word" ? [argOf(arg)] : []))];
    const names = words.map(({ value }) => path.posix.basename(value));
    const at = WRAPPERS.test(names[0] ?? "") ? names.findIndex((name) => name === "git" || name === "curl") : 0;
    const args = words.slice(at + 1);
    if (/^(cd|pushd|popd)$/.test(names[at] ?? "")) this.folder = this.#enter(this.folder, args.at(-1));
    else if (names[at] === "git") this.#git(args);
    else if (names[at] === "curl") this.#curl(args);
  }

  #enter(from: string | undefined, to: Arg | undefined): string | undefined {
    if (!to?.known || to.value === "-") return undefined;
    const folder = to.value.replace(/^~(?=\/|$)/, this.home);
    return from !== undefined || folder.startsWith("/") ? path.posix.resolve(from ?? "/", folder) : undefined;
  }

  #git(args: readonly Arg[]): void {
    let [at, folder] = [0, this.folder];
    for (let flag = args[at]?.value; flag?.startsWith("-"); flag = args[at]?.value) {
      if (flag === "-C") folder = this.#enter(folder, args[at + 1]);
      else if (/^--git-dir/.test(flag) || (flag === "-c" && /^(remote|url|branch)\./.test(args[at + 1]?.value ?? "")))
        folder = undefined;
      at += GIT_VALUED.test(flag) ? 2 : 1;
    }
    const rest = args.slice(at + 1);
    const operands = rest.filter(
      ({ value }, index) => !value.startsWith("-") && !PUSH_VALUED.test(rest[index - 1]?.value ?? ""),
    );
    const [first, name, url] = operands;
    const subcommand = args[at]?.value;
    if (subcommand === "remote" && /^(add|set-url)$/.test(first?.value ?? "") && name?.known && url?.known)
      this.#remotes.set(name.value, url.value);
    else if (subcommand === "remote" || subcommand === "config")
      this.#isUnsure ||= /^(add|set-url|rename|(remote|url|branch)\..*)$/.test(first?.value ?? "");
    else if (subcommand === "push" && folder !== undefined && first?.known !== false && !this.#isUnsure) {
      if (has(rest, "--repo --help")) return;
      this.sends.push({ folder, remote: this.#remotes.get(first?.value ?? "origin") ?? first?.value });
    }
  }

  #curl(args: readonly Arg[]): void {
    const words = args.map(({ value }) => value).join(" ");
    const named = /(?:^| )(?:-[a-zA-Z]*X ?|--request )([A-Z]+)(?: |$)/.exec(words)?.[1];
    const method = named ?? (has(args, "-T --upload-file") ? "PUT" : has(args, CURL_DATA) ? "POST" : "GET");
    if (!METHODS.includes(method) || method === "GET" || method === "HEAD") return;
    for (const { value, known } of args)
      if (known && /^https?:\/\//.test(value)) this.sends.push({ method, url: value });
  }
}

/** `start` is the folder in which the line starts, and `home` is what `~` means. */
export function sendsOf(line: string, start: string, home: string): Send[] {
  const reader = new Reader(start, home);
  try {
    reader.visit(parse(line));
  } catch {
    // Nested too deeply for the stack.
  }
  return reader.sends;
}
