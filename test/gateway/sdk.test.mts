// E2B's own SDKs, unmodified. The Go test sets E2B_API_URL, E2B_SANDBOX_URL and E2B_API_KEY, and the variables below.
import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { test, type TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox as Interpreter } from "@e2b/code-interpreter";
import * as e2b from "e2b";
import { Sandbox } from "e2b";

function setting(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set`);
}
const second = { apiUrl: setting("SECOND_GATEWAY"), sandboxUrl: setting("SECOND_GATEWAY") };

async function made(t: TestContext, options: e2b.SandboxOpts = {}, template = "base"): Promise<Sandbox> {
  const sandbox = await Sandbox.create(template, options);
  t.after(() => sandbox.kill());
  return sandbox;
}

async function until(what: string, done: () => boolean | Promise<boolean>): Promise<void> {
  for (const deadline = Date.now() + 90_000; !(await done()); await sleep(25)) {
    assert.ok(Date.now() < deadline, `waited for ${what}`);
  }
}

async function listed(options: e2b.SandboxListOpts): Promise<string[]> {
  const ids: string[] = [];
  for (const pages = Sandbox.list(options); pages.hasNext; ) {
    ids.push(...(await pages.nextItems()).map((info) => info.sandboxId));
  }
  return ids;
}

const output = async (sandbox: Sandbox, command: string): Promise<string> => (await sandbox.commands.run(command)).stdout;

test("a sandbox is described, listed, reached through another gateway, and killed", async (t) => {
  const metadata = { "a b&c": `é=%20+${randomUUID()}` };
  const sandbox = await made(t, { metadata, envs: { GREETING: "hi" }, timeoutMs: 600_000 });
  const other = await made(t, { metadata }, "online");
  const info = await sandbox.getInfo();
  assert.deepEqual([info.metadata, info.state, info.templateId], [metadata, "running", "default"]);
  assert.ok(Math.abs(info.endAt.getTime() - info.startedAt.getTime() - 600_000) < 60_000);
  assert.deepEqual(await listed({ query: { metadata }, limit: 1 }), [other.sandboxId, sandbox.sandboxId]);

  const again = await Sandbox.connect(sandbox.sandboxId, { ...second, timeoutMs: 1000 });
  assert.deepEqual((await again.getInfo()).endAt, info.endAt, "connecting never shortens the lifetime");
  assert.equal(await output(again, "echo $GREETING"), "hi\n");

  const running = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  const ended = assert.rejects(running.wait());
  assert.deepEqual([await again.isRunning(), await again.kill(), await sandbox.kill(), await sandbox.isRunning()], [true, true, false, false]);
  await ended;
  await assert.rejects(sandbox.commands.run("true"), e2b.SandboxNotFoundError);
  await assert.rejects(Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
});

test("a pause keeps files, and a timeout ends a busy sandbox", async (t) => {
  const metadata = { run: randomUUID() };
  const sandbox = await made(t, { metadata });
  await sandbox.files.write("kept", "still here");
  await (await sandbox.commands.run("sleep 600", { background: true })).disconnect();
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false]);
  assert.deepEqual(await listed({ query: { metadata, state: ["paused"] } }), [sandbox.sandboxId]);
  assert.deepEqual(await listed({ query: { metadata, state: ["running"] } }), []);
  await assert.rejects(sandbox.commands.run("true"));

  await sandbox.connect();
  assert.deepEqual([await output(sandbox, "cat kept"), await sandbox.commands.list()], ["still here", []]);
  const busy = await sandbox.commands.run("sleep 600", { background: true, timeoutMs: 0 });
  const ended = assert.rejects(busy.wait(), /timeout/);
  await sandbox.setTimeout(1000);
  await ended;
  await assert.rejects(sandbox.getInfo(), e2b.SandboxNotFoundError);

  const drowsy = await made(t, { lifecycle: { onTimeout: "pause" } });
  assert.equal((await drowsy.getInfo()).lifecycle?.onTimeout, "pause");
  await drowsy.files.write("kept", "asleep");
  await drowsy.setTimeout(1000);
  await until("the pause", async () => (await drowsy.getInfo()).state === "paused");
  assert.equal(await (await drowsy.connect()).files.read("kept"), "asleep");
});

test("a key and a user see only their own", async (t) => {
  const as = (user: string): { headers: Record<string, string> } => ({ headers: { "Sandyard-User": user } });
  const metadata = { run: randomUUID() };
  const anns = await made(t, { metadata, ...as("ann") });
  assert.equal(await output(anns, "echo mine"), "mine\n");
  assert.deepEqual(await listed({ query: { metadata }, ...as("ann") }), [anns.sandboxId]);
  for (const stranger of [as("bob"), {}, { apiKey: setting("OTHER_AGENTS_KEY"), ...as("ann") }]) {
    assert.deepEqual(await listed({ query: { metadata }, ...stranger }), []);
    await assert.rejects(Sandbox.connect(anns.sandboxId, stranger), e2b.SandboxNotFoundError);
  }
  await assert.rejects(Sandbox.create({ apiKey: "e2b_0000" }), e2b.AuthenticationError);
});

test("what is not supported is refused by name", async (t) => {
  await assert.rejects(Sandbox.create("no-such"), /no-such/);
  await assert.rejects(Sandbox.create({ network: { allowPublicTraffic: false } }), /allowPublicTraffic/);
  await assert.rejects(Sandbox.create({ network: { denyOut: ["10.0.0.0/8"] } }), /denyOut/);
  await assert.rejects(Sandbox.create({ lifecycle: { onTimeout: "pause", autoResume: true } }), /autoResume/);
  await assert.rejects(Sandbox.create({ envs: { HTTPS_PROXY: "elsewhere" } }), /HTTPS_PROXY/);
  const sandbox = await made(t);
  await assert.rejects(sandbox.commands.run("id", { user: "root" }), /option user/);
  await assert.rejects(sandbox.getMetrics(), /metrics/);
  assert.match(await (await fetch(await sandbox.downloadUrl("x"))).text(), /signed URLs/);
});

test("a network setting only narrows the profile", async (t) => {
  const [one, two] = [setting("ORIGIN_ONE"), setting("ORIGIN_TWO")];
  const reach = async (template: string, options: e2b.SandboxOpts): Promise<string> => {
    const sandbox = await made(t, options, template);
    await sandbox.pause();
    await sandbox.connect();
    return output(sandbox, `for host in ${one} ${two}; do curl -fsS https://$host/ 2>/dev/null || echo denied; done`);
  };
  const onlyOne = { network: { allowOut: [one], denyOut: [e2b.ALL_TRAFFIC] } };
  assert.deepEqual((await (await made(t, onlyOne)).getInfo()).network?.allowOut, [one]);
  assert.equal(await reach("online", {}), "reached\nreached\n");
  assert.equal(await reach("online", onlyOne), "reached\ndenied\n");
  assert.equal(await reach("online", { allowInternetAccess: false }), "denied\ndenied\n");
  assert.equal(await reach("base", { ...onlyOne, allowInternetAccess: true }), "denied\ndenied\n");
});

