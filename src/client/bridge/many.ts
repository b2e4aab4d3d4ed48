// A bridge's tools when it leads to several devices: each tool once, with an argument that says where it runs.
import { setTimeout as delay } from "node:timers/promises";
import type { CallToolResult, Tool } from "@modelcontextprotocol/server";
import { messageOf, usage } from "../../lib/errors.ts";
import { clip, didYouMean } from "../../lib/text.ts";
import { fanOut } from "../../peers/fan-out.ts";
import { type Devices, namesMany, partsOf, tagged } from "../../peers/targets.ts";
import { combined, statusOf } from "../answers.ts";
import { DeviceTools, type Reach, type ToolCall, type Tools } from "./device-tools.ts";
import { LIST_TIMEOUT_MS } from "./upstream.ts";

/** This many devices keep a stream open to tell of changes. The others are asked when the editor lists or calls. */
const MAX_WATCHED = 16;
const MAX_NAMES_LENGTH = 600;

const isReadOnly = (tool: Tool): boolean => tool.annotations?.readOnlyHint === true;

/** A tool's own argument `device`, and any that is named like it, is offered with one more underscore. */
const offeredName = (argument: string): string => argument.replace(/^device_*$/, "$&_");
const ownName = (argument: string): string => argument.replace(/^(device_*)_$/, "$1");

const renamed = <T>(values: Record<string, T>, rename: (name: string) => string): Record<string, T> =>
  Object.fromEntries(Object.entries(values).map(([name, value]) => [rename(name), value]));

/**
 * It names no device, so it does not grow with the fleet. Only whoami explains the argument, since every tool's schema
 * is sent to the model in each turn. The answers of several devices do not fit an `outputSchema`.
 */
function withDevice({ outputSchema: _, inputSchema, ...tool }: Tool, readOnlyHint: boolean): Tool {
  const explained = tool.name === "whoami" && { description: "In all tools: names or @tags. Reads default to @all" };
  const properties = {
    device: { type: "string", ...explained },
    ...renamed(inputSchema.properties ?? {}, offeredName),
  };
  const required = [...(readOnlyHint ? [] : ["device"]), ...(inputSchema.required ?? []).map(offeredName)];
  return {
    ...tool,
    inputSchema: { ...inputSchema, properties, ...(required.length > 0 && { required }) },
    annotations: { ...tool.annotations, readOnlyHint },
  };
}

const WHOAMI: Tool = {
  name: "whoami",
  description: "No device can be used now, so their tools are missing. Call this to try again and learn why.",
  inputSchema: { type: "object", properties: {} },
  annotations: { readOnlyHint: true },
};

export class ManyDevices implements Tools {
  readonly name = "devices";
  onChange: Tools["onChange"] = () => {};
  #devices: Devices;
  readonly #open = new Map<string, DeviceTools>();
  readonly #watched = new Set<string>();
  #listing: Promise<unknown> | undefined;
  /** The list that the editor was last given or told of, as JSON. */
  #announced: string | undefined;
  #checking = false;

  constructor(
    /** Called again and again, so that a device which joins or leaves the fleet does so here too. */
    private readonly resolve: () => Devices,
    private readonly reach: (name: string) => Reach,
  ) {
    this.#devices = resolve();
  }

  get instructions(): string {
    return (
      `This server leads to several devices. ${this.#known()}\n` +
      "Each tool's `device` is a name, @TAG, @all, or several with commas. A tool that only reads goes to all by " +
      "default. Equal answers are grouped. A job or an approval belongs to the device that gave its id.\n" +
      "Confidential data that you read on one closes your network on all. Call whoami for your grant on each."
    );
  }

