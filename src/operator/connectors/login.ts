// Signs in to a connector, and out. The browser may be on another machine, so a sign-in takes two actions.
import type { Connector } from "../../connectors/connector.ts";
import type { Choices } from "../../connectors/login/login.ts";
import { hostRule } from "../../home/config/grant-flags.ts";
import { usage } from "../../lib/errors.ts";
import type { Changed, Channel } from "../action.ts";
import { type Reviewed, reviewed } from "./connectors.ts";
import type { SettingsDeps } from "./settings.ts";

interface LoginDeps extends SettingsDeps {
  changed: Changed;
}

const oauth = () => import("../../connectors/login/oauth.ts");

function connectorAtUrl({ connectors }: LoginDeps, name: string): Connector {
  const connector = connectors.named(name);
  if (connector.login.server) return connector;
  if (!connector.saved.settings.url) throw usage(`${name} is a command, which takes its credentials from --secret.`);
  const { api } = connector.saved.settings;
  if (api && !api.oauth) throw usage(`${name} names no issuer. Add it again, with --openapi and --issuer URL.`);
  const remove = `postern connector set ${name} --secret Authorization= --env Authorization=`;
  throw usage(`${name} has a fixed Authorization header. To sign in instead, first run: ${remove}`);
}

export const actions = {
  /** `redirectUrl` is where the command listens, for a sign-in that has none of its own. */
  async connectorLoginStart(
    deps: LoginDeps,
    { name, choices, redirectUrl }: { name: string; choices: Choices; redirectUrl: string },
    { signal }: Channel,
  ) {
    const connector = connectorAtUrl(deps, name);
    const odd = choices.hosts?.find((host) => !hostRule.safeParse(host).success);
    if (odd !== undefined) throw usage(`--hosts takes addresses, such as 10.0.0.5:8443, and "${odd}" is none.`);
    // What was typed may be the value itself, so it is not repeated.
    if (choices.clientSecret && !deps.secrets.names().includes(choices.clientSecret))
      throw usage("--client-secret takes the name of a stored secret. Store it with: postern secret set NAME");
    // Its refusal says where its metadata is, and which scopes it wants.
    await connector.check(signal).catch(() => {});
    return (await oauth()).startLogin(connector.login, choices, redirectUrl);
  },

  /** `query` is that of the URL to which the issuer redirected the browser. */
  async connectorLoginFinish(
    deps: LoginDeps,
    { name, query }: { name: string; query: string },
    { signal }: Channel,
  ): Promise<Reviewed> {
    const connector = connectorAtUrl(deps, name);
    await (await oauth()).finishLogin(connector.login, new URLSearchParams(query));
    // A session belongs to the account that opened it.
    await connector.stop();
    const { issuer, scope } = connector.login.status ?? {};
    await deps.changed("connector login", { name, issuer, scope });
    // A failure is in the report's health.
    await connector.check(signal).catch(() => {});
    return reviewed(deps, connector);
  },

  /** `issuer` is absent if it was not signed in. */
  async connectorLogout(deps: LoginDeps, { name }: { name: string }): Promise<{ issuer?: string; revoked: boolean }> {
    const connector = connectorAtUrl(deps, name);
    const { issuer } = connector.login.status ?? {};
    await connector.stop();
    const revoked = await connector.login.signOut(issuer !== undefined);
    await connector.stop();
    await deps.changed("connector logout", { name, issuer, revoked });
    return { issuer, revoked };
  },
};