test("commands", async (t) => {
  const { commands } = await made(t, { envs: { A: "1", B: "1" } });
  const result = await commands.run("echo $A$B $PWD; echo oops >&2; cat", { envs: { B: "2" }, cwd: "/tmp" });
  assert.deepEqual([result.stdout, result.stderr, result.exitCode], ["12 /tmp\n", "oops\n", 0]);
  assert.equal((await commands.run("seq 500000")).stdout.length, 3388895);
  await assert.rejects(commands.run("echo no >&2; exit 3"), { name: "CommandExitError", exitCode: 3, stderr: "no\n" });
  await assert.rejects(commands.run("true", { cwd: "/missing" }), e2b.InvalidArgumentError);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 1000 }), e2b.TimeoutError);
  await until("the timeout's kill", async () => (await commands.list()).length === 0);

  const script = `echo $$; while read line; do echo "it's $line"; done`;
  const job = await commands.run(script, { background: true, stdin: true });
  await until("live output", () => job.stdout === `${job.pid}\n`);
  assert.deepEqual((await commands.list()).map((p) => [p.pid, p.cmd, p.args]), [[job.pid, "/bin/bash", ["-c", script]]]);
  await job.disconnect();
  const again = await commands.connect(job.pid);
  await commands.sendStdin(job.pid, "back\n");
  await commands.closeStdin(job.pid);
  assert.equal((await again.wait()).stdout, "it's back\n");

  const doomed = await commands.run("sleep 600", { background: true });
  const killed = assert.rejects(doomed.wait(), { exitCode: 137 });
  assert.equal(await doomed.kill(), true);
  await killed;
  assert.equal(await doomed.kill(), false);
  await assert.rejects(commands.connect(doomed.pid), e2b.NotFoundError);
});

