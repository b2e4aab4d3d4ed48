// What the package exports to programs. library-types.d.ts ships beside it.
import { homeAt } from "../home/home.ts";
import { clientRemote } from "../peers/carrying.ts";
import type * as promised from "./library-types.d.ts";

export const signingFetch: typeof promised.signingFetch = (peer, { home } = {}) => {
  const remote = clientRemote(homeAt(home), peer);
  const send: typeof fetch = async (input, init) => {
    // An A2A agent card has the device's own idea of its address, which is wrong through a tunnel or a hub.
    const { pathname, search } = new URL(input instanceof Request ? input.url : input);
    const url = Object.assign(remote.url("/"), { pathname, search });
    return remote.fetch(input instanceof Request ? new Request(url, input) : url, init);
  };
  return Object.assign(send, { url: remote.url("/").origin });
};
