/** The bundler embeds these files as text. */
declare module "*.jsonc" {
  const text: string;
  export default text;
}

declare module "worker:*" {
  const source: string;
  export default source;
}

/** A browser's files, by name. */
declare module "page:*" {
  const files: Record<string, string>;
  export default files;
}

declare module "*.service" {
  const text: string;
  export default text;
}
