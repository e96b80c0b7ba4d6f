// Runs the checks with @modelcontextprotocol/client 2.x, in the era that ERA names.
import assert from "node:assert/strict";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { capabilities, check, elicited, identity, sampled, target, targetArgs } from "./checks.ts";

const modern = process.env.ERA === "modern";
const client = new Client(identity, { capabilities, versionNegotiation: { mode: modern ? "auto" : "legacy" } });
client.setRequestHandler("elicitation/create", () => elicited);
client.setRequestHandler("sampling/createMessage", () => sampled);
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args: targetArgs }),
);
assert.equal(client.getProtocolEra(), process.env.ERA);
await check({
  client,
  call: (name, args, onprogress) => client.callTool({ name, arguments: args }, { onprogress }),
  async subscribe(uri, updated) {
    client.setNotificationHandler("notifications/resources/updated", ({ params }) => updated(params.uri));
    await (modern ? client.listen({ resourceSubscriptions: [uri] }) : client.subscribeResource({ uri }));
  },
});
