// Node's `fs`: its promises and their synchronous forms, but no callbacks or streams.

import { Dirent, Stats } from "./files.ts";
import promises from "./fspromises.ts";
import * as sync from "./fssync.ts";

export * from "./fssync.ts";
export { Dirent, promises, Stats };

export default { ...sync, Dirent, promises, Stats };
