"""Starts programs, and ends whatever the kit has started."""

import contextlib
import ctypes
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Command = Sequence[str | Path]
Answer = dict[str, Any]
POLL_SECONDS = 0.02
# A process that is stuck in the driver outlives SIGKILL, and must not hold up the report.
MOST_SECONDS_TO_END = 5
PR_SET_CHILD_SUBREAPER = 36


def answers(lines: list[str]) -> list[Answer]:
    """A job prints JSON objects, among whatever its libraries print."""
    return [json.loads(line) for line in lines if line.startswith('{"')]


def tail(file: Path) -> list[str]:
    return [line[:500] for line in file.read_text(errors="replace").splitlines()[-30:]]


class Process:
    """A running program. Its output goes to files, so nothing blocks and a hung one can be read."""

    def __init__(self, command: Command, env: Mapping[str, str], folder: Path, log: Path) -> None:
        self.command = shlex.join(map(str, command))
        self._stdout, self._stderr = log.with_suffix(".out"), log.with_suffix(".err")
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._child = subprocess.Popen(
                command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=stderr,
                cwd=folder,
                env=env,
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._was_killed = False

    def status(self) -> int | None:
        return self._child.poll()

    def lines(self) -> list[str]:
        """The lines of standard output that are complete."""
        return self._stdout.read_text(errors="replace").split("\n")[:-1]

    def errors(self) -> str:
        return self._stderr.read_text(errors="replace")

    def send(self, line: str) -> None:
        assert self._child.stdin
        self._child.stdin.write(f"{line}\n".encode())

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def kill(self) -> None:
        if self.status() is None:
            self._was_killed = True
            os.killpg(self.pid, signal.SIGKILL)

    def transcript(self) -> str:
        status = "ended by the kit" if self._was_killed else f"exit status {self.status()}"
        return "\n".join(
            [f"$ {self.command}  # {status}", *tail(self._stdout), *tail(self._stderr)]
        )


def adopt_orphans() -> None:
    """Keeps a program that daemonises, as slurmstepd does, among our descendants."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def descendants(of: int | None = None) -> list[int]:
    """By default, the kit's own."""
    children: dict[int, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1]
            children.setdefault(int(parent), []).append(int(pid))
    found = children.pop(of or os.getpid(), [])
    for ancestor in found:
        found.extend(children.pop(ancestor, []))
    return found


def end_descendants() -> list[int]:
    """Returns those that would not end."""
    deadline = time.monotonic() + MOST_SECONDS_TO_END
    while (alive := descendants()) and time.monotonic() < deadline:
        for pid in alive:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(POLL_SECONDS)
    return alive
