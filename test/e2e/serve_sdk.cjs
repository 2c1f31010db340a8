// What test_serve.py does with E2B's SDKs: `node serve_sdk.cjs SCENARIO [ARGUMENT]`.
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const e2b = require("e2b");
const { Sandbox } = require("@e2b/code-interpreter");

const PATIENT = { timeoutMs: 120_000 };

async function until(condition) {
  for (const end = Date.now() + 90_000; !(await condition()); ) {
    assert(Date.now() < end, `waited in vain for ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
}

const sh = async (sandbox, line, options) => (await sandbox.commands.run(line, options)).stdout;
const ids = async (query) => (await Sandbox.list({ query }).nextItems()).map((s) => s.sandboxId);

async function commands(sandbox) {
  const env = { envs: { B: "b" }, cwd: "/tmp" };
  assert.equal(await sh(sandbox, "echo $A $B $PWD $HOME", env), "a b /tmp /home/user\n");
  await assert.rejects(sh(sandbox, "echo out; echo err >&2; exit 3"), (error) => {
    assert.deepEqual([error.exitCode, error.stdout, error.stderr], [3, "out\n", "err\n"]);
    return true;
  });
  const numbers = Array.from({ length: 200_000 }, (_, i) => `${i + 1}\n`).join("");
  assert(numbers === (await sh(sandbox, "seq 200000")));
  assert.equal(await sh(sandbox, "cat; sleep 600 & echo left"), "left\n");
  await assert.rejects(sh(sandbox, "true", { cwd: "/missing" }), /cannot enter '\/missing'/);
  await assert.rejects(sh(sandbox, "id", { user: "root" }), /user\.root/);
  await assert.rejects(sh(sandbox, "ü".repeat(40_000)), /must fit in/);
  const secret = await sandbox.commands.run("echo $MY_TOKEN", { envs: { MY_TOKEN: "hunter2" } });
  assert.equal(secret.stdout, "\n");
  assert.match(secret.stderr, /dropped variable MY_TOKEN/);

  const sort = await sandbox.commands.run("sort", { background: true, stdin: true, ...PATIENT });
  await sandbox.commands.sendStdin(sort.pid, "c\n");
  const input = sandbox.commands.streamInput(sort.pid);
  await input.send("b\n");
  await input.send("a\n");
  await input.close();
  await sandbox.commands.closeStdin(sort.pid);
  assert.equal((await sort.wait()).stdout, "a\nb\nc\n");

  const sleeper = await sandbox.commands.run("sleep 600", { background: true, ...PATIENT });
  await sleeper.disconnect();
  assert.deepEqual((await sandbox.commands.list()).map((p) => p.pid), [sleeper.pid]);
  const again = await sandbox.commands.connect(sleeper.pid, PATIENT);
  assert.equal(await sandbox.commands.kill(sleeper.pid), true);
  await assert.rejects(again.wait(), /signal: killed/);
  assert.equal(await sandbox.commands.kill(sleeper.pid), false);
  await assert.rejects(sh(sandbox, "sleep 600", { timeoutMs: 500 }), e2b.TimeoutError);
  await until(async () => (await sandbox.commands.list()).length === 0);

  let screen = "";
  const onData = (data) => void (screen += Buffer.from(data));
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData, ...PATIENT });
  const type = (text) => sandbox.pty.sendInput(terminal.pid, Buffer.from(text));
  await sandbox.pty.resize(terminal.pid, { cols: 100, rows: 30 });
  await type("stty size\n");
  await until(() => screen.includes("30 100"));
  await type("exit 0\n");
  assert.equal((await terminal.wait()).exitCode, 0);
}

async function files(sandbox) {
  const { files } = sandbox;
  const bytes = randomBytes(3 << 20);
  for (const options of [{}, { useOctetStream: true }, { gzip: true }]) {
    const written = await files.write("a b/ü.bin", new Blob([bytes]), options);
    assert.equal(written.path, "/home/user/a b/ü.bin");
    assert(bytes.equals(await files.read("~/a b/ü.bin", { format: "bytes" })));
    await files.remove("a b");
    assert.equal(await files.exists("a b"), false);
  }
  await files.write([{ path: "d/empty", data: "" }, { path: "d/e/-page.html", data: "<script>" }]);
  assert.equal(await files.read("d/empty"), "");
  assert.equal(await sh(sandbox, "cat d/e/-page.html"), "<script>");
  const listed = (await files.list("d", { depth: 2 })).map((e) => `${e.type} ${e.name}`);
  assert.deepEqual(listed, ["dir e", "file -page.html", "file empty"]);
  const info = await files.getInfo("d/e/-page.html");
  assert.deepEqual([info.size, info.permissions, info.owner], [8, "-rw-r--r--", "user"]);
  await sh(sandbox, "mkdir links; cd links; ln -s ../d a; ln -s ../d/empty b; ln -s missing c");
  assert.deepEqual(
    (await files.list("links")).map((e) => `${e.type} ${e.permissions[0]} ${e.symlinkTarget}`),
    ["dir l /home/user/d", "file l /home/user/d/empty", "symlink l /home/user/links/missing"],
  );
  assert.deepEqual([await files.makeDir("d/x/y"), await files.makeDir("d/x/y")], [true, false]);
  await assert.rejects(files.read("missing"), e2b.FileNotFoundError);
  await assert.rejects(files.rename("missing", "other"), e2b.FileNotFoundError);
  await assert.rejects(files.read("d"), /is a directory/);
  const metadata = { by: "a = b", empty: "" };
  assert.deepEqual((await files.write("marked", "x", { metadata })).metadata, metadata);
  assert.deepEqual((await files.getInfo("marked")).metadata, metadata);
  await assert.rejects(files.write("marked", "", { metadata: { a: "a".repeat(4090) } }), /4096/);
  await files.write("marked", "y");
  assert.equal((await files.getInfo("marked")).metadata, undefined);
  assert.match(await files.read("/proc/meminfo"), /^MemTotal:/);
  await assert.rejects(files.read("/proc/missing"), e2b.FileNotFoundError);
  await assert.rejects(files.write("/usr/x", "x"), /403/);

  const page = await fetch(await sandbox.downloadUrl("d/e/-page.html"));
  assert.equal(await page.text(), "<script>");
  assert.equal(page.headers.get("content-type"), "application/octet-stream");
  assert.equal(page.headers.get("content-disposition"), "attachment");
  assert.equal(page.headers.get("x-content-type-options"), "nosniff");
  const url = await sandbox.downloadUrl("d/empty", { useSignatureExpiration: 600 });
  assert.equal((await fetch(url)).status, 200);
  assert.equal((await fetch(url.replace("empty", "other"))).status, 401);
  assert.equal((await fetch(url, { method: "POST", body: "x" })).status, 401);

  const events = [];
  const note = (event) => void events.push(`${event.type} ${event.name}`);
  const watch = await files.watchDir("d", note, { recursive: true, ...PATIENT });
  await files.write("d/x/new", "text");
  await until(() => events.includes("write x/new"));
  assert.equal((await files.rename("d/x/new", "d/z/old")).path, "/home/user/d/z/old");
  await until(() => events.includes("create z/old"));
  await watch.stop();
}

async function code(sandbox) {
  const run = (text, options) => sandbox.runCode(text, { ...PATIENT, ...options });
  await sandbox.files.write("sales.csv", "n\n1\n2\n3\n");
  const table = await run("import pandas as pd\ndf = pd.read_csv('sales.csv')\nprint('read')\ndf");
  assert.equal(table.logs.stdout.join(""), "read\n");
  assert.match(table.results[0].html, /<table/);
  const sum = await run("int(df.n.sum())");
  assert.deepEqual([sum.text, sum.executionCount], ["6", 2]);
  const chart = await run("import matplotlib.pyplot as plt\ndf.plot()\nplt.show()");
  assert.equal(Buffer.from(chart.results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  const { error } = await run("1 / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
  const variables = "import os; os.environ['A'] + os.environ.get('B', '-')";
  assert.equal((await run(variables, { envs: { B: "b" } })).text, "ab");
  assert.equal((await run(variables)).text, "a-");
  await assert.rejects(run("import time; time.sleep(600)", { timeoutMs: 500 }), /timed out/);
  assert.equal((await run("len(df)")).text, "3");

  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.equal((await run("df", { context })).error.name, "NameError");
  assert.equal((await run("import os; os.getcwd()", { context })).text, "/tmp");
  await sandbox.restartCodeContext(context);
  assert.equal((await run("os", { context })).error.name, "NameError");
  assert((await sandbox.listCodeContexts()).some(({ id }) => id === context.id));
  await sandbox.removeCodeContext(context);
  await assert.rejects(run("1", { context }), e2b.NotFoundError);

  const bash = (text) => run(text, { language: "bash" });
  await bash("x=41; cd /tmp");
  assert.equal((await bash("echo $((x + 1)) $PWD")).logs.stdout.join(""), "42 /tmp\n");
  assert.equal((await bash("false")).error.value, "1");
  const js = (text) => run(text, { language: "js" });
  assert.deepEqual((await js("let x = await 41; console.log('set')")).logs.stdout, ["set\n"]);
  assert.equal((await js("[x + 1]")).text, "[ 42 ]");
  assert.equal((await js("y")).error.name, "ReferenceError");
  assert.equal((await js("const fs = 1, value = 2; function run() {}; fs + value")).text, "3");
  await sandbox.files.write("own.mjs", "export default 1; export const two = 2, three = 3;");
  const imports = `// A comment.
    import one, {
      two as second, three,
    } from "./own.mjs"; import * as path from 'node:path'
    import "os";`;
  assert.equal((await js(imports)).text, undefined);
  assert.equal((await js("[one, second, three].join(path.sep)")).text, "1/2/3");
  assert.equal((await js("`\nimport a from 'b'`")).text, "\nimport a from 'b'");
  assert.match((await js("import a from 'missing'")).error.value, /Cannot find package 'missing'/);
  assert.match((await js("import { no } from 'os'")).error.value, /os has no export named no/);
}

async function life(sandbox) {
  const { sandboxId } = sandbox;
  await sandbox.runCode("x = 41", PATIENT);
  const cat = await sandbox.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
  async function echoes(where, text) {
    let heard = "";
    const handle = await where.commands.connect(cat.pid, { onStdout: (t) => void (heard += t) });
    await where.commands.sendStdin(cat.pid, text);
    await until(() => heard === text);
    await handle.disconnect();
  }

  await sandbox.files.write("marked", "", { metadata: { a: "b" } });
  const [copy] = await sandbox.fork();
  assert.deepEqual((await copy.files.getInfo("marked")).metadata, { a: "b" });
  assert.equal((await copy.runCode("x += 1; x", PATIENT)).text, "42");
  await echoes(copy, "copy");
  await echoes(sandbox, "original");
  assert.equal(cat.stdout, "original");

  assert.deepEqual([await sandbox.pause(), await sandbox.pause()], [true, false]);
  await assert.rejects(cat.wait(), /paused/);
  assert.equal(await sandbox.isRunning(), false);
  assert.deepEqual(await ids({ state: ["paused"] }), [sandboxId]);
  const resumed = await Sandbox.connect(sandboxId);
  assert.equal((await resumed.runCode("x", PATIENT)).text, "41");
  await echoes(resumed, "resumed");

  const { snapshotId } = await copy.createSnapshot();
  await copy.setTimeout(1000);
  await until(async () => !(await copy.isRunning()));
  await assert.rejects(copy.getInfo(), e2b.SandboxNotFoundError);
  const lifecycle = { onTimeout: "pause", autoResume: true };
  const restored = await Sandbox.create(snapshotId, { lifecycle, timeoutMs: 1000 });
  await until(async () => (await restored.getInfo()).state === "paused");
  assert.equal((await restored.runCode("x", PATIENT)).text, "42");
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);

  const info = await sandbox.getInfo();
  assert.deepEqual([info.state, info.metadata], ["running", { "a b": "c&d=%" }]);
  assert.deepEqual(await ids({ metadata: { "a b": "c&d=%" } }), [sandboxId]);
  const pages = Sandbox.list({ limit: 1 });
  assert.equal((await pages.nextItems())[0].sandboxId, restored.sandboxId);
  assert.equal((await pages.nextItems())[0].sandboxId, sandboxId);
  assert.equal(pages.hasNext, false);
  const metrics = (await sandbox.getMetrics()).at(-1);
  assert(metrics.memUsed > 1 << 20 && metrics.memTotal === info.memoryMB * 2 ** 20);

  let begun = false;
  const onStdout = () => void (begun = true);
  const cell = restored.runCode("print(1); import time; time.sleep(600)", { onStdout, ...PATIENT });
  const cut = assert.rejects(cell, /sandbox was killed/);
  await until(() => begun);
  await assert.rejects(restored.fork(), /409: .*while a cell runs/);
  assert.deepEqual([await restored.kill(), await restored.kill()], [true, false]);
  await cut;
}

async function network() {
  const get = (host) => `curl -sm 20 -o /dev/null -w '%{http_code} ' http://${host}.example.test/`;
  const both = (sandbox) => sh(sandbox, `${get("www")}; ${get("other")}; true`, PATIENT);
  const only = (host) => ({ allowOut: [host], denyOut: [e2b.ALL_TRAFFIC] });
  const sandbox = await Sandbox.create({ network: only("www.example.test") });
  assert.equal(await both(sandbox), "200 000 ");
  await assert.rejects(sandbox.updateNetwork(only("more.example.test")), /outside the profile/);
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, ["www.example.test"]);
  await sandbox.updateNetwork({});
  assert.equal(await both(sandbox), "200 200 ");
  await sandbox.updateNetwork({ allowInternetAccess: false });
  assert.equal(await both(sandbox), "000 000 ");
  await sandbox.kill();
}

async function refusals(sandbox) {
  for (const [options, why] of [
    [{ template: "missing" }, /404: template 'missing' not found/],
    [{ timeoutMs: 90 * 86_400_000 }, /400: .*job\.expiry/],
    [{ envs: { AWS_SECRET_ACCESS_KEY: "x" } }, /400: .*AWS_SECRET_ACCESS_KEY.*env\.keep/],
    [{ network: { allowOut: ["more.example.test"] } }, /403: .*outside the profile/],
    [{ network: { denyOut: ["203.0.113.10"] } }, /501: .*denyOut/],
    [{ network: { rules: { "www.example.test": [{}] } } }, /501: .*network\.rules/],
    [{ volumeMounts: { "/data": "volume" } }, /501: .*volumes/],
  ])
    await assert.rejects(Sandbox.create(options), why);
  await assert.rejects(e2b.Volume.create("volume"), /501: .*volumes/);
  await assert.rejects(e2b.Template.build(e2b.Template().fromBaseImage(), "t"), /501: .*templates/);
  await assert.rejects(sandbox.pause({ mode: "filesystem" }), /501: .*only the files/);
  await assert.rejects(sandbox.runCode("1", { language: "r" }), /501.*language/);
  assert.deepEqual(await ids(), [sandbox.sandboxId]);
}

async function beforeRestart() {
  const [running, paused] = [await Sandbox.create(), await Sandbox.create()];
  await running.runCode("x = 1", PATIENT);
  await paused.runCode("x = 2", PATIENT);
  await paused.pause();
  const cat = await running.commands.run("cat", { background: true, stdin: true, timeoutMs: 0 });
  await cat.disconnect();
  console.log(JSON.stringify([running.sandboxId, paused.sandboxId, cat.pid]));
}

async function afterRestart(saved) {
  const [runningId, pausedId, pid] = JSON.parse(saved);
  assert.deepEqual(await ids({ state: ["paused"] }), [pausedId]);
  const [running, paused] = [await Sandbox.connect(runningId), await Sandbox.connect(pausedId)];
  assert.equal((await running.runCode("x", PATIENT)).text, "1");
  assert.equal((await paused.runCode("x", PATIENT)).text, "2");
  const cat = await running.commands.connect(pid, PATIENT);
  await running.commands.sendStdin(pid, "still here");
  await running.commands.closeStdin(pid);
  assert.equal((await cat.wait()).stdout, "still here");
  await Promise.all([running.kill(), paused.kill()]);
}

const inSandbox = (scenario) => async () => {
  const sandbox = await Sandbox.create({ envs: { A: "a" }, metadata: { "a b": "c&d=%" } });
  try {
    await scenario(sandbox);
  } finally {
    await sandbox.kill();
  }
};

const scenarios = { network, beforeRestart, afterRestart };
for (const scenario of [commands, files, code, life, refusals])
  scenarios[scenario.name] = inSandbox(scenario);
scenarios[process.argv[2]](process.argv[3]);
