import assert from "node:assert/strict";
import http from "node:http";
import { test } from "node:test";
import v8 from "node:v8";
import vm from "node:vm";

import * as sandboxd from "../dist/index.js";
import { all, client, faultyProxy, newBox, SANDBOXD_URL, TEST_BUSYBOX, TEST_SANDBOX, text } from "./support.js";

const env = { snake_case: "1", camelCase: "2" };
const box = await newBox("main", { env, labels: { my_team: "a=b" }, memoryMb: 256 });
const out = async (command, options) => (await box.exec(command, options)).check().stdout;

test("settings are in camelCase, and the user's own keys stay as they are", async () => {
  const info = await box.info();
  assert.deepEqual([box.created, info.memoryMb, info.env], [true, 256, { snake_case: "1", camelCase: "2" }]);
  assert.equal(await out("echo $snake_case$camelCase"), "12\n");
  const found = await all(client.sandboxes({ prefix: TEST_SANDBOX, labels: { my_team: "a=b" } }));
  assert.deepEqual(found.map((each) => each.name), [box.name]);
  const warnings = [];
  const again = await new sandboxd.Client({ onWarning: (text) => warnings.push(text) }).sandbox(box.name, { cpus: 1 });
  assert.ok(!again.created && warnings[0].includes("cpus"));
});

test("commands", async () => {
  assert.equal(await out(["echo", "a  $b"]), "a  $b\n");
  await out("cd /tmp; export KEPT=yes", { shell: "main" });
  assert.equal(await out("echo $PWD $KEPT; cat", { shell: "main", stdin: "é" }), "/tmp yes\né");
  const failed = await box.exec("echo oops >&2; exit 3");
  assert.throws(failed.check, { name: "CommandFailedError", message: /exit code 3.*oops/ });
  const events = await all(box.stream("seq 200000 | sed s/$/é/"));
  assert.deepEqual([events[0].type, events.at(-1).exitCode], ["start", 0]);
  assert.equal(events.map((event) => event.data ?? "").join("").split("é\n").length, 200001);
});

test("background commands", async () => {
  const { id } = await box.spawn("cat; sleep 1234", { keepStdinOpen: true });
  await box.writeStdin(id, new TextEncoder().encode("hello"), { close: true });
  for await (const event of box.output(id, { stdoutOffset: 0 })) if (event.data === "hello") break;
  assert.equal((await box.wait(id, { timeout: 0 })).state, "running");
  assert.deepEqual((await all(box.commands({ state: "running" }))).map((each) => each.id), [id]);
  await box.signal(id);
  assert.equal((await box.wait(id)).exitCode, 143);
  assert.equal((await box.command(id)).stdout, "hello");
});

test("an abort kills the command, whether it has started or not", async () => {
  for (const isEarly of [true, false]) {
    const control = new AbortController();
    const id = `abort-${isEarly}`;
    const running = (async () => {
      for await (const event of box.stream("echo up; sleep 1234", { id, signal: control.signal })) {
        if (event.type === "stdout") setImmediate(() => control.abort());
      }
    })();
    if (isEarly) control.abort();
    await assert.rejects(running, { name: "AbortError" });
    while (!(await box.command(id).catch(() => false))); // the call does not wait long for a start
    assert.equal((await box.wait(id)).exitCode, 137);
  }
  await assert.rejects(box.exec("touch /ran", { signal: AbortSignal.abort() }), { name: "AbortError" });
  await assert.rejects(box.stat("/ran"), sandboxd.NotFoundError);
});

test("files", async () => {
  const blob = crypto.getRandomValues(new Uint8Array(60_000));
  const path = "/tmp/a dir/a&b=c+é#?";
  assert.equal((await box.writeFile(path, new Blob([blob]).stream(), { mode: 0o750 })).mode, "0750");
  assert.deepEqual(await box.readFile(path), blob);
  await box.writeArchive("/copy", await box.streamArchive("/tmp/a dir"));
  await box.move("/copy/a&b=c+é#?", "/copy/moved");
  assert.equal((await new Response(await box.streamFile("/copy/moved")).arrayBuffer()).byteLength, blob.length);
  await box.mkdir("/many");
  await out("cd /many; seq 1500 | xargs touch");
  assert.equal((await all(box.listFiles("/many"))).length, 1500);
  for await (const change of box.watch("/copy", { onStart: () => box.deleteFile("/copy/moved") })) {
    assert.deepEqual(change, { type: "remove", name: "moved", path: "/copy/moved" });
    break;
  }
  await box.deleteFile("/many", { recursive: true });
});

test("a download that waits to be read survives garbage collection", async () => {
  v8.setFlagsFromString("--expose-gc");
  await box.writeFile("/waits", "content");
  const stream = await box.streamFile("/waits");
  for (let round = 0; round < 3; round++) {
    await box.info();
    vm.runInNewContext("gc")();
  }
  assert.equal(await new Response(stream).text(), "content");
});

test("input that would silently mean something else is refused", async () => {
  const calls = [
    () => box.writeFile("/refused", "", { mode: 755 }),
    () => box.writeFile("/refused", { a: 1 }),
    () => box.exec("touch /refused", { timeout: NaN }),
    () => client.findSnapshot(undefined),
  ];
  for (const call of calls) await assert.rejects(call, sandboxd.InvalidRequestError);
  await assert.rejects(box.stat("/refused"), sandboxd.NotFoundError);
});

test("an abort that is cut off from the daemon kills the command when that is back", async (t) => {
  const proxy = await faultyProxy(t);
  const remote = await new sandboxd.Client({ url: proxy.url }).sandbox(box.name, { create: false });
  const control = new AbortController();
  const running = async () => {
    for await (const _ of remote.stream("sleep 1234", { id: "outage", signal: control.signal })) {
      proxy.refusals = 5; // more than the usual retries
      control.abort();
    }
  };
  await assert.rejects(running, { name: "AbortError" });
  assert.equal((await box.wait("outage", { timeout: 100 })).exitCode, 137);
});

