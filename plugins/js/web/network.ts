// The globals for HTTP. A script does not get them.

import { fetch, Request, Response } from "./fetch.ts";
import { Headers } from "./headers.ts";
import { installGlobals } from "./install.ts";

installGlobals({ fetch, Headers, Request, Response });
