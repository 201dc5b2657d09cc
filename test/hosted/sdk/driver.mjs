// Drives the fake of Daytona with the official SDK, through each route that the provider uses.
import assert from "node:assert/strict";
import { Daytona } from "@daytonaio/sdk";

const daytona = new Daytona({ useDeprecatedPolling: true });
const labels = { team: "a b" };
const failsWith = (statusCode) => (error) => (assert.equal(error.statusCode, statusCode), true);

const sandbox = await daytona.create({ name: "one", labels, autoStopInterval: 5, autoDeleteInterval: -1, domainAllowList: "a.test,*.b.test" });
assert.equal(sandbox.state, "started");
assert.deepEqual([sandbox.autoStopInterval, sandbox.autoDeleteInterval, sandbox.domainAllowList], [5, -1, "a.test,*.b.test"]);
assert.equal((await daytona.get("one")).id, sandbox.id);
await assert.rejects(daytona.create({ name: "one" }), failsWith(409));

const ran = await sandbox.process.executeCommand("echo out; echo err >&2; exit 3");
assert.deepEqual([ran.exitCode, ran.result], [3, "out\nerr\n"]);
await assert.rejects(sandbox.process.executeCommand("sleep 60", undefined, undefined, 1), failsWith(408));
await sandbox.fs.uploadFile(Buffer.from([0, 255]), "bytes");
await sandbox.refreshActivity();

await sandbox.stop();
assert.equal(sandbox.state, "stopped");
await sandbox.start();
assert.equal((await sandbox.process.executeCommand("od -An -tx1 bytes")).result, " 00 ff\n");

const [blocked] = await Promise.all([daytona.create({ networkBlockAll: true }), ...Array.from({ length: 6 }, () => daytona.create({ labels }))]);
assert.equal(blocked.networkBlockAll, true);
const listed = new Set();
for await (const each of daytona.list({ labels })) listed.add(each.id);
assert.equal(listed.size, 7);

await sandbox.delete();
await assert.rejects(daytona.get(sandbox.id), failsWith(404));
await assert.rejects(new Daytona({ apiKey: "wrong", useDeprecatedPolling: true }).get("one"), failsWith(401));
console.log("done");