test("errors are typed", async () => {
  await assert.rejects(box.readFile("/tmp"), { name: "InvalidRequestError", code: "not_a_file", errno: "EISDIR" });
  await assert.rejects(box.exec("true", { nonsense: 1 }), { name: "InvalidRequestError", message: /nonsense/ });
  await assert.rejects(client.sandbox(`${TEST_SANDBOX}-none`, { create: false }), sandboxd.NotFoundError);
  await assert.rejects(client.sandbox(".."), { code: "invalid_name" });
  await assert.rejects(box.command("../../x"), { code: "invalid_name" });
  await assert.rejects(new sandboxd.Client({ token: "wrong" }).sandbox("a"), sandboxd.UnauthorizedError);
  assert.throws(() => new sandboxd.Client({ url: "localhost:7450" }), { code: "invalid_url" });
  await assert.rejects(box.runCode("1"), { code: "no_kernel" });
});

test("a broken connection is retried only where that is safe", async (t) => {
  const proxy = await faultyProxy(t);
  const far = await new sandboxd.Client({ url: proxy.url }).sandbox(box.name);
  proxy.cutAt = '"start"';
  assert.equal((await far.exec("echo x >> /once; cat /once")).stdout, "x\n");

  proxy.cutAt = "second";
  const seen = [];
  for await (const event of far.stream("echo first; read; echo second", { id: "cut", keepStdinOpen: true })) {
    seen.push(event.data ?? event.type);
    if (event.data === "first\n") await box.writeStdin("cut", "\n");
  }
  assert.deepEqual(seen, ["start", "first\n", "second\n", "exit"]);

  proxy.cutAt = "only-once";
  await assert.rejects(far.snapshot("only-once"), sandboxd.ConnectionFailedError);
  assert.deepEqual([(await all(box.snapshots({ label: "only-once" }))).length, proxy.cuts], [1, 3]);
});

test("services and previews", async () => {
  await box.writeFile("/www/index.html", "hello");
  await box.update({ services: { my_web: { command: "echo up; exec httpd -f -p 8000 -h /www", stopTimeout: 1 } } });
  assert.equal((await box.info()).services.my_web.stopTimeout, 1);
  for await (const event of box.serviceLogs("my_web", { follow: true })) if (event.data.includes("up")) break;
  assert.equal((await box.restartService("my_web")).name, (await box.services())[0].name);
  const { url, key } = await box.expose(8000);
  const headers = { host: new URL(url).host, "sandboxd-key": key };
  const page = await new Promise((resolve) => http.get(SANDBOXD_URL, { headers }, resolve));
  assert.equal(text((await page.toArray())[0]), "hello");
  await box.unexpose(8000);
  assert.deepEqual(await box.ports(), []);
  await box.update({ services: {} });
});

test("snapshots, history, forks, templates and events", async () => {
  const own = await newBox("timeline");
  const events = client.followEvents({ sandbox: own.name, types: ["snapshot.created"] });
  await own.writeFile("/note", "one\n");
  const first = await own.snapshot("first");
  assert.equal((await events.next()).value.data.snapshot, first.id);
  await events.return();
  await own.writeFile("/note", "two\n");
  const second = client.snapshot((await own.snapshot()).id);
  assert.match((await all(second.diff(first.id, { patch: true })))[0].patch, /-one\n\+two/);
  assert.equal((await all(own.history("/note"))).length, 2);
  assert.equal((await client.findSnapshot(`${own.name}:first`)).id, first.id);
  assert.equal(text(await client.snapshot(first.id).readFile("/note")), "one\n");
  const fork = await own.fork(`${own.name}-fork`);
  assert.ok((await own.rollback("first")).replacedSnapshot);
  assert.deepEqual([text(await own.readFile("/note")), text(await fork.readFile("/note"))], ["one\n", "two\n"]);

  let output = "";
  const onOutput = (text) => (output += text);
  await client.buildTemplate(own.name, "echo made | tee /made", { image: TEST_BUSYBOX, onOutput });
  const child = await client.sandbox(`${own.name}-child`, { template: own.name });
  assert.ok(output.includes("made\n") && (await child.stat("/made")).size === 5);
  await client.deleteTemplate(own.name);
  await assert.rejects(client.buildTemplate(own.name, "false", { image: TEST_BUSYBOX }), { code: "build_failed" });
  await own.delete({ purge: true });
  assert.equal((await all(client.events({ sandbox: own.name, newestFirst: true })))[0].type, "sandbox.deleted");
});

test("the bash tool finds its sandbox in the call's context", async () => {
  const { execute, inputSchema } = sandboxd.bashTool();
  const { validate, jsonSchema } = inputSchema["~standard"];
  assert.deepEqual(jsonSchema.input({ target: "draft-07" }).required, ["command"]);
  assert.equal(validate({ command: 1, timeout: -1, other: 1 }).issues.length, 3);
  await execute(validate({ command: "cd /tmp", timeout: null }).value, { experimental_context: { sandbox: box } });
  const said = await execute({ command: "pwd; echo bad >&2; exit 2" }, { context: { sandbox: box } });
  assert.equal(said, "/tmp\n[stderr]\nbad\n[Exit code 2.]");
  assert.match(await execute({ command: "sleep 99", timeout: 0.1 }, { context: { sandbox: box } }), /timeout/);
  await assert.rejects(execute({ command: "true" }, {}), /needs a `sandbox`/);
  await box.delete({ purge: true });
});
