// Signing in to a server with OAuth. The issuer sends the browser back to the console's address, in a new tab.
import { useEffect, useState } from "preact/hooks";
import type { LoginStatus } from "../../../connectors/login/login.ts";
import { messageOf } from "../../../lib/errors.ts";
import { quoted } from "../../../lib/text.ts";
import type { OutputOf } from "../../../operator/actions.ts";
import type { Reviewed } from "../../../operator/connectors/connectors.ts";
import { act } from "../api.ts";
import { Badge, Code, Facts, Warnings } from "../components.tsx";
import { Action, ConfirmButton } from "../controls.tsx";
import { capitalize } from "../format.ts";
import { notify } from "../notices.ts";

const CHANNEL = "redirect";

/** That new tab has no session, so it hands the issuer's answer to the others. Returns whether this is such a tab. */
export function passOnRedirect(): boolean {
  if (!new URLSearchParams(location.search).has("state")) return false;
  new BroadcastChannel(CHANNEL).postMessage(location.search);
  history.replaceState(null, "", "/");
  return true;
}

export function Login({
  name,
  status,
  onReport,
}: {
  name: string;
  status: LoginStatus;
  onReport(report: Reviewed): void;
}) {
  const [started, setStarted] = useState<OutputOf<"connectorLoginStart">>();
  useEffect(() => {
    if (!started) return;
    const redirects = new BroadcastChannel(CHANNEL);
    redirects.onmessage = async ({ data: query }) => {
      if (new URLSearchParams(query).get("state") !== new URL(started.url).searchParams.get("state")) return;
      setStarted(undefined);
      try {
        onReport(await act("connectorLoginFinish", { name, query }));
        notify(`${name} is signed in.`);
      } catch (error) {
        notify(messageOf(error), true);
      }
    };
    return () => redirects.close();
  }, [started]);
  async function start(): Promise<undefined> {
    const redirectUrl = `${location.origin}/`;
    const begun = await act("connectorLoginStart", { name, choices: {}, redirectUrl });
    if (begun.redirectUrl !== redirectUrl)
      throw new Error(`${name} has a redirect URL of its own. Run: postern connector login ${quoted(name)}`);
    setStarted(begun);
  }
  async function signOut(): Promise<string> {
    const { revoked } = await act("connectorLogout", { name });
    return `${name} is signed out.${revoked ? "" : " The issuer did not confirm that it revoked the tokens."}`;
  }
  const isIn = status.state === "signed in";
  const { issuer, scope } = started ?? status;
  return (
    <>
      <h3>
        Account <Badge tone={isIn ? "good" : "warn"}>{capitalize(status.state)}</Badge>
      </h3>
      <Facts of={{ Issuer: issuer && <Code text={issuer} />, Scope: scope && <Code text={scope} /> }} />
      <Warnings of={started?.formerIssuer ? [`The last sign-in was at ${started.formerIssuer}.`] : []} />
      {started ? (
        <p class="note" role="status">
          If you trust that issuer,{" "}
          <a href={started.url} target="_blank" rel="noreferrer">
            continue there
          </a>
          . Keep this panel open until it sends you back.
        </p>
      ) : (
        <div class="buttons">
          {!isIn && (
            <Action class="primary" run={start}>
              Sign in
            </Action>
          )}
          {status.state !== "signed out" && (
            <ConfirmButton word="Sign out" warning="Its tools fail until you sign in again." run={signOut} />
          )}
        </div>
      )}
    </>
  );
}
