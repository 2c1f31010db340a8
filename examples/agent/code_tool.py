"""A "run Python" tool for an agent. Each call gets a fresh sandbox."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

TOOL = {
    "name": "run_python",
    "description": "Runs a Python script with no network. The user's files are in /workspace/in. "
    "Save charts and tables in /workspace/out. Nothing is kept between calls.",
    "input_schema": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}


def run_python(
    code: str, inputs: Sequence[Path], results: Path, flags: Sequence[str] = ("--time=30s",)
) -> dict[str, Any]:
    """The model chooses only `code`, which travels on stdin and so can never be a flag."""
    files = [f"--in={path}" for path in inputs]
    command = ["runmoat", "job", "--json", *flags, *files, f"--out={results}", "--", "python3", "-"]
    source = code.encode(errors="replace")
    done = subprocess.run(command, input=source, capture_output=True, check=False)
    result: dict[str, Any] = json.loads(done.stdout)
    # Any other reason, such as timeout, oom or process_limit, is the code's own failure.
    if result["reason"] == "error":
        raise RuntimeError(result["error"])
    return result


def tool_reply(result: dict[str, Any]) -> str:
    """What the model needs in order to go on, or to mend its script."""
    keys = ("reason", "exit_code", "stdout", "stderr", "truncated", "denied", "untrusted")
    reply = {key: result[key] for key in keys}
    reply["files"] = [file["path"] for file in result["files"]]
    reply["skipped"] = result["skipped"][:20]  # A thousand could fill the model's context.
    reply["skipped_unlisted"] = result["skipped_unlisted"] + len(result["skipped"][20:])
    return json.dumps(reply)
