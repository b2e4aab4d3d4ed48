// How a device is reached.
import * as z from "zod";

export const MAX_ADDRESSES = 8;
export const MAX_HUBS = 4;

const directSchema = z.object({
  url: z.string().optional(),
  /** Further addresses, tried when `url` is slow to answer. */
  otherUrls: z.array(z.string()).max(MAX_ADDRESSES).optional(),
  /** Only a certificate with the device's own key counts, whatever an authority says. */
  tls: z.literal("pinned").optional(),
});

/** A hub's addresses, with the `x` of its key. */
export const hubRouteSchema = directSchema.extend({ key: z.string().length(43) });

export type HubRoute = z.infer<typeof hubRouteSchema>;

export const routeSchema = directSchema.extend({
  /** The hubs that it dials out to. */
  hubs: z.array(hubRouteSchema).max(MAX_HUBS).optional(),
  /** What the caller shows to those hubs. */
  ticket: z.string().optional(),
});

export type Route = z.infer<typeof routeSchema>;

/** Every member is present, so that spreading the result over an older route replaces all of that one. */
export const routeOf = ({ url, otherUrls, tls, hubs, ticket }: Route): Route => ({ url, otherUrls, tls, hubs, ticket });

export const urlsOf = ({ url, otherUrls = [] }: Route): string[] => (url ? [url, ...otherUrls] : []);

export const hasAddress = (route: Route): boolean => Boolean(route.url || route.hubs?.length);

/** For display. */
export const addressesOf = (route: Route): string[] => [
  ...urlsOf(route),
  ...(route.hubs ?? []).map(({ url }) => `through the hub ${url}`),
];
