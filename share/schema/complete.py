"""Usage: complete.py TABLES SHAPES KEYS DEFAULTS

Prints the JSON Schema of a profile. The program TABLES gives the keys, types and bounds. SHAPES
describes the keys whose reader is a function of its own, and KEYS is ../man/keys.py's output.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

Schema = dict[str, Any]


def complete(
    schema: Schema, path: str, default: object, shapes: Schema, meanings: dict[str, str]
) -> None:
    schema.update(shapes.get(path, {}))
    if path in meanings:
        schema["description"] = meanings[path]
    if default is not None and "properties" not in schema:
        schema["default"] = default
    for key, member in schema.get("properties", {}).items():
        inherited = default.get(key) if isinstance(default, dict) and key != "description" else None
        complete(member, f"{path}.{key}".lstrip("."), inherited, shapes, meanings)
    if "items" in schema:
        complete(schema["items"], f"{path}[]", None, shapes, meanings)


def main() -> None:
    schema = json.loads(subprocess.run([sys.argv[1]], check=True, capture_output=True).stdout)
    shapes, keys, defaults = (json.loads(Path(name).read_text()) for name in sys.argv[2:])
    complete(schema, "", defaults, shapes, {row["key"]: row["meaning"] for row in keys})
    print(json.dumps({**shapes[""], **schema}, indent=2))


if __name__ == "__main__":
    main()
