import type { Caller } from "../trust/scope.ts";
import type { Core } from "./parts.ts";

const whole = (name: string, root: string): Caller => ({ name, root, id: root, narrowed: [] });

/** Everyone who can hold a grant here. */
export const allCallers = ({ pins }: Core): Caller[] => pins.all().map(({ name, key }) => whole(name, key.kid));

/** Fails with the next step if there is none. */
export const callerNamed = ({ pins }: Core, name: string): Caller => whole(name, pins.named(name).key.kid);
