// A fleet's devices: those that an operator has confirmed in the log, and those that have enrolled since.
import { type Enrolment, isReserved, isValidEnrolment } from "../protocol/fleet.ts";
import { jwkOf, sha256 } from "./keys.ts";
import type { Membership } from "./membership.ts";

export const MAX_DEVICES = 10_000;
const MAX_ENROLMENT_BYTES = 2048;

export interface FleetDevice {
  key: string;
  name: string;
  tags: string[];
  invitation: string;
}

/** Tells apart two keys that want one name, as devices from one image do. */
export const suffixed = (name: string, key: string): string =>
  `${name.slice(0, 44)}-${jwkOf(key).kid.replace(/[_-]/g, "").slice(0, 8).toLowerCase()}`;

export class FleetDevices {
  /** By key. None of them is removed. */
  readonly all = new Map<string, FleetDevice>();
  readonly #enrolments = new Map<string, Enrolment>();
  readonly #names = new Set<string>();
  /** By invitation. A removed device still counts. */
  readonly #uses = new Map<string, number>();

  /** `trusted` was accepted earlier, and is not verified again. Of two that want one place, the earlier gets it. */
  constructor(
    private readonly state: Membership,
    trusted: Iterable<Enrolment>,
  ) {
    const added = [...state.invitations.values()].filter(({ key }) => !state.removed.has(key));
    for (const { name } of state.hubs) this.#names.add(name);
    for (const one of added) if (one.kind === "add") this.#names.add(one.name);
    for (const device of state.devices.values()) this.#add(device);
    for (const enrolment of trusted) if (this.#hasPlace(enrolment)) this.#take(enrolment);
  }

  /** Those of removed devices too, which may still ask for the news of their removal. */
  get enrolments(): ReadonlyMap<string, Enrolment> {
    return this.#enrolments;
  }

  /** Equal for two who hold the same enrolments. */
  get digest(): string {
    return sha256(String([...this.#enrolments.values()].map(({ key, serial }) => `${key} ${serial}`).sort()));
  }

  usesOf(invitation: string): number {
    return this.#uses.get(invitation) ?? 0;
  }

  hasName(name: string): boolean {
    return this.#names.has(name) || isReserved(name);
  }

  /** Takes the enrolments that are new and valid, and returns them. */
  accept(enrolments: Enrolment[]): Enrolment[] {
    const taken: Enrolment[] = [];
    for (const enrolment of enrolments) {
      const { key, serial } = enrolment;
      if (serial <= (this.#enrolments.get(key)?.serial ?? -1) || this.state.removed.has(key)) continue;
      if (!this.#hasPlace(enrolment) || JSON.stringify(enrolment).length > MAX_ENROLMENT_BYTES) continue;
      // No honest carrier sends a forgery, so one ends the work.
      if (!isValidEnrolment(enrolment)) break;
      this.#take(enrolment);
      taken.push(enrolment);
    }
    return taken;
  }

  #hasPlace({ key, invitation }: Enrolment): boolean {
    const known = this.state.devices.get(key) ?? this.#enrolments.get(key);
    if (known) return known.invitation === invitation;
    const issued = this.state.invitations.get(invitation);
    if (issued?.kind !== "invite" || this.state.removed.has(invitation)) return false;
    const isPerson = this.state.operators.has(key) || this.state.present().some((person) => person.key === key);
    return !isPerson && this.usesOf(invitation) < issued.uses && this.all.size < MAX_DEVICES;
  }

  #take(enrolment: Enrolment): void {
    const { key, invitation } = enrolment;
    const issued = this.state.invitations.get(invitation);
    if (!this.state.devices.has(key) && !this.#enrolments.has(key) && issued?.kind === "invite") {
      // A hub that enrols as a device keeps its own name.
      const hub = this.state.hubs.find((one) => one.key === key);
      const name = hub?.name ?? (this.hasName(enrolment.name) ? suffixed(enrolment.name, key) : enrolment.name);
      this.#add({ key, name, tags: issued.tags, invitation });
    }
    this.#enrolments.set(key, enrolment);
  }

  #add({ key, name, tags, invitation }: FleetDevice): void {
    this.#uses.set(invitation, this.usesOf(invitation) + 1);
    if (this.state.removed.has(key)) return;
    this.#names.add(name);
    this.all.set(key, { key, name, tags, invitation });
  }
}
