/** The bundler embeds these files as text. */
declare module "*.jsonc" {
  const text: string;
  export default text;
}

declare module "worker:*" {
  const source: string;
  export default source;
}

declare module "*.service" {
  const text: string;
  export default text;
}
