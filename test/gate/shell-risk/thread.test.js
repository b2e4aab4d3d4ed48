// @module-tag slow
import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { scoreCommand } from "../../../src/gate/shell-risk/line.ts";
import { folder } from "../../rig/index.js";

// The worker's text is put together by the build, and only a slow parse reaches it in the service.
test("the worker, as it is bundled, scores a line as the main thread does", async () => {
  const built = `${folder()}/thread.mjs`;
  const node = (...args) => promisify(execFile)(process.execPath, args);
  await node("build/bundle.mjs", "src/gate/shell-risk/thread.ts", built);
  const line = "cd src && git push --force $(cat remote)";
  const program =
    "import(process.argv[1]).then((m) => m.scoreInThread(process.argv[2], '')).then(JSON.stringify).then(console.log)";
  const { stdout } = await node("-e", program, built, line);
  expect(JSON.parse(stdout)).toEqual(JSON.parse(JSON.stringify(scoreCommand(line))));
});
