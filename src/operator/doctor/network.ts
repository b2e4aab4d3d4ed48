// Checks of the machines that this one calls.
import { callOnce } from "../../client/mcp-client.ts";
import type { ModelConfig } from "../../home/config/schema.ts";
import type { Home } from "../../home/home.ts";
import { type Peer, type Pins, peerNames, readPeer } from "../../home/pins.ts";
import { Secrets } from "../../home/secrets.ts";
import { Failure, messageOf } from "../../lib/errors.ts";
import { clip, oneLine } from "../../lib/text.ts";
import { addressOf, isAzure, serverHeaders } from "../../models/apis.ts";
import { sendLog } from "../../peers/fleet.ts";
import { providerFetch } from "../../peers/http.ts";
import { remoteNamed } from "../../peers/remote.ts";
import { hasAddress } from "../../protocol/route.ts";
import { VERSION } from "../../protocol/version.ts";
import { jwkOf } from "../../trust/keys.ts";
import { actions as clusters } from "../cluster.ts";
import { checkEach, type Finding, fault, ok, warning } from "../findings.ts";
import { faultsOf } from "../fleet/answer.ts";
import { CHECK_TIMEOUT_MS, type Check, type CheckInput } from "./check.ts";

const MAX_SKEW_MS = 5 * 60_000;

/** Makes a real signed call, since only that shows that both keys are still the pinned ones. */
async function checkPeer(home: Home, { name, answeredFor, fleet }: Peer): Promise<Finding> {
  const [remote, signal] = [remoteNamed(home, name), AbortSignal.timeout(CHECK_TIMEOUT_MS)];
  let date = "";
  const send: typeof remote.send = (message) =>
    remote.send({ ...message, signal, onAnswer: (headers) => (date = headers.date ?? date) });
  try {
    await callOnce({ ...remote, send }, "whoami", {});
  } catch (error) {
    // Exit code 1 marks a signed refusal. A machine that only operates or approves there needs no grant.
    const isUngranted = error instanceof Failure && error.code === "grant_missing" && error.exit === 1;
    if (isUngranted && (answeredFor || fleet)) return ok(`${name} answers, and grants this machine's editors nothing`);
    if (!signal.aborted) throw error;
    return fault(
      `${name} did not answer within ${CHECK_TIMEOUT_MS / 1000} s.`,
      "Check the network, and its own doctor.",
    );
  }
  return Math.abs(Date.parse(date) - Date.now()) > MAX_SKEW_MS
    ? warning(`${name} answers, but its clock says ${date}.`, "Calls work. Set whichever clock is wrong.")
    : ok(`${name} answers, signed by its pinned key`);
}

function checkGrant(pins: Pins, now: number, { name, key, grant }: Peer): Finding[] {
  if (!grant) return [];
  const remedy = `Sign another with: postern grant ${name} FLAGS`;
  if (!pins.powers(key.kid)) {
    return [fault(`The grant of ${name} was edited, or signed by another key, so it counts for nothing.`, remedy)];
  }
  const expired = (grant.powers.expires ?? Infinity) <= now;
  const renew = `Renew it with: postern grant ${name} --add --expires 8h`;
  return [expired ? warning(`The grant of ${name} has expired.`, renew) : ok(`${name} holds a grant`)];
}

export const peers: Check = ({ home, pins, deps }) =>
  checkEach(pins ? peerNames(home) : [], async (name) => {
    const peer = readPeer(home, name);
    const now = deps?.clock.now() ?? Date.now();
    // A fleet's hubs and devices need not have granted this machine anything, and there may be thousands.
    const isCalled = hasAddress(peer) && (!peer.fleet || peer.fleet.paired);
    return [...(pins ? checkGrant(pins, now, peer) : []), ...(isCalled ? [await checkPeer(home, peer)] : [])];
  });

export const hubs: Check = ({ deps }) =>
  (deps?.network?.links() ?? []).map(({ hub, state, via, fault: why }) => {
    if (state === "up") return ok(`the link to ${hub} is up${via ? `, at ${via} of its cluster` : ""}`);
    if (state === "connecting") return warning(`The link to ${hub} is not up yet.`, "Try again in a moment.");
    return fault(`The link to ${hub} is down. ${why}`, "It keeps trying. Run postern doctor on the hub.");
  });

