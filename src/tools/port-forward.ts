import * as z from "zod";
import type { Connect } from "../egress/connection.ts";
import type { Egress } from "../egress/egress.ts";
import type { Forwards } from "../egress/forwards.ts";
import { defineTool, type Tool, text } from "../gate/tool.ts";
import { FORWARD_TOOL } from "../protocol/forward.ts";
import { grantsByName } from "../trust/hosts.ts";

/** The call behind `postern forward`. As for a command, a port is the device's if it is granted, and else the sandbox's. */
export const portForward = (egress: Egress, forwards: Forwards): Tool =>
  defineTool({
    name: FORWARD_TOOL,
    description: "Bring a port of your sandbox, or a granted port of the device, to your machine: postern forward.",
    input: z.strictObject({ port: z.int().min(1).max(65535) }),
    unlisted: true,
    comesWith: "shell_exec",
    effects({ port }, { scope }) {
      const target = { host: "localhost", port };
      const inSandbox = !grantsByName(scope.hosts, target) || undefined;
      return [{ kind: "connect", via: "forward", ...target, inSandbox, risk: "R1" }];
    },
    async run({ port }, call) {
      const effect = call.facts[0] as Connect;
      const to = effect.inSandbox ? "sandbox" : "device";
      if (!effect.inSandbox || !(await egress.sandboxServing(call.caller, port)))
        egress.refuseBlockedPort(effect, ["127.0.0.1"]);
      const token = forwards.offer(call, effect);
      return { ...text(`Port ${port} of the ${to} is ready for postern forward.`), structuredContent: { token, to } };
    },
  });
