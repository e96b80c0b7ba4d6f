// Every bundle begins with this.

import "./loop.ts";
import "../web/globals.ts";
import { followPromises } from "./promises.ts";

followPromises();
