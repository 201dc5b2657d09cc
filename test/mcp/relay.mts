// Passes tool calls to the official TypeScript client. The one argument is a server's entry, as in a host's settings.
// Each line of stdin is a call, and each line of stdout its result.
import { createInterface } from "node:readline";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

type Server = { command: string; args: string[] } | { url: string; headers: Record<string, string> };

const server: Server = JSON.parse(process.argv[2] ?? "");
const client = new Client({ name: "relay", version: "1" });
client.onerror = (error: Error): void => {
  console.error(error);
  process.exitCode = 1;
};
await client.connect(
  "url" in server
    ? new StreamableHTTPClientTransport(new URL(server.url), { requestInit: { headers: server.headers } })
    : new StdioClientTransport({ ...server, env: process.env as Record<string, string> }),
);
await client.listTools(); // from here on, the client checks each result against its tool's schema

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await client.callTool(JSON.parse(line))));
}
client.onerror = undefined; // closing aborts the requests that are open
await client.close();
