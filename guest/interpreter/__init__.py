"""The interpreter that runs cells in a sandbox. It needs Python 3.8 and its standard library.

The launcher carries these files, and gives them to python3 as `sources`: see embed.py. This one
runs first, and makes modules of the others. It all runs as the workload: no limit rests on it.
"""

import sys


def load(sources: "list[str]") -> None:
    # A user's ast.py in the working directory must not stand in for the real one.
    search_path, sys.path = sys.path, [entry for entry in sys.path if entry]
    package = sys.modules["_runmoat"] = type(sys)("_runmoat")
    package.__path__ = []
    for index in range(2, len(sources) - 1, 2):
        name, source = sources[index : index + 2]
        module = sys.modules["_runmoat." + name] = type(sys)("_runmoat." + name)
        module.__package__ = "_runmoat"
        setattr(package, name, module)
        exec(compile(source, "<runmoat " + name + ">", "exec"), vars(module))
    interpreter = package.main.Interpreter()
    sys.path = search_path
    interpreter.serve()


if __name__ == "__main__":
    if sys.hexversion < 0x030800F0:
        sys.exit("runmoat: cells need Python 3.8 or later, and this root has " + sys.version[:3])
    load(globals()["sources"])