  async refresh(): Promise<void> {
    this.#follow();
    this.#listing ??= fanOut([...this.#devices.keys()], async (name) => this.#device(name).upstream.list()).finally(
      () => (this.#listing = undefined),
    );
    await Promise.race([this.#listing, delay(LIST_TIMEOUT_MS)]);
  }

  list(): Tool[] {
    const tools = this.#merged();
    this.#announced = JSON.stringify(tools);
    return tools;
  }

  async call({ name, arguments: given, options, exchange }: ToolCall): Promise<CallToolResult> {
    const fault = this.#follow();
    if (fault) throw usage(fault);
    const { device: target, ...rest } = given ?? {};
    const call = { name, arguments: renamed(rest, ownName), options };
    const unnamed = target === undefined || target === null || target === "";
    const names = unnamed ? await this.#readers(name) : this.#named(target);
    const [first = ""] = names;
    if (!unnamed && !namesMany(String(target))) return this.#device(first).call({ ...call, exchange });
    if (names.length > 1 && this.#device(first).own.some((tool) => tool.definition.name === name && tool.oneDevice))
      throw usage(`${name} takes one device at a time, since each would write the same file. Nothing was run.`);

    const { signal, onprogress } = options;
    let progress = 0;
    const callOn = async (one: string): Promise<CallToolResult> => {
      const device = this.#device(one);
      // A device that was not up until now may mean something else by this name.
      if (unnamed && !device.tools) await device.upstream.connected();
      if (unnamed && device.tools?.some((tool) => tool.name === name && !isReadOnly(tool))) throw this.#mustName(name);
      return device.call({ ...call, options: { signal } });
    };
    const onOutcome = (): void => onprogress?.({ progress: ++progress, total: names.length });
    return combined(await fanOut(names, callOn, { statusOf, signal, onOutcome }));
  }

  /** Each name once. A tool only reads if every device that has it says so. */
  #merged(): Tool[] {
    const byName = new Map<string, { tool: Tool; readOnly: boolean }>();
    for (const name of this.#devices.keys()) {
      for (const tool of this.#open.get(name)?.tools ?? []) {
        const known = byName.get(tool.name) ?? { tool, readOnly: true };
        byName.set(tool.name, { tool: known.tool, readOnly: known.readOnly && isReadOnly(tool) });
      }
    }
    if (byName.size === 0) return [withDevice(WHOAMI, true)];
    return [...byName.values()].map(({ tool, readOnly }) => withDevice(tool, readOnly));
  }

  /** Where a call that names no device goes: to those that have the tool, or have not said, if it only reads. */
  async #readers(name: string): Promise<string[]> {
    const find = (): Tool | undefined => this.#merged().find((tool) => tool.name === name);
    if (!find()) await this.refresh();
    const tool = find();
    if (!tool) throw usage(`No device offers the tool ${clip(name, 64)} now. whoami shows what each one has.`);
    if (!isReadOnly(tool)) throw this.#mustName(name);
    return [...this.#devices.keys()].filter(
      (one) => this.#open.get(one)?.tools?.some((offered) => offered.name === name) ?? true,
    );
  }

  #mustName(tool: string): Error {
    return usage(
      `${tool} can change things, so say where to run it with \`device\`. Nothing was run. ${this.#known()}`,
    );
  }

  /** A target here never reaches beyond the devices that the bridge was started for. */
  #named(target: unknown): string[] {
    if (typeof target !== "string") throw usage("`device` is a string: a name, @TAG, @all, or several with commas.");
    const names = partsOf(clip(target, 100_000)).flatMap((part) => {
      if (part.startsWith("@")) return tagged(this.#devices, clip(part, 65));
      if (this.#devices.has(part)) return part;
      const advice = didYouMean(part, [...this.#devices.keys()]);
      throw usage(`"${clip(part, 64)}" is not one of this server's devices. Nothing was run. ${advice}`);
    });
    return [...new Set(names)];
  }

  #known(): string {
    const tags = [...new Set([...this.#devices.values()].flat())].map((tag) => `@${tag}`);
    const [names, tagList] = [[...this.#devices.keys()], tags].map((list) => clip(list.join(", "), MAX_NAMES_LENGTH));
    return `Devices (${this.#devices.size}): ${names}.${tagList ? ` Tags: ${tagList}.` : ""}`;
  }

  /** Brings the set of devices up to date. Returns why there is none, if so. */
  #follow(): string | undefined {
    let fault: string | undefined;
    try {
      this.#devices = this.resolve();
    } catch (error) {
      [this.#devices, fault] = [new Map(), messageOf(error)];
    }
    for (const [name, device] of this.#open) {
      if (this.#devices.has(name)) continue;
      device.upstream.close();
      this.#open.delete(name);
      this.#watched.delete(name);
      this.#check();
    }
    return fault;
  }

  #device(name: string): DeviceTools {
    const open = this.#open.get(name);
    if (open) return open;
    const watch = this.#watched.size < MAX_WATCHED;
    const device = new DeviceTools(this.reach(name), watch);
    if (watch) this.#watched.add(name);
    device.onChange = () => this.#check();
    this.#open.set(name, device);
    return device;
  }

  /** Tells the editor if its list has changed. The news of many devices is taken together. */
  #check(): void {
    if (this.#checking || this.#announced === undefined) return;
    this.#checking = true;
    setTimeout(() => {
      this.#checking = false;
      const before = this.#announced;
      if (JSON.stringify(this.list()) !== before) this.onChange("tools");
    }, 100);
  }
}
