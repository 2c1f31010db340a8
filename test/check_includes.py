"""Usage: check_includes.py ROOT 'FOLDER: PREFIX...'...

Fails if a C file includes a header of another folder that its own is not given. The build runs it.
A function cannot be called without its header, so this also bounds what each folder links to.
"""

import posixpath
import re
import sys
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def is_within(path, prefix):
    return f"{path}/".startswith(f"{prefix}/")


def find_header(root, source, name):
    """Its path from the root, or None for the system's and for generated ones."""
    paths = map(posixpath.normpath, (posixpath.join(posixpath.dirname(source), name), name))
    return next((path for path in paths if (root / path).is_file()), None)


def find_faults(root, allowed):
    for top in sorted({folder.split("/")[0] for folder in allowed}):
        for file in sorted((root / top).rglob("*.[ch]")):
            source = file.relative_to(root).as_posix()
            folder = max((one for one in allowed if is_within(source, one)), key=len, default=None)
            if not folder:
                yield f"{source}: its folder is not listed"
                continue
            for name in INCLUDE.findall(file.read_text()):
                header = find_header(root, source, name)
                if header and not any(is_within(header, one) for one in (folder, *allowed[folder])):
                    yield f"{source}: {folder}/ may not include {header}"


if __name__ == "__main__":
    rows = (row.split(":") for row in sys.argv[2:])
    faults = list(find_faults(Path(sys.argv[1]), {name: rest.split() for name, rest in rows}))
    sys.exit("\n".join(f"{fault} (see may_include in meson.build)" for fault in faults) or 0)
