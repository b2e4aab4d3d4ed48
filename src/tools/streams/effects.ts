// What the stream tools share.
import { didYouMean } from "../../lib/text.ts";
import type { Streams } from "../../streams/streams.ts";
import type { Effect } from "../../trust/effects.ts";
import { listed } from "../../trust/grant.ts";
import type { Scope } from "../../trust/scope.ts";
import type { HostDeps } from "../host/log.ts";

export interface StreamDeps extends HostDeps {
  streams: Streams;
}

export const unavailable = ({ streams }: StreamDeps): string | undefined =>
  streams.names().length > 0 ? undefined : 'The operator can name a source under "streams" in the config.';

export const seeEffect = ({ streams }: StreamDeps, name: string): Effect => ({
  kind: "see",
  what: `the stream ${name}`,
  label: streams.labelOf(name),
});

/** Of a stream outside its grant, a caller learns nothing: not its label, nor whether it exists. */
export function streamEffects(deps: StreamDeps, name: string, { streams: granted = [] }: Scope): Effect[] {
  if (!listed(granted, name)) return [{ kind: "stream", name }];
  if (deps.streams.settingsOf(name)) return [{ kind: "stream", name }, seeEffect(deps, name)];
  const own = deps.streams.names().filter((each) => listed(granted, each));
  throw new Error(`the config has no stream named ${name}. ${didYouMean(name, own)}`);
}
