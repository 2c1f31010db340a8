"""Bash and JavaScript for a context: its Python interpreter keeps a child that runs the cells.

The child reads each cell on one pipe, and answers with a line on another. `run_cell` is the last
expression of a Python cell, so its value is that cell's result. This runs as the workload.
"""

from __future__ import annotations

import codecs
import json
import os
import select
import shlex
import signal
import subprocess
import sys
from typing import Any

TEXT_LIMIT = 8000

BASH = """
__cells=$1 __answers=$2
set --
while IFS= read -r -d '' -u "$__cells" __cell; do
    for _ in once; do eval "$__cell"; done
    echo $? >&"$__answers"
done
"""

# The inspector's REPL mode gives top-level await, and lets a later cell declare a name again.
# It takes no `import` statement, so those that open a cell are turned into calls. All of this is in
# a function, so that its names do not clash with a cell's.
NODE = r"""(() => {
const fs = require("fs"), util = require("util");
const [cells, answers] = process.argv.slice(1).map(Number);
const session = new (require("inspector").Session)();
const post = util.promisify(session.post.bind(session));
session.connect();
globalThis.require = require("module").createRequire(process.cwd() + "/");
process.on("uncaughtException", (error) => console.error(error));

globalThis.__import = async (source, names) => {
  const module = await import(source), missing = names.find((name) => !(name in module));
  if (missing) throw new SyntaxError(`${source} has no export named ${missing}`);
  return module;
};
const GAP = /^(?:\s|\/\/.*|\/\*[^]*?\*\/)*/;
const IMPORT = /^import\b\s*(?:([\w$\s,*{}]+?)\s*\bfrom\s*)?('[^'\n]*'|"[^"\n]*");?/;
const BINDING = /(\*|[\w$]+)(?:\s*\bas\s+([\w$]+))?/g;

function withImports(code) {
  const [gap] = GAP.exec(code), found = IMPORT.exec(code.slice(gap.length));
  if (!found) return code;
  const [statement, clause = "", source] = found, [outer, braced = ""] = clause.split("{");
  const bind = (imported, local) => imported === "*"
    ? `const ${local} = await __import(${source}, []);`
    : `const { ${imported}: ${local} } = await __import(${source}, ["${imported}"]);`;
  const calls = [
    ...[...outer.matchAll(BINDING)].map(([, a, b]) => (b ? bind(a, b) : bind("default", a))),
    ...[...braced.matchAll(BINDING)].map(([, a, b]) => bind(a, b ?? a)),
  ];
  const lines = statement.replace(/[^\n]/g, ""), rest = code.slice(gap.length + statement.length);
  return `${gap}void await __import(${source}, []);${calls.join("")}${lines}${withImports(rest)}`;
}

async function value(remote) {
  if (!remote.objectId) return remote.description ?? remote.value;
  const keep = "function () { globalThis._ = this }";
  await post("Runtime.callFunctionOn", { objectId: remote.objectId, functionDeclaration: keep });
  return await globalThis._;
}
const show = (it) => (typeof it === "string" || it === undefined ? it : util.inspect(it));

async function run([variables, code]) {
  try {
    const expression = variables + withImports(code);
    const answer = await post("Runtime.evaluate", { expression, replMode: true });
    const result = await value(answer.result);
    if (answer.exceptionDetails) throw result;
    return { text: show(result) };
  } catch (error) {
    const { name = "Error", message = show(error), stack = "" } = Object(error);
    return { error: [name, message, stack].map(String) };
  }
}
require("readline")
  .createInterface({ input: new (require("net").Socket)({ fd: cells, writable: false }) })
  .on("line", async (line) => {
    const answer = JSON.stringify(await run(JSON.parse(line))) + "\n";
    process.stdout.write("", () => process.stderr.write("", () => fs.writeSync(answers, answer)));
  });
})()"""


class Outcome:
    def __init__(self, text: str | None = None, error: list[str] | None = None) -> None:
        self.text = text and text[:TEXT_LIMIT]
        self.error = error and [part[:TEXT_LIMIT] for part in error]

    def __repr__(self) -> str:
        return json.dumps(vars(self))


class Kernel:
    def __init__(self, language: str) -> None:
        self.is_bash = language == "bash"
        (their_cells, cells), (self.answers, their_answers) = os.pipe(), os.pipe()
        program = ["bash", "-c", BASH, "bash"] if self.is_bash else ["node", "-e", NODE]
        self.cells, self.variables = os.fdopen(cells, "wb"), dict(os.environ)
        try:
            self.child = subprocess.Popen(
                [*program, str(their_cells), str(their_answers)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=(their_cells, their_answers),
                start_new_session=True,
            )
        finally:
            os.close(their_cells)
            os.close(their_answers)

    def end(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()
        os.close(self.answers)

    def set_variables(self) -> str:
        """Code that gives the child this cell's variables, and takes back the last one's."""
        old, new = self.variables, dict(os.environ)
        self.variables = new
        gone = old.keys() - new.keys()
        changed = {name: text for name, text in new.items() if old.get(name) != text}
        if self.is_bash:
            words = [f"unset {shlex.quote(name)};" for name in gone]
            words += [f"export {shlex.quote(f'{n}={text}')};" for n, text in changed.items()]
        else:
            words = [f"delete process.env[{json.dumps(name)}];" for name in gone]
            words += [f"void Object.assign(process.env, {json.dumps(changed)});"]
        return "".join(words)

    def relay_until_answer(self) -> bytes:
        assert self.child.stdout and self.child.stderr
        decoder = codecs.getincrementaldecoder("utf-8")
        outputs = {
            self.child.stdout.fileno(): (sys.stdout, decoder("replace")),
            self.child.stderr.fileno(): (sys.stderr, decoder("replace")),
        }
        answer, done = b"", False
        while True:
            sources = [*outputs] if done else [*outputs, self.answers]
            ready = select.select(sources, [], [], 0 if done else 1)[0]
            if done and not ready:
                return answer
            done = done or (not ready and self.child.poll() is not None)
            for source in ready:
                data = os.read(source, 65536)
                if source == self.answers:
                    answer += data
                    done = not data or data.endswith(b"\n")
                elif data:
                    stream, text = outputs[source]
                    print(text.decode(data), end="", file=stream, flush=True)
                else:
                    del outputs[source]

    def run(self, code: str) -> Outcome:
        parts = [self.set_variables(), code]
        cell = "".join(parts).replace("\0", "") + "\0" if self.is_bash else json.dumps(parts) + "\n"
        self.cells.write(cell.encode(errors="surrogateescape"))
        self.cells.flush()
        answer = self.relay_until_answer()
        if not answer:
            ended = (
                f"the interpreter exited with status {self.child.wait()}, and lost its variables"
            )
            return Outcome(error=["SystemExit", ended, ""])
        if self.is_bash:
            return Outcome(error=["ExitStatus", str(int(answer)), ""] if int(answer) else None)
        fields: dict[str, Any] = json.loads(answer)
        return Outcome(**fields)


_kernel: Kernel | None = None


def run_cell(language: str, code: str) -> Outcome:
    global _kernel
    if _kernel and _kernel.child.poll() is not None:
        _kernel.end()
        _kernel = None
    try:
        _kernel = _kernel or Kernel(language)
    except FileNotFoundError as error:
        return Outcome(error=["FileNotFoundError", f"the template has no {error.filename}", ""])
    try:
        return _kernel.run(code)
    except KeyboardInterrupt:
        _kernel.end()
        _kernel = None
        raise
