// The tools that a bridge offers for one device: the device's, and the bridge's own.
import type { CallToolResult, Tool } from "@modelcontextprotocol/server";
import type { Remote } from "../../peers/remote.ts";
import type { RequestOptions } from "../mcp-client.ts";
import { Upstream } from "./upstream.ts";

/** A tool that the bridge serves itself. */
export interface OwnTool {
  definition: Tool;
  /** A call may not go to several devices. */
  oneDevice?: boolean;
  run(args: unknown, options: RequestOptions): Promise<CallToolResult>;
}

/** A device, and the bridge's own tools for it. */
export interface Reach {
  remote: Remote;
  own: OwnTool[];
}

export interface ToolCall {
  name: string;
  arguments?: Record<string, unknown>;
  options: RequestOptions;
  /** The editor's capabilities and replies. Without them, a connector cannot ask it for input. */
  exchange?: object;
}

/** What a bridge serves. */
export interface Tools {
  name: string;
  instructions: string | undefined;
  /** Where resources and prompts come from. Those of several devices are not offered. */
  upstream?: Upstream;
  onChange: Upstream["onChange"];
  /** Brings `instructions` and `list` up to date, unless a device is too slow. */
  refresh(): Promise<void>;
  list(): Tool[];
  call(call: ToolCall): Promise<CallToolResult>;
}

export class DeviceTools implements Tools {
  readonly name: string;
  readonly upstream: Upstream;
  readonly own: OwnTool[];
  onChange: Tools["onChange"] = () => {};

  constructor({ remote, own }: Reach, watch: boolean) {
    [this.name, this.own, this.upstream] = [remote.name, own, new Upstream(remote, watch)];
    this.upstream.onChange = (what) => this.onChange(what);
  }

  get instructions(): string | undefined {
    return this.upstream.instructions;
  }

  /** Undefined while the device is not known to offer anything. */
  get tools(): Tool[] | undefined {
    return this.upstream.tools?.concat(this.own.map(({ definition }) => definition));
  }

  refresh(): Promise<void> {
    return this.upstream.refresh();
  }

  /** A device that cannot be used gets one tool, so that the model can find out why. */
  list(): Tool[] {
    const description = `The device ${this.name} cannot be used now, so its tools are missing. Call this to try again and learn why.`;
    const inputSchema = { type: "object", properties: {} } as const;
    return this.tools ?? [{ name: "whoami", description, inputSchema, annotations: { readOnlyHint: true } }];
  }

  call({ options, exchange, ...call }: ToolCall): Promise<CallToolResult> {
    const tool = this.own.find(({ definition }) => definition.name === call.name);
    if (tool) return tool.run(call.arguments, options);
    return this.upstream.send(
      "tools/call",
      { ...call, ...exchange },
      { ...options, allowInputRequired: exchange !== undefined },
    );
  }
}
