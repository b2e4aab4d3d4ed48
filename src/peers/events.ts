import { type EventSourceMessage, EventSourceParserStream } from "eventsource-parser/stream";
import { MAX_ANSWER_BYTES } from "./http.ts";

/** The server-sent events of an answer, if it is a stream of them. */
export function eventsOf({ headers, body }: Response): ReadableStream<EventSourceMessage> | undefined {
  if (!headers.get("content-type")?.startsWith("text/event-stream")) return undefined;
  return body
    ?.pipeThrough(new TextDecoderStream("utf-8", { fatal: true }))
    .pipeThrough(new EventSourceParserStream({ maxBufferSize: MAX_ANSWER_BYTES }));
}
