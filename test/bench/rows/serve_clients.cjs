// The clients of serve.py. Each line on stdin is a number of clients to run at once.
const assert = require("node:assert/strict");
const { Sandbox } = require("@e2b/code-interpreter");

const patient = { requestTimeoutMs: 1_800_000, timeoutMs: 1_800_000 };

// Returns the milliseconds until its first answer.
async function client(n, thorough) {
  const start = performance.now();
  const sandbox = await Sandbox.create(patient);
  const code = `import pandas as pd; int(pd.Series([${n}, 1]).sum())`;
  assert.equal((await sandbox.runCode(code, patient)).text, `${n + 1}`);
  const took = performance.now() - start;
  if (thorough) {
    await sandbox.files.write("mine", `client ${n}`);
    assert.equal((await sandbox.commands.run("cat mine", patient)).stdout, `client ${n}`);
  }
  assert(await sandbox.kill());
  return took;
}

(async () => {
  for await (const line of require("node:readline").createInterface({ input: process.stdin })) {
    const count = Number(line);
    const all = await Promise.allSettled(Array.from({ length: count }, (_, n) => client(n, count > 1)));
    const wrong = all.filter(({ status }) => status === "rejected").map(({ reason }) => `${reason}`);
    console.log(JSON.stringify({ wrong, milliseconds: all[0].value }));
  }
})();
