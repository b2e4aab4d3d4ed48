import type { Query } from "./query.ts";

export interface Tokens {
  prompt_tokens: number;
  completion_tokens: number;
}

const count = (value: unknown): number => (Number.isSafeInteger(value) ? Math.max(0, value as number) : 0);

/** What a server's `usage` adds up to. Some count a model's thinking only in the total, or only in the details. */
export function reportedTokens(usage: unknown): Tokens {
  const { prompt_tokens, completion_tokens, total_tokens, completion_tokens_details: details } = Object(usage);
  const [prompt, answer, thinking] = [count(prompt_tokens), count(completion_tokens), count(details?.reasoning_tokens)];
  return {
    prompt_tokens: prompt,
    completion_tokens: Math.max(thinking > answer ? answer + thinking : answer, count(total_tokens) - prompt),
  };
}

/** The tokens to charge. Where the server's report is missing or not final, four characters count as a token. */
export function chargedTokens({ usage, complete, received }: Query, sent: number): Tokens & { usage?: string } {
  const reported = reportedTokens(usage);
  const { prompt_tokens: prompt, completion_tokens: answer } = reported;
  if (complete && (Object(usage).total_tokens > 0 || (prompt > 0 && Object(usage).completion_tokens >= 0)))
    return reported;
  return {
    prompt_tokens: prompt || Math.ceil(sent / 4),
    completion_tokens: Math.max(answer, Math.ceil(received / 4)),
    usage: "estimated",
  };
}
