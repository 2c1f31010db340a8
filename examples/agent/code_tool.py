"""A "run Python" tool for an agent. Give each conversation a session of its own."""

import json

from runmoat import Session

TOOL = {
    "name": "run_python",
    "description": "Runs Python as a notebook's cell, with no network. Variables last between "
    "calls. The user's files are in /workspace/in. Save results in /workspace/out.",
    "input_schema": {
        "type": "object",
        "properties": {"code": {"type": "string"}},
        "required": ["code"],
    },
}


def call_tool(session: Session, code: str, results: str) -> tuple[str, list[bytes]]:
    """The reply for the model, and any charts. The model chooses `code` and nothing else."""
    result = session.run(code, timeout=30, out=results)
    return json.dumps(result.summary()), [shown.png for shown in result.results if shown.png]
