// The WHATWG encodings, with their East Asian tables. The main thread and the search worker run one copy of this code.
export { getBOMEncoding, legacyHookDecode, normalizeEncoding, TextDecoder } from "@exodus/bytes/encoding.js";
export { createMultibyteEncoder } from "@exodus/bytes/multi-byte.js";
export { createSinglebyteEncoder } from "@exodus/bytes/single-byte.js";
export { getEncoding } from "encoding-sniffer/sniffer";