test("a sandbox that is over its disk limit can be cleared", async (t) => {
  const sandbox = await made(t, {}, "small");
  await sandbox.commands.run("head -c 8M /dev/urandom > big").catch(() => {});
  await until("the refusal", () => sandbox.commands.run("true").then(() => false, (error: Error) => /quota_exceeded/.test(error.message)));
  await sandbox.files.remove("big");
  await until("a command to run", () => sandbox.commands.run("true").then(() => true, () => false));
});

test("a terminal", async (t) => {
  const { pty } = await made(t);
  let screen = "";
  const shell = await pty.create({ cols: 91, rows: 17, onData: (data) => void (screen += Buffer.from(data).toString()) });
  await pty.sendInput(shell.pid, Buffer.from("stty size\n"));
  await until("the size", () => screen.includes("17 91"));
  await pty.resize(shell.pid, { cols: 50, rows: 9 });
  await pty.sendInput(shell.pid, Buffer.from("stty size; exit 4\n"));
  await assert.rejects(shell.wait(), { exitCode: 4 });
  assert.match(screen, /9 50/);
});

test("files", async (t) => {
  const sandbox = await made(t);
  const { files } = sandbox;
  assert.deepEqual(await files.write("a/b/é.txt", "text"), { name: "é.txt", path: "/workspace/a/b/é.txt", type: "file", metadata: undefined });
  await files.write([{ path: "/tmp/x/one", data: "1" }, { path: "~/empty", data: "" }]);
  assert.deepEqual([await output(sandbox, "cat a/b/é.txt /tmp/x/one ~/empty"), await files.read("~/empty")], ["text1", ""]);
  const large = new Uint8Array(randomBytes(5 << 20));
  for (const options of [{}, { gzip: true }]) {
    await files.write("large", large.buffer, options);
    assert.ok(Buffer.from(await files.read("large", { format: "bytes" })).equals(large));
    await files.remove("large");
  }

  assert.deepEqual([await files.makeDir("a/c"), await files.makeDir("a/c")], [true, false]);
  assert.deepEqual((await files.list("a", { depth: 2 })).map((entry) => `${entry.type} ${entry.name}`), ["dir b", "file é.txt", "dir c"]);
  assert.equal((await files.rename("a/b/é.txt", "/tmp/new/name")).path, "/tmp/new/name");
  const info = await files.getInfo("/tmp/new/name");
  assert.deepEqual([info.size, info.permissions, info.modifiedTime instanceof Date], [4, "-rw-r--r--", true]);
  await files.remove("a");
  assert.equal(await files.exists("a"), false);
  for (const call of [() => files.read("a"), () => files.list("a"), () => files.rename("a", "b"), () => files.watchDir("a", () => {})]) {
    await assert.rejects(call, e2b.FileNotFoundError);
  }
  await assert.rejects(files.read("/tmp"), e2b.InvalidArgumentError);
  await assert.rejects(files.write("/usr/x", "no"), /read-only|permission/);

  const events: string[] = [];
  await files.makeDir("w/deep");
  const watch = await files.watchDir("w", (event) => void events.push(`${event.type} ${event.name}`), { recursive: true });
  await files.write("w/deep/new", "x");
  await sandbox.commands.run("chmod 600 w/deep/new; rm w/deep/new");
  await until("the removal", () => events.includes("remove deep/new"));
  assert.deepEqual(events, ["create deep/new", "write deep/new", "chmod deep/new", "remove deep/new"]);
  await watch.stop();
  await until("the watcher's end", async () => (await output(sandbox, "grep -la 'exec(sys[.]argv' /proc/[0-9]*/cmdline || true")) === "");
});

