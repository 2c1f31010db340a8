"""Running a cell's source: with IPython where the root has it, and otherwise as IPython would."""

from __future__ import annotations

import ast
import builtins
import importlib
import importlib.util
import linecache
import sys
import warnings
from types import CodeType, ModuleType
from typing import Any

from . import displays, records

COROUTINE = 0x80  # inspect.CO_COROUTINE, without importing all of that


def unindent(lines: list[str]) -> list[str]:
    """A cell is often a string within its caller's code, and so indented from its first line."""
    first = next((line for line in lines if line.strip()[:1] not in ("", "#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return [line[len(margin) :] if line.startswith(margin) else line for line in lines]


class Plain:
    def __init__(self, main: ModuleType) -> None:
        self.variables = vars(main)
        self.count = 0
        self.loop: Any = None
        vars(builtins)["display"] = displays.display

    def evaluate(self, code: CodeType) -> object:
        value = eval(code, self.variables)
        if not code.co_flags & COROUTINE:
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()  # or an interrupted cell would go on within the next that awaits

    def run(self, source: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        lines = unindent(source.split("\n"))
        source = "\n".join(lines)
        lines = [line + "\n" for line in lines]
        linecache.cache[name] = (len(source), None, lines, name)

        def build(tree: Any, mode: str, flags: int = 0) -> Any:
            flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return compile(tree, name, mode, flags, dont_inherit=True)

        tree = build(source, "exec", ast.PyCF_ONLY_AST)
        last = tree.body[-1] if tree.body else None
        expression = None
        if isinstance(last, ast.Expr) and last.end_lineno:
            after = lines[last.end_lineno - 1].encode()[last.end_col_offset :]
            if not after.lstrip().startswith(b";"):
                expression = build(ast.Expression(tree.body.pop().value), "eval")
        self.evaluate(build(tree, "exec"))
        value = self.evaluate(expression) if expression else None
        if value is not None:
            self.variables["_"] = value
            displays.publish(displays.describe(value), records.VALUE)


def do_nothing(*_: object, **__: object) -> None:
    pass


class WithIPython:
    """Adds magics, `!commands` and IPython.display. Its prompts and tracebacks are not used."""

    def __init__(self, main: ModuleType) -> None:
        core = importlib.import_module("IPython.core.interactiveshell")
        config = importlib.import_module("traitlets.config").Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.colors = "nocolor"
        shell = self.shell = core.InteractiveShell.instance(config=config, user_module=main)
        self.error: BaseException | None = None

        shell.showtraceback = shell.showsyntaxerror = self.note_error
        shell.showindentationerror = self.note_error
        shell.system = shell.system_raw  # its output then comes as it is written
        shell.ask_exit = sys.exit
        warnings.filterwarnings("ignore", "To exit: use")
        shell.enable_matplotlib = lambda gui=None: (gui, "inline")
        shell.displayhook.write_output_prompt = do_nothing
        shell.displayhook.write_format_data = self.show_value
        shell.display_pub.publish = lambda data, *_, **__: displays.publish(data)
        shell.display_pub.clear_output = do_nothing
        formatter = shell.display_formatter
        formatter.active_types = formatter.format_types
        formatter.formatters["image/png"].for_type_by_name(
            "matplotlib.figure", "Figure", displays.draw
        )

    def note_error(self, *_: object, **__: object) -> None:
        self.error = sys.exc_info()[1]

    def show_value(self, forms: dict[str, Any], *_: object) -> None:
        displays.publish(forms, records.VALUE)

    def run(self, source: str) -> None:
        self.error = None
        result = self.shell.run_cell(source, store_history=True)
        error, self.error = self.error, None
        for found in (result.error_before_exec, result.error_in_exec, error):
            if found is not None:
                raise found


def open_shell() -> Plain | WithIPython:
    # Classes that a cell defines belong to __main__, where pickle will look for them.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if importlib.util.find_spec("IPython"):
        try:
            return WithIPython(main)
        except Exception as error:
            print(f"runmoat: going on without IPython, which failed: {error!r}", file=sys.stderr)
    return Plain(main)
