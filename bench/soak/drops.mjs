// A model and a hub that go away in the middle of an answer.
import { Device, until } from "./device.mjs";
import { REST, startModel } from "./model.mjs";

const CUTS = [
  (response) => response.destroy(),
  (response) => response.socket.resetAndDestroy(),
  (response) => response.end(),
];
const MODELS = { tools: ["model_query"], models: ["local"] };

export default async function drops(tally) {
  const model = await startModel();
  const [hub, device] = await Promise.all([
    new Device(undefined, { listen: { tls: "pinned" } }).serve(),
    new Device(undefined, { models: { local: { url: model.url } } }).serve(),
  ]);
  await modelDrops(tally, model, await device.caller("asker", MODELS));

  const laptop = new Device();
  const invite = async (host, name, flags) => (await host.operate("invite", { name, valid: "1h", flags })).invitation;
  const linksUp = () => device.process.output.stderr.split("hub is up.").length - 1;
  await device.ok("join", "--hub", await invite(hub, "gateway", { role: "carried" }), "--name", "hub");
  await until(() => linksUp() === 1);
  await laptop.ok("join", await invite(device, "laptop", MODELS), "--name", "gateway");
  const ask = () => laptop.spawn(["ask", "Count.", "--peer", "gateway", "--model", "local"]);

  for (let round = 1; round <= (tally.short ? 1 : 3); round++) {
    let held;
    model.next = (response) => {
      held = response;
    };
    const asking = ask();
    await until(() => asking.output.stdout.includes("one"));
    await hub.stop("SIGKILL");
    const cut = await asking.ended;
    tally.holds(cut.code > 0 && /gateway/.test(cut.stderr), "an answer that a hub cuts fails, and names the peer", cut);
    await until(() => held.closed);
    await hub.serve(new URL(hub.url).port);
    await until(() => linksUp() > round);
    const again = await ask().ended;
    tally.holds(again.stdout === "one two\n", "the link comes back by itself", again);
    tally.count("hubs killed mid-stream");
  }
  await device.verifyJournal(tally);
}

async function modelDrops(tally, model, caller) {
  for (let round = 0; round < (tally.short ? 6 : 120); round++) {
    let [held, heard] = [];
    model.next = (response) => {
      held = response;
    };
    const answer = caller.chat("local", () => {
      heard = true;
    });
    await until(() => held && heard);
    // Anywhere before the chunk that finishes the answer is whole.
    held.write(REST.slice(0, 1 + tally.below(REST.indexOf("stop"))), () => CUTS[round % CUTS.length](held));
    const { text } = await answer;
    const clear = /"error":.*local/.test(text) && !text.includes("[DONE]");
    tally.holds(clear, "an answer that a model cuts ends in an error that names it", text);
    const again = await caller.chat("local");
    tally.holds(again.text.includes("[DONE]"), "the next query works", again.text);
    tally.count("models cut mid-stream");
  }
}
