import type { Query } from "./query.ts";

export interface Tokens {
  prompt_tokens: number;
  completion_tokens: number;
}

const count = (value: unknown): number => (Number.isSafeInteger(value) ? Math.max(0, value as number) : 0);

/** What a server's `usage` adds up to. Some count a model's thinking only in the total, or only in the details. */
export function reportedTokens(usage: unknown): Tokens {
  const all = Object(usage);
  const { total_tokens, completion_tokens_details, output_tokens_details } = all;
  // Anthropic leaves what it has cached out of `input_tokens`.
  const input = count(all.input_tokens) + count(all.cache_creation_input_tokens) + count(all.cache_read_input_tokens);
  const [prompt, answer] = [count(all.prompt_tokens) || input, count(all.completion_tokens ?? all.output_tokens)];
  const thinking = count((completion_tokens_details ?? output_tokens_details)?.reasoning_tokens);
  return {
    prompt_tokens: prompt,
    completion_tokens: Math.max(thinking > answer ? answer + thinking : answer, count(total_tokens) - prompt),
  };
}

/** The tokens to charge. Where the server's report is missing or not final, four characters count as a token. */
export function chargedTokens({ usage, complete, received }: Query, sent: number): Tokens & { usage?: string } {
  const reported = reportedTokens(usage);
  const { prompt_tokens: prompt, completion_tokens: answer } = reported;
  const { total_tokens, completion_tokens, output_tokens } = Object(usage);
  if (complete && (total_tokens > 0 || (prompt > 0 && (completion_tokens ?? output_tokens) >= 0))) return reported;
  return {
    prompt_tokens: prompt || Math.ceil(sent / 4),
    completion_tokens: Math.max(answer, Math.ceil(received / 4)),
    usage: "estimated",
  };
}
