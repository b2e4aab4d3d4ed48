// This postern's version, and which others it can work with.
import manifest from "../../package.json" with { type: "json" };

export const VERSION: string = manifest.version;

/** Rises when one postern comes to rely on something that earlier ones lack. 2 lets a taint cross devices. */
export const PROTOCOL = 2;
/** The oldest protocol that this version still works with. */
export const MIN_PROTOCOL = 1;
