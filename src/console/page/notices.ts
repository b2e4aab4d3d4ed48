// The outcome of the last action. It is kept here, so that it outlives the panel in which the action began.

const NOTICE_MS = 7000;

export interface Message {
  text: string;
  failed?: boolean;
}

export const notices = new EventTarget();

let message: Message | undefined;
let timer: ReturnType<typeof setTimeout> | undefined;

export const currentNotice = (): Message | undefined => message;

/** A failure stays until it is dismissed or replaced. Without a text, the notice goes. */
export function notify(text?: string, failed?: boolean): void {
  message = text ? { text, failed } : undefined;
  clearTimeout(timer);
  if (text && !failed) timer = setTimeout(() => notify(), NOTICE_MS);
  notices.dispatchEvent(new Event("change"));
}
