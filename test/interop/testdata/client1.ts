// Runs the checks with @modelcontextprotocol/sdk 1.x, which speaks the legacy era.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema, ResourceUpdatedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";
import { capabilities, check, elicited, identity, sampled, target, targetArgs } from "./checks.ts";

const client = new Client(identity, { capabilities });
client.setRequestHandler(ElicitRequestSchema, () => elicited);
client.setRequestHandler(CreateMessageRequestSchema, () => sampled);
await client.connect(
  target.startsWith("http")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args: targetArgs }),
);
await check({
  client,
  call: (name, args, onprogress) => client.callTool({ name, arguments: args }, undefined, { onprogress }),
  async subscribe(uri, updated) {
    client.setNotificationHandler(ResourceUpdatedNotificationSchema, ({ params }) => updated(params.uri));
    await client.subscribeResource({ uri });
  },
});
