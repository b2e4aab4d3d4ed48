const TYPES: Record<number, string> = {
  400: "invalid_request_error",
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  429: "rate_limit_error",
};

/** The body of an error of the model relay. It has the members of both OpenAI's errors and Anthropic's. */
export const modelError = (status: number, message: string, code?: string): { type: string; error: object } => ({
  type: "error",
  error: { message, type: TYPES[status] ?? "api_error", param: null, code: code ?? null },
});
