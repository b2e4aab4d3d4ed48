import * as z from "zod";
import { fullBriefing } from "../gate/briefing.ts";
import type { Gate } from "../gate/gate.ts";
import { defineTool, type Tool, text } from "../gate/tool.ts";

export const whoami = (gate: Gate): Tool =>
  defineTool({
    name: "whoami",
    description: "Show your tools, folders, hosts, mode, posture and limits, and what will wait for approval.",
    input: z.strictObject({}),
    comesWith: "*",
    readOnly: true,
    effects: () => [],
    run: async (_, { caller }) => text((await fullBriefing(gate, caller)).join("\n")),
  });
