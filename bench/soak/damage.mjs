// Each stored file in turn is damaged in each way, in a copy of the home that has one of every kind.
import fs from "node:fs";
import { HOMES, readdress, unpack } from "../../test/fixtures/homes.mjs";
import { startTracker } from "../../test/fixtures/tracker.mjs";
import { Caller, keyIn } from "./caller.mjs";
import { Device, mount } from "./device.mjs";
import { startModel } from "./model.mjs";

const HOME = "/srv/postern";
const WAYS = {
  emptied: () => "",
  "cut in half": (bytes) => bytes.subarray(0, bytes.length / 2),
  zeroed: (bytes) => Buffer.alloc(bytes.length),
  "of another shape": () => '{ "version": 1, "unknown": [null] }\n',
};
/** Without one of these it may refuse to start. */
const VITAL = /device\.key|postern\.jsonc|home\.json|successions\.json|labels\.json|accepted\.json|fleet\.json$/;
/** Damage to one of these shuts the laptop out. */
const LAPTOPS = /switches\.json|peers\/laptop/;
/** These have no form to check, or are made anew or dropped without a word. */
const UNCHECKED = /\/(sandbox|secrets)\/|state\/(packs|drafts|undo\/content)\/|last-good|\.log$|\.crt$/;
/** Any object with a version is a sound one of these, and so is an empty undo log. */
const isStillSound = (file, way) =>
  file === "state/undo/log.jsonl"
    ? /shape|emptied/.test(way)
    : file === "state/home.json" && way === "of another shape";

export default async function damage(tally) {
  mount("-t", "tmpfs", "none", "/srv");
  const servers = { model: (await startModel()).url, tracker: await startTracker() };
  unpack(HOMES.at(-1), "/srv");
  const files = fs.readdirSync(HOME, { recursive: true }).filter((file) => fs.statSync(`${HOME}/${file}`).isFile());
  const all = [0, 1, 2, 3].flatMap((round) =>
    files.sort().map((file, at) => [file, Object.keys(WAYS)[(at + round) % 4]]),
  );
  const chosen = (file) => [file, Object.keys(WAYS)[tally.below(4)]];
  const few = [
    ...files.filter((file) => /posture|switches/.test(file)),
    ...[1, 2, 3].map(() => files[tally.below(files.length)]),
  ];

  for (const [file, way] of tally.short ? few.map(chosen) : all) {
    if (!tally.hasTime()) break;
    const holds = (condition, promise, seen) => tally.holds(condition, `${file} ${way}: ${promise}`, seen);
    for (const name of fs.readdirSync("/srv")) fs.rmSync(`/srv/${name}`, { recursive: true });
    const known = unpack(HOMES.at(-1), "/srv");
    readdress("/srv", servers);
    fs.writeFileSync(`${HOME}/${file}`, WAYS[way](fs.readFileSync(`${HOME}/${file}`)));
    tally.count("files damaged");

    const device = new Device(HOME);
    const failed = await device.tryServe();
    if (failed) {
      holds(
        VITAL.test(file) && failed.code === 2 && failed.stderr.includes(file),
        "a refusal to start names it",
        failed,
      );
      tally.count("starts refused, with the file named");
      continue;
    }
    const [laptop, analyst, intern, leaver] = ["laptop", "analyst", "intern", "leaver"].map(
      (name) => new Caller(device, name, keyIn(`/srv/callers/${name}.key`)),
    );
    const closed = {
      "a tainted caller's write": await analyst.call("file_write", { path: "leak.txt", content: "x" }),
      "a read above the clearance": await laptop.call("file_read", { path: "customers/q3.csv" }),
      "a tool that is switched off": await laptop.call("file_search", { path: ".", pattern: "note" }),
      "a write that needs approval": await intern.call("file_write", { path: "new.txt", content: "x" }),
      "a revoked caller": await leaver.call("whoami"),
    };
    for (const [what, result] of Object.entries(closed)) holds(!result.ok, `${what} is not let through`, result);
    const read = await laptop.call("file_read", { path: "notes.txt" });
    holds(read.ok || LAPTOPS.test(file), "the rest keeps serving", read);

    // These open the files that are read on first use.
    const said = await Promise.all([
      laptop.call("job_read"),
      intern.a2a("GetTask", { id: known.waiting }),
      ...["roster", "engagementList", "packSigners", "reports", "changes"].map((action) =>
        device.operate(action).catch(String),
      ),
      /published/.test(file) && device.run("connector", "promote", "notes", "count"),
      /logins/.test(file) && laptop.call("tracker_open"),
      /provenance/.test(file) && laptop.call("shell_exec", { command: "git -C site status" }),
      /fleet\.jsonl/.test(file) && device.run("doctor"),
      /spent/.test(file) && laptop.chat("local"),
      /approver/.test(file) && device.run("approvals", "--peer", "lab"),
    ]);
    await device.operate("undo", { id: known.removal }).catch(String);
    const back = fs.existsSync("/srv/app/removed.txt") && fs.readFileSync("/srv/app/removed.txt", "utf8");
    holds([false, "worth keeping\n"].includes(back), "an undo restores no damaged content", back);
    holds(!fs.existsSync("/srv/app/waited.txt"), "a waiting task does not run");
    if (/fleet\.jsonl/.test(file)) holds(/FAULT +fleet/.test(JSON.stringify(said)), "doctor finds it");
    const { code, stderr } = await device.stop();
    holds(code === 0 && !/\n\s+at /.test(stderr), "it stops cleanly, with no stack trace", stderr);
    if (/^state\/journal(\/|-head)/.test(file))
      holds((await device.run("journal", "verify")).code === 1, "verify tells");
    else if (!UNCHECKED.test(file) && !isStillSound(file, way))
      holds(JSON.stringify([stderr, said]).includes(file), "the damage is named", stderr);
    tally.count("starts that went on, with nothing let through");
  }
}
