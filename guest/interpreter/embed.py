"""Run by the build: prints a C header that holds the named files, in the order that they load in.

Each file is its module's name, a NUL, its source and a NUL.
"""

import sys
from pathlib import Path

print("static const char interpreter_sources[] = {")
for path in map(Path, sys.argv[1:]):
    text = f"{path.stem}\0{path.read_text('ascii')}\0"
    print(",".join(map(str, text.encode())) + ",")
print("};")
