import { askService } from "../home/control.ts";
import { type Home, loadIdentity } from "../home/home.ts";
import { lockOrConnect } from "../home/lock.ts";
import { type ActionName, type InputOf, type OutputOf, perform } from "../operator/actions.ts";
import { assemble } from "./assemble.ts";

/** Performs an operator's action: in the running service, or else here, under the home's lock. */
export async function operate<Name extends ActionName>(
  home: Home,
  action: Name,
  input: InputOf<Name>,
  emit: (event: unknown) => void = () => {},
): Promise<OutputOf<Name>> {
  loadIdentity(home);
  const holder = await lockOrConnect(home);
  if ("service" in holder) return (await askService(holder.service, action, input, emit)) as OutputOf<Name>;
  try {
    const device = assemble(home);
    const channel = { emit, signal: new AbortController().signal };
    return (await perform(device, action, input, channel).finally(() => device.close())) as OutputOf<Name>;
  } finally {
    holder.lock.release();
  }
}
