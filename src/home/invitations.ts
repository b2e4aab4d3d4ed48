import * as z from "zod";
import type { Clock } from "../lib/clock.ts";
import { messageOf, usage } from "../lib/errors.ts";
import { log } from "../lib/log.ts";
import { permissionsSchema } from "../trust/grant.ts";
import type { Home } from "./home.ts";
import { readStored, writeStored } from "./stored.ts";

const MAX_INVITATIONS = 64;
/** How long after its expiry an invitation is remembered, to tell its holder what became of it. */
const REMEMBERED_MS = 7 * 86_400_000;

const issuedSchema = z.object({
  /** The public key of the pair that is derived from the invitation's secret. */
  key: z.object({ kty: z.literal("OKP"), crv: z.literal("Ed25519"), x: z.string(), kid: z.string() }),
  /** The hash of its ticket. */
  ticket: z.string(),
  /** The name and the permissions that the joiner gets, and how long those last from joining. */
  name: z.string(),
  powers: permissionsSchema.optional(),
  lastsMs: z.number().optional(),
  /** The joiner also enrols an approver key. */
  approver: z.literal(true).optional(),
  /** That key becomes an operator. */
  operator: z.literal(true).optional(),
  /** The root of the remote operator who made it. It works only while that key is an operator. */
  madeBy: z.string().optional(),
  /** Device time. */
  expires: z.number(),
  /** The id of the key that joined. */
  usedBy: z.string().optional(),
  withdrawn: z.literal(true).optional(),
});

/** What the device keeps of an invitation. None of it lets anyone join. */
export type Issued = z.infer<typeof issuedSchema>;

export class Invitations {
  readonly #file: string;
  #all: Issued[] = [];

  constructor(
    home: Home,
    private readonly clock: Clock,
  ) {
    this.#file = home.state("invitations.json");
    try {
      this.#all = readStored(this.#file, z.object({ invitations: z.array(issuedSchema) }))?.invitations ?? [];
    } catch (error) {
      log("warn", `Earlier invitations no longer work. ${messageOf(error)}`);
    }
  }

  all(): Issued[] {
    return this.#all.filter(({ expires }) => expires + REMEMBERED_MS > this.clock.now());
  }

  find(kid: string): Issued | undefined {
    return this.all().find(({ key }) => key.kid === kid);
  }

  isOpen({ usedBy, withdrawn, expires }: Issued): boolean {
    return !usedBy && !withdrawn && expires > this.clock.now();
  }

  openFor(name: string): Issued | undefined {
    return this.all().find((issued) => issued.name === name && this.isOpen(issued));
  }

  /** Adds or updates an invitation. At the limit, the oldest one that is no longer open is dropped. */
  save(issued: Issued): void {
    const others = this.all().filter(({ key }) => key.kid !== issued.key.kid);
    if (others.length >= MAX_INVITATIONS) {
      const closed = others.findIndex((other) => !this.isOpen(other));
      if (closed < 0) throw usage(`${MAX_INVITATIONS} invitations are open. Wait until one is used or has expired.`);
      others.splice(closed, 1);
    }
    writeStored(this.#file, { invitations: [...others, issued] });
    this.#all = [...others, issued];
  }

  /** Ends the open invitation for a name. Returns whether there was one. */
  withdraw(name: string): boolean {
    const open = this.openFor(name);
    if (open) this.save({ ...open, withdrawn: true });
    return open !== undefined;
  }
}
