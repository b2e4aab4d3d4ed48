import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const PREFIX = process.env.SUPERSET_PREFIX ?? fileURLToPath(new URL("../programs/superset", import.meta.url));
/** Superset 4.1.2 does not start with later versions of these three. */
const PACKAGES = ["superset=4.1.2", "flask-limiter<3.13", "marshmallow<4", "setuptools<81"];

const CONFIG = `
SECRET_KEY = "${crypto.randomUUID()}"
FEATURE_FLAGS = {"EMBEDDED_SUPERSET": True}
PREVENT_UNSAFE_DB_CONNECTIONS = False
`;

/** One process, since each takes long to load Superset. */
const SET_UP = `
import os, sqlite3
from flask_migrate import upgrade
from superset.app import create_app

data = os.environ["HOME"] + "/plant.db"
with sqlite3.connect(data) as plant:
    plant.executescript("create table readings (site text, kw integer); insert into readings values ('north', 3), ('north', 5), ('south', 7)")
with create_app().app_context():
    from superset import appbuilder, db, security_manager as users
    from superset.models.core import Database
    upgrade()
    appbuilder.add_permissions(update_perms=True)
    users.sync_role_definitions()
    users.add_user("agent", "A", "Gent", "agent@example.com", users.find_role("Admin"), os.environ["PASSWORD"])
    db.session.add(Database(database_name="plant", sqlalchemy_uri="sqlite:///" + data))
    db.session.commit()
`;

/** conda-forge's Superset on loopback, with the user `agent` and the database `plant`. It is installed on first use. */
export async function superset(folder, password) {
  if (!fs.existsSync(`${PREFIX}/bin/superset`))
    spawnSync("micromamba", ["create", "-yq", "-p", PREFIX, "-c", "conda-forge", ...PACKAGES], { stdio: "inherit" });
  if (!fs.existsSync(`${PREFIX}/bin/superset`)) throw new Error("This needs micromamba on the PATH.");
  fs.writeFileSync(`${folder}/config.py`, CONFIG);
  const env = { PATH: `${PREFIX}/bin:/usr/bin:/bin`, HOME: folder, SUPERSET_CONFIG_PATH: `${folder}/config.py` };
  await promisify(execFile)("python", ["-c", SET_UP], {
    env: { ...env, PASSWORD: password },
    cwd: folder,
    maxBuffer: 2 ** 26,
  });
  const probe = net.createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const host = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), "close");
  const flags = ["--bind", host, "--timeout", "0", "superset.app:create_app()"];
  const child = spawn("gunicorn", flags, { env, cwd: folder, stdio: "ignore" });
  while (!(await fetch(`http://${host}/health`).catch(() => {}))?.ok) {
    if (child.exitCode !== null || child.signalCode) throw new Error("Superset did not start.");
    await sleep(500);
  }
  return { url: `http://${host}`, stop: () => child.kill() };
}
