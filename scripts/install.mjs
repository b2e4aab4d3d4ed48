import fs from "node:fs";
import path from "node:path";
import { installLocked } from "./locked.mjs";

// `npm install -g GIT_URL` hands its global flag to the install that it runs in its own clone. That install leaves out
// the build's dependencies, and links the clone, which is about to be deleted, to where the package will be unpacked.
const { _PACOTE_NO_PREPARE_: inClone, npm_config_global_prefix: prefix, npm_package_name: name } = process.env;
if (inClone && prefix) {
  const link = path.join(prefix, process.platform === "win32" ? "" : "lib", "node_modules", name);
  if (fs.existsSync(link) && fs.realpathSync(link) === fs.realpathSync(".")) {
    fs.unlinkSync(link);
    fs.mkdirSync(link);
  }
}

installLocked(".");
