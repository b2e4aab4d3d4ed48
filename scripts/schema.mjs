// Writes config/postern.schema.json from the config's one definition.
import { writeFileSync } from "node:fs";
import { buildSync } from "esbuild";

const contents = `
  import * as z from "zod";
  import { configSchema } from "./src/home/config/schema.ts";
  export default z.toJSONSchema(configSchema, { io: "input" });`;
const [{ text }] = buildSync({
  stdin: { contents, resolveDir: "." },
  bundle: true,
  format: "esm",
  platform: "node",
  write: false,
}).outputFiles;
const { default: schema } = await import(`data:text/javascript;base64,${Buffer.from(text).toString("base64")}`);
writeFileSync("config/postern.schema.json", `${JSON.stringify(schema, null, 2)}\n`);
