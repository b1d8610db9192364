"""The one report. It is written again at each result, so it exists however the run ends."""

import textwrap
import threading
import time
from enum import Enum
from pathlib import Path


class Status(Enum):
    OK = "ok"
    FAILED = "FAILED"
    SKIPPED = "skipped"
    OTHER_VENDOR = "not for this card"


class Topic(Enum):
    MACHINE = "Machine"
    CONTEXTS = "Context sizes"
    UNSEEN = "Growth that the guard did not see"
    CALLS = "Time of each call"
    SPEED = "Training speed"
    OTHER = "Other figures"


class Verdict(Enum):
    """With the kit's exit status."""

    PASSED = 0
    FAILED = 1
    INCOMPLETE = 3


def section(title: str, lines: list[str], if_empty: str = "None.") -> str:
    return "\n".join([f"## {title}\n", *([f"- {line}" for line in lines] or [if_empty])])


class Report:
    def __init__(self, path: Path, checks: list[str]) -> None:
        self.gpu = "none found"
        self._path = path
        self._started = time.monotonic()
        self._lock = threading.RLock()
        self._unfinished = list(checks)
        self._results: dict[Status, list[str]] = {status: [] for status in Status}
        self._figures: dict[Topic, list[str]] = {topic: [] for topic in Topic}
        self._unseen: list[tuple[int, str]] = []
        self._durations: list[str] = []
        self._transcripts: list[str] = []
        self._write()

    def add(self, check: str, status: Status, what: str) -> None:
        with self._lock:
            self._results[status].append(f"{check}: {what}")
            self._write()
            print(f"{status.value}: {check}: {what}", flush=True)

    def note(self, topic: Topic, figure: str) -> None:
        with self._lock:
            self._figures[topic].append(figure)

    def note_unseen(self, check: str, mib: int) -> None:
        with self._lock:
            self._unseen.append((mib, check))

    def finish(self, check: str, seconds: float, transcript: str) -> None:
        with self._lock:
            self._unfinished.remove(check)
            self._durations.append(f"{check}: {seconds:.1f} s")
            if transcript:
                self._transcripts.append(f"### {check}\n\n{textwrap.indent(transcript, '    ')}")
            self._write()

    def _failures(self) -> list[str]:
        unfinished = [f"{check}: did not finish" for check in self._unfinished]
        return self._results[Status.FAILED] + unfinished

    def verdict(self) -> Verdict:
        if self._failures():
            return Verdict.FAILED
        return Verdict.INCOMPLETE if self._results[Status.SKIPPED] else Verdict.PASSED

    def summary(self) -> str:
        return (
            f"{self.verdict().name}: {len(self._results[Status.OK])} passed, "
            f"{len(self._failures())} failed, {len(self._results[Status.SKIPPED])} skipped, "
            f"in {time.monotonic() - self._started:.0f} s. GPU: {self.gpu}."
        )

    def _write(self) -> None:
        unseen = [f"{mib} MiB in {check}" for mib, check in sorted(self._unseen, reverse=True)]
        largest_first = [f"Largest: {line}" for line in unseen[:1]] + unseen[1:]
        figures = self._figures | {Topic.UNSEEN: largest_first}
        parts = [
            "# slurm-gpu-mem: GPU kit report",
            self.summary(),
            section("Failed", self._failures()),
            section("Skipped", self._results[Status.SKIPPED]),
            section("Skipped, as they are for another vendor", self._results[Status.OTHER_VENDOR]),
            *(section(topic.value, lines, "Not measured.") for topic, lines in figures.items()),
            section("Passed", self._results[Status.OK]),
            section("Time of each check", self._durations),
            "## Output of the checks that failed",
            *(self._transcripts or ["None."]),
        ]
        draft = self._path.with_suffix(".new")
        draft.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        draft.replace(self._path)
