import { render } from "preact";
import { messageOf } from "../../lib/errors.ts";
import { follow, signedOut, signIn } from "./api.ts";
import { FleetLayout } from "./fleet/fleet.tsx";
import { Layout } from "./layout.tsx";
import { passOnRedirect } from "./screens/login.tsx";
import { openCommand, openedDevice, scope } from "./target.ts";

let ended = false;
let shown: boolean | undefined;

function end(why: string, title = "The console is locked"): void {
  ended = true;
  document.title = "postern";
  render(
    <main class="shut">
      <img src="/icon.svg" alt="" width="40" height="40" />
      <h1>{title}</h1>
      <p>{why}</p>
    </main>,
    document.body,
  );
}

function show(connected: boolean): void {
  if (ended || connected === shown) return;
  shown = connected;
  const onClosed = (): void => {
    sessionStorage.clear();
    end(`You have shut it. Open it again with: ${openCommand()}`);
  };
  const Page = scope.isFleet && !openedDevice ? FleetLayout : Layout;
  render(<Page connected={connected} onClosed={onClosed} />, document.body);
}

// A new link pasted into this tab differs only in its fragment, which loads nothing.
addEventListener("hashchange", () => /^#[^/]/.test(location.hash) && location.reload());

if (passOnRedirect()) end("The console's own tab shows the outcome.", "You can close this tab");
else
  signIn()
    .then(() => follow(show))
    .then(() => signedOut)
    .catch((error) => error)
    .then((error) => ended || end(messageOf(error)));
