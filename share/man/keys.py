"""Prints, as JSON, the rows of each "Key | Default | Meaning" table in a directory of pages.

The docs are the one place that describes a profile's keys. The man page and the JSON Schema are
made from this.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path

HEADER = ["Key", "Default", "Meaning"]


def cells(line: str) -> list[str]:
    return [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def rows(page: Path) -> Iterator[dict[str, str]]:
    inside = False
    for line in page.read_text(encoding="utf-8").splitlines():
        row = cells(line)
        inside = row == HEADER or (inside and len(row) == len(HEADER))
        for key in re.findall(r"`([^`]+)`", row[0]) if inside else []:
            meaning = re.sub(r"\[([^\]]+)\]\([^)]+\)", r"\1", row[2])
            yield {"key": key, "default": row[1], "meaning": meaning}


def main() -> None:
    pages = sorted(Path(sys.argv[1]).glob("*.md"), key=lambda p: (p.stem != "profiles", p.stem))
    found = [row for page in pages for row in rows(page)]
    # A row that only points to another page gives way to that page's own rows.
    sections = {re.split(r"[.\[]", row["key"])[0] for row in found if "." in row["key"]}
    json.dump([r for r in found if r["default"] or r["key"] not in sections], sys.stdout)


if __name__ == "__main__":
    main()
