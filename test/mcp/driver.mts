// Plays a model that does a whole task through `submit mcp`, whose path is the one argument.
import assert from "node:assert/strict";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import type { RequestOptions } from "@modelcontextprotocol/sdk/shared/protocol.js";
import { CallToolResultSchema, type ImageContent } from "@modelcontextprotocol/sdk/types.js";

interface Structured {
  status?: string;
  exit_code?: number;
  stdout?: string;
  stderr?: string;
  value?: string;
  content?: string;
  task_id?: string;
  outputs?: { mime: string; text?: string }[];
  error?: { code: string };
}

interface Reply extends Structured {
  isError: boolean;
  text: string;
  images: ImageContent[];
}

type Args = Record<string, unknown>;

const submit: string = process.argv[2] ?? assert.fail("usage: driver.mjs SUBMIT");
const protocolErrors: Error[] = [];

async function connect(...flags: string[]): Promise<Client> {
  const client = new Client({ name: "driver", version: "1" });
  client.onerror = (error: Error): void => void protocolErrors.push(error);
  await client.connect(new StdioClientTransport({ command: submit, args: ["mcp", ...flags], env: process.env as Record<string, string> }));
  await client.listTools(); // from here on, the client checks each result against its tool's schema
  return client;
}

async function call(client: Client, name: string, args: Args, options?: RequestOptions): Promise<Reply> {
  const result = CallToolResultSchema.parse(await client.callTool({ name, arguments: args }, undefined, options));
  return {
    ...(result.structuredContent as Structured | undefined),
    isError: result.isError ?? false,
    text: result.content.flatMap((c) => (c.type === "text" ? [c.text] : [])).join("\n"),
    images: result.content.filter((c): c is ImageContent => c.type === "image"),
  };
}

async function ok(client: Client, name: string, args: Args, options?: RequestOptions): Promise<Reply> {
  const reply = await call(client, name, args, options);
  assert.ok(!reply.isError && !reply.exit_code, `${name}: ${reply.text}`);
  return reply;
}

async function cell(client: Client, code: string): Promise<Reply> {
  return ok(client, "run_code", { code });
}

async function analyse(client: Client): Promise<void> {
  await ok(client, "write_sandbox_file", { path: "sales.csv", content: "region,units\nnorth,3\nsouth,5\nnorth,4\n" });
  await cell(client, "import pandas as pd\nsales = pd.read_csv('sales.csv')");
  assert.equal((await cell(client, "int(sales.units.sum())")).value, "12");

  const table = await cell(client, "totals = sales.groupby('region').sum()\ntotals");
  assert.match(table.value ?? "", /north +7/);
  assert.match(table.outputs?.find((o) => o.mime === "text/html")?.text ?? "", /<table[^]*<td>7<\/td>/);

  const mistake = await call(client, "run_code", { code: "x = 1\ntotals['price']" });
  assert.deepEqual([mistake.isError, mistake.exit_code], [false, 1]);
  assert.match(mistake.stderr ?? "", /<cell \d+>", line 2[^]*KeyError/);
}

async function plot(client: Client): Promise<void> {
  const drawn = await cell(client, "import matplotlib.pyplot as plt\ntotals.plot.bar()\nplt.savefig('bars.png')\nplt.figure()\nplt.plot(sales.units)\nplt.show()");
  assert.equal(drawn.images.length, 2, drawn.text);
  for (const image of drawn.images) {
    const png: Buffer = Buffer.from(image.data, "base64");
    assert.deepEqual([image.mimeType, png.toString("latin1", 1, 4)], ["image/png", "PNG"]);
    assert.ok(png.readUInt32BE(16) > 300, "the image is as wide as a real figure");
  }
  assert.equal((await cell(client, "print(1)")).images.length, 0);
  assert.equal((await ok(client, "read_sandbox_file", { path: "bars.png" })).images.length, 1);
}

async function beDenied(client: Client): Promise<void> {
  assert.match(client.getInstructions() ?? "", /Do not work around it[^]*installs: python/);
  const denial = await call(client, "install_packages", { packages: ["seaborn"], ecosystem: "python" });
  assert.deepEqual([denial.isError, denial.error?.code], [true, "permission_denied"]);
  assert.match(denial.text, /Do not work around it/);
}

// The job ends only when the gate, a background job, is written to. So it outlasts any wait.
async function collectAcrossRestart(): Promise<void> {
  let client = await connect("--wait", "1500ms");
  const gate = await ok(client, "start_background_job", { command: "read -r word; echo $word > word; mv word gate" });
  let beats = 0;
  const code = "import os, time\nwhile not os.path.exists('gate'): time.sleep(0.02)\nprint(open('gate').read(), end='')\nint(totals.units.max())";
  const long = await ok(client, "run_code", { code }, { onprogress: (): void => void beats++ });
  assert.equal(long.status, "pending");
  assert.ok(beats > 0, "progress came during the wait");
  assert.equal((await ok(client, "check_sandbox_task", { task_id: long.task_id, wait_seconds: 0 })).status, "pending");
  await client.close();

  client = await connect();
  await ok(client, "write_background_input", { task_id: gate.task_id, input: "open\n" });
  const collected = await ok(client, "check_sandbox_task", { task_id: long.task_id });
  assert.deepEqual([collected.status, collected.stdout, collected.value], ["completed", "open\n", "7"]);
  await client.close();
}

const first: Client = await connect();
for (const step of [analyse, plot, beDenied]) {
  await step(first);
  console.log("ok", step.name);
}
await first.close();
await collectAcrossRestart();
console.log("ok", collectAcrossRestart.name);
assert.deepEqual(protocolErrors, []);