test("code, contexts and rich results", async (t) => {
  const sandbox = await Interpreter.create({ envs: { WHO: "you" } });
  t.after(() => sandbox.kill());
  const first = await sandbox.runCode("import os, sys; x = 6; print('é😀', os.environ['WHO']); print('note', file=sys.stderr)");
  assert.deepEqual([first.logs.stdout.join(""), first.logs.stderr.join(""), first.error], ["é😀 you\n", "note\n", undefined]);
  assert.equal((await sandbox.runCode("x * 7")).text, "42");
  assert.equal((await sandbox.runCode("print('😀' * 100000)")).logs.stdout.join(""), "😀".repeat(100000) + "\n");

  for (const [code, name, value] of [
    ["def f():\n  raise ValueError('two\\nlines')\nf()", "ValueError", "two\nlines"],
    ["import json\ntry: 1/0\nexcept Exception: json.loads('')", "JSONDecodeError", "Expecting value: line 1 column 1 (char 0)"],
    ["x = = 1", "SyntaxError", "invalid syntax"],
    ["def f(): f()\nf()", "RecursionError", "maximum recursion depth exceeded"],
  ] as const) {
    const { error, logs } = await sandbox.runCode(code);
    assert.deepEqual([error?.name, error?.value, logs.stderr], [name, value, []]);
    assert.match(error?.traceback ?? "", /<cell /);
  }

  const rich = await sandbox.runCode("import matplotlib.pyplot as plt, pandas\nplt.plot([1, 2]); plt.show()\npandas.DataFrame({'a': [1]})");
  assert.equal(Buffer.from(rich.results[0]?.png ?? "", "base64").subarray(1, 4).toString(), "PNG");
  assert.match(rich.results.find((result) => result.isMainResult)?.html ?? "", /<table/);

  const logging = "import traceback, time\ntry: 1/0\nexcept Exception: traceback.print_exc()\nwhile not os.path.exists('seen'): time.sleep(0.02)";
  const signal = await sandbox.commands.run("read line; touch seen", { background: true, stdin: true });
  const logged = await sandbox.runCode(logging, { onStderr: () => sandbox.commands.closeStdin(signal.pid).catch(() => {}) });
  assert.deepEqual([logged.error, /ZeroDivisionError/.test(logged.logs.stderr.join(""))], [undefined, true]);

  await assert.rejects(sandbox.runCode("import time; time.sleep(600)", { timeoutMs: 500 }), e2b.TimeoutError);
  assert.equal((await sandbox.runCode("x")).text, "6");
  assert.deepEqual((await sandbox.runCode("echo $WHO", { language: "bash" })).logs.stdout, ["you\n"]);
  await assert.rejects(sandbox.runCode("1", { language: "r" }), /400/);

  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  const state = "import os; os.getcwd(), 'x' in dir()";
  assert.equal((await sandbox.runCode(state, { context })).text, "('/tmp', False)");
  await sandbox.runCode("x = 1", { context });
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode(state, { context })).text, "('/tmp', False)");
  await sandbox.pause();
  await sandbox.connect();
  assert.equal((await sandbox.runCode(state, { context })).text, "('/tmp', False)");
  assert.deepEqual((await sandbox.listCodeContexts()).map((c) => c.id), [context.id, "default"]);
  await sandbox.removeCodeContext(context);
  await assert.rejects(sandbox.runCode("1", { context }), e2b.NotFoundError);
});
