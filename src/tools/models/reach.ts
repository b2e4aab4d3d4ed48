// A model's server fetches links and runs tools for the caller, so the caller's hosts bound those as they do a fetch.
import { outOfScope } from "../../gate/outcome.ts";
import type { Json } from "../../models/chunks.ts";
import { TOOL, waysOut } from "../../models/ways-out.ts";
import { type CallContext, Denied, type EffectVerdict } from "../../trust/effects.ts";

function reached(call: CallContext, host: string, port: number, why: string): EffectVerdict {
  const verdict = call.peek({ kind: "connect", via: "fetch", host, port });
  if (verdict.denial) throw new Denied({ ...verdict.denial, reason: `${why}, and ${verdict.denial.reason}` });
  return verdict;
}

function linked(call: CallContext, link: unknown): EffectVerdict {
  // Parsers disagree on where the host ends if there is a backslash, an "@" or white space before the path.
  const isPlain = typeof link === "string" && /^https?:\/\/[^/?#\\@\s]+([/?#]|$)/i.test(link) && URL.canParse(link);
  if (!isPlain) {
    const next = "Give an http(s) URL with no user in it, or a data: URL.";
    throw outOfScope("host_not_granted", "the query has a link that names none of your hosts.", next);
  }
  const { protocol, hostname, port } = new URL(link);
  const why = "the query has a link for the model's server to fetch";
  return reached(call, hostname, Number(port) || (protocol === "https:" ? 443 : 80), why);
}

/** Throws unless the caller may reach all that the request can. Returns the untrusted sources among that. */
export function checkReach(call: CallContext, request: Json): { link?: EffectVerdict; tool?: EffectVerdict } {
  const { kinds, links } = waysOut(request);
  const why = `the query offers ${TOOL}, which can reach any host`;
  const tool = kinds.includes(TOOL) ? reached(call, "*", 443, why) : undefined;
  return {
    link: [...links].map((link) => linked(call, link)).find(({ untrusted }) => untrusted),
    tool: tool?.untrusted ? { ...tool, what: `the result of ${TOOL}` } : undefined,
  };
}
