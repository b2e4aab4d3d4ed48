// The bash parser. The main thread and the worker that scores long lines run one copy of this code.
export { forEachChild, parse } from "unbash";
