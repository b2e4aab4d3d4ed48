// What the page is about: the device that serves it, a remote one, several, or one of those.

export const scope: {
  /** What --on named. Absent if the device itself serves the page. */
  target?: string;
  isFleet?: boolean;
} = {};

/** In a console for several devices, the one whose own screens this tab shows. */
export const openedDevice = new URLSearchParams(location.search).get("on") ?? undefined;

export const deviceHref = (name: string, screen = "activity"): string =>
  `/?${new URLSearchParams({ on: name })}#/${screen}`;

export const openCommand = (): string => `postern ${scope.target ? `--on ${scope.target} ` : ""}console`;
