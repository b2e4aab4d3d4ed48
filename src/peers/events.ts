import { type EventSourceMessage, EventSourceParserStream } from "eventsource-parser/stream";

/** The server-sent events of an answer, if it is a stream of them. */
export function eventsOf({ headers, body }: Response): AsyncIterable<EventSourceMessage> | undefined {
  if (!headers.get("content-type")?.startsWith("text/event-stream")) return undefined;
  return body?.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
}