export const fleet: Check = async ({ deps }) => {
  const place = deps?.fleet.place;
  if (!place) return [];
  const { name, hubs } = deps.fleet.log.state;
  const faults = faultsOf(deps).map((text) =>
    fault(text, "Mend that, or have an operator grant anew. It keeps trying."),
  );
  const asked = place.member ? hubs.flatMap(({ key }) => deps.pins.withId(jwkOf(key).kid)?.name ?? []) : [];
  const answers = await checkEach(asked, async (hub) => {
    await sendLog(deps.fleet, deps.pins.named(hub), { timeoutMs: CHECK_TIMEOUT_MS });
    return [ok(`the hub ${hub} answers`)];
  });
  const held = deps.fleet.isWhole
    ? ok(`it holds the log of ${name}; postern fleet status asks the devices`)
    : fault("Its copy of the fleet's log has lost entries.", "On an operator's laptop, run: postern fleet status");
  return [held, ...faults, ...answers];
};

export const cluster: Check = async ({ config, deps }) => {
  if (!config?.cluster || !deps?.network) return [];
  const status = await clusters.clusterStatus(deps, {});
  const remedy = 'It keeps trying. Check "cluster" in the config, and that NATS runs with JetStream.';
  return [
    status.fault ? fault(status.fault, remedy) : ok("this hub is in its cluster"),
    ...status.hubs.flatMap(({ name, unreachable }) =>
      unreachable ? fault(unreachable, `Start it, or if it is gone for good: postern cluster remove ${name}`) : [],
    ),
  ];
};

/** Azure lists its models above the deployments. */
const listAddress = (url: string): URL =>
  addressOf(isAzure(url) ? url.replace(/\/deployments\/[^?]*/, "") : url, "/models");

/** Lists the server's models, which tests the address and the key and costs no tokens. */
async function checkModel(
  { home, deps }: CheckInput,
  name: string,
  { url = "", peer, model = peer && name, secret }: ModelConfig,
): Promise<Finding> {
  const secrets = deps?.secrets ?? new Secrets(home);
  // The config does not say which API the server speaks, and Anthropic's headers include OpenAI's.
  const own = url ? serverHeaders(url, "anthropic", secret && secrets.get(secret)) : {};
  const headers = { ...own, "user-agent": `postern/${VERSION}` };
  const mend = `Check "models.${name}" in the config, and that its server runs.`;
  const init = { headers, signal: AbortSignal.timeout(CHECK_TIMEOUT_MS) };
  const remote = peer === undefined ? undefined : remoteNamed(home, peer);
  const asked = remote?.fetch(remote.url("/v1/models"), init) ?? providerFetch(listAddress(url), init);
  const response = await asked.catch(messageOf);
  if (typeof response === "string") return fault(`${name} cannot be reached (${response}).`, mend);
  const body = (await response.json().catch(() => undefined)) as { data?: { id: string }[] } | undefined;
  if (response.status === 401 || response.status === 403) {
    const remedy = secret ? `Store another with: postern secret set ${secret}` : `Give "models.${name}" a "secret".`;
    return fault(`The server of ${name} refuses the key (${response.status}).`, remedy);
  }
  if (!Array.isArray(body?.data)) {
    const remedy = `Most addresses end in /v1. Try it with: postern ask hello --model ${name}`;
    return warning(`The server of ${name} lists no models (${response.status}).`, remedy);
  }
  const ids = body.data.map(({ id }) => id);
  // At Azure, `model` names a deployment, which is not listed.
  if (!model || ids.includes(model) || (url && isAzure(url))) return ok(`${name} answers`);
  return warning(
    `The server of ${name} does not list ${model}, only: ${clip(oneLine(secrets.redact(ids.join(", "))), 200)}`,
    mend,
  );
}

export const models: Check = ({ config, ...input }) =>
  checkEach(Object.keys(config?.models ?? {}), async (name) => {
    const model = config?.models[name];
    return model ? [await checkModel(input, name, model)] : [];
  });
