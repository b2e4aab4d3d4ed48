// How a forward begins. The caller gets a one-time token from this tool, and presents it in an HTTP CONNECT request.
// That connection then carries the frames of lib/tunnel.ts.
import * as z from "zod";

export const FORWARD_TOOL = "port_forward";
export const FORWARD_AUTHORITY = "forward.postern.invalid:1";

/** The tool's result. `to` says whose port it is. */
export const forwardSchema = z.object({ token: z.string().regex(/^[\w-]+$/), to: z.enum(["sandbox", "device"]) });
