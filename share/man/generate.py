"""Usage: generate.py TEMPLATE RUNMOAT KEYS

Prints a man page, with each @NAME@ filled in from the program's own help or from keys.py's output.
"""

import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path


def ask(*words: str) -> str:
    return subprocess.run([sys.argv[2], *words], check=True, capture_output=True, text=True).stdout


def roff(text: str) -> str:
    """Takes Markdown's `code`, and leaves nothing for roff to read as a request."""
    text = text.replace("\\", "\\e").replace("-", "\\-")
    text = re.sub(r"[^\x00-\x7f]", lambda match: f"\\[u{ord(match[0]):04X}]", text)
    return "\\&" + re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text)


def item(term: str, text: str) -> str:
    return f".TP\n{roff(term)}\n{roff(text.rstrip('.') + '.' if text else '')}"


def help_section(heading: str) -> list[str]:
    section = next(part for part in ask("--help").split("\n\n") if part.startswith(heading))
    return [line.strip() for line in section.splitlines()[1:]]


def commands() -> list[str]:
    items = []
    for line in help_section("Commands"):
        verb = line.split()[0]
        usage, summary = ask(verb, "--help").strip().split("\n\n", 1)
        arguments = " ".join(usage.split()[3:])
        items.append(item(f"`{verb}` {arguments}", " ".join(summary.split())))
    return items


def flags() -> list[str]:
    parts = (line.partition("  ") for line in help_section("Flags"))
    return [item(f"`{flag}`", text.strip()) for flag, _, text in parts]


def keys() -> list[str]:
    return [
        item(f"`{row['key']}`" + (f" ({row['default']})" if row["default"] else ""), row["meaning"])
        for row in json.loads(Path(sys.argv[3]).read_text())
    ]


def version() -> list[str]:
    return [ask("--version").split()[2]]


PARTS: dict[str, Callable[[], list[str]]] = {
    "COMMANDS": commands,
    "FLAGS": flags,
    "KEYS": keys,
    "VERSION": version,
}


def fill(match: re.Match[str]) -> str:
    return "\n".join(PARTS[match[1]]())


if __name__ == "__main__":
    print(re.sub(r"@([A-Z]+)@", fill, Path(sys.argv[1]).read_text()), end="")
