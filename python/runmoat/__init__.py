"""Runs untrusted code in runmoat's sandboxes. See docs/agents.md."""

from runmoat.aio import AsyncSession, run_command_async, run_python_async
from runmoat.errors import CodeError, Error, FileError, SandboxError, SessionGone
from runmoat.options import CallOptions, Inputs, JobOptions, SandboxOptions, SessionOptions
from runmoat.results import (
    Display,
    Entry,
    File,
    Form,
    Listing,
    Raised,
    Result,
    SessionInfo,
    Skipped,
    Usage,
)
from runmoat.sync import Session, run_command, run_python

__version__ = "0.2.0"

__all__ = [
    "AsyncSession",
    "CallOptions",
    "CodeError",
    "Display",
    "Entry",
    "Error",
    "File",
    "FileError",
    "Form",
    "Inputs",
    "JobOptions",
    "Listing",
    "Raised",
    "Result",
    "SandboxError",
    "SandboxOptions",
    "Session",
    "SessionGone",
    "SessionInfo",
    "SessionOptions",
    "Skipped",
    "Usage",
    "run_command",
    "run_command_async",
    "run_python",
    "run_python_async",
]
