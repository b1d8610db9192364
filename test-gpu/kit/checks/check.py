"""What a check works with: programs, a deadline, and its part of the report."""

import os
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from processes import POLL_SECONDS, Answer, Command, Process, answers, tail
from report import Report, Status, Topic

KIT = Path(__file__).resolve().parents[1]
BIN = KIT / "bin"
JOBS = KIT / "jobs"
# The simulated driver has no card without this variable.
IS_SIMULATED = "SIMULATED_GPUS" in os.environ
# By the rule of gpu-client: a machine with both vendors' drivers has NVIDIA's checked.
VENDOR = (
    "AMD" if Path("/dev/kfd").exists() and not Path("/proc/driver/nvidia").exists() else "NVIDIA"
)


class Failure(Exception):
    """The check cannot go on."""


class Skip(Exception):
    """The machine lacks something that the check needs."""


class OtherVendor(Exception):
    """The check is for the cards of the vendor that this names."""


def only_for(vendor: str) -> None:
    if vendor != VENDOR:
        raise OtherVendor(vendor)


@dataclass
class Session:
    """What the checks of one run share."""

    report: Report
    folder: Path
    env: dict[str, str]
    deadline: float
    card_mib: int = 0


class Check:
    def __init__(self, session: Session, name: str, seconds: float) -> None:
        self.session = session
        self.name = name
        self.folder = Path(tempfile.mkdtemp(dir=session.folder))
        self._started = time.monotonic()
        self._deadline = self._started + seconds
        self._processes: list[Process] = []
        self._statuses: set[Status] = set()

    def record(self, status: Status, what: str) -> None:
        self._statuses.add(status)
        self.session.report.add(self.name, status, what)

    def expect(self, holds: bool, what: str) -> None:
        self.record(Status.OK if holds else Status.FAILED, what)

    def expect_on(self, device: str, holds: bool, what: str) -> None:
        """For what a program can show only if it ran on the GPU."""
        if device == "gpu":
            self.expect(holds, what)
        else:
            self.record(Status.SKIPPED, f"the program found no GPU, so this is not judged: {what}")

    def expect_anywhere(self, device: str, holds: bool, what: str) -> None:
        """For what must hold on any device, though only a GPU makes it a pass."""
        if holds:
            self.expect_on(device, holds, what)
        else:
            self.record(Status.FAILED, what)

    def note(self, topic: Topic, figure: str) -> None:
        self.session.report.note(topic, figure)

    def seconds_left(self) -> float:
        return min(self._deadline, self.session.deadline) - time.monotonic()

    def wait_until(self, what: str, condition: Callable[[], object]) -> None:
        while not condition():
            if self.seconds_left() <= 0:
                raise Failure(f"out of time, waiting until {what}")
            time.sleep(POLL_SECONDS)

    def holds_within(self, seconds: float, condition: Callable[[], bool]) -> bool:
        deadline = time.monotonic() + seconds
        self.wait_until(f"{seconds} s pass", lambda: condition() or time.monotonic() > deadline)
        return condition()

    def start(self, command: Command, env: Mapping[str, str] | None = None) -> Process:
        if self.seconds_left() <= 0:
            raise Failure("out of time")
        log = self.folder / str(len(self._processes))
        try:
            process = Process(command, {**self.session.env, **(env or {})}, JOBS, log)
        except OSError as error:
            raise Failure(f"cannot run {command[0]}: {error.strerror}") from error
        self._processes.append(process)
        return process

    def finish(self, process: Process) -> Process:
        process.close_input()
        self.wait_until(f"`{process.command}` ends", lambda: process.status() is not None)
        return process

    def run(self, command: Command, env: Mapping[str, str] | None = None) -> Process:
        return self.finish(self.start(command, env))

    def output(self, command: Command, env: Mapping[str, str] | None = None) -> list[str]:
        process = self.run(command, env)
        if process.status() != 0:
            raise Failure(f"`{process.command}` gave exit status {process.status()}")
        return process.lines()

    def wait_on(self, process: Process, what: str, condition: Callable[[], object]) -> None:
        """Waits for something that cannot happen once the process has ended."""
        self.wait_until(what, lambda: process.status() is not None or condition())
        if not condition():
            raise Failure(f"`{process.command}` ended with status {process.status()} before {what}")

    def wait_for_answers(self, job: Process, count: int) -> list[Answer]:
        self.wait_on(job, f"answer {count} comes", lambda: len(answers(job.lines())) >= count)
        return answers(job.lines())

    def attempt(self, work: Callable[[], object]) -> None:
        """Reports whatever stops `work`, and carries on."""
        try:
            work()
        except Skip as reason:
            self.record(Status.SKIPPED, str(reason))
        except OtherVendor as vendor:
            part = getattr(work, "__name__", "").replace("_", " ").strip("<>")
            what = f"it is for {vendor}'s cards"
            self.record(Status.OTHER_VENDOR, what if part == "lambda" else f"{part}: {what}")
        except Failure as reason:
            self.record(Status.FAILED, str(reason))
        except Exception:  # noqa: BLE001
            self.record(Status.FAILED, f"the kit itself failed: {traceback.format_exc()!r}")

    def kill_processes(self) -> None:
        for process in self._processes:
            process.kill()

    def _transcript(self) -> str:
        # A command that was polled appears once for each answer that it gave.
        programs = dict.fromkeys(process.transcript() for process in self._processes)
        logs = ["\n".join([f"{log.name}:", *tail(log)]) for log in self.folder.glob("*.log")]
        return "\n\n".join([*programs, *logs])

    def perform(self, work: Callable[["Check"], None]) -> None:
        self.attempt(lambda: work(self))
        if not self._statuses:
            self.record(Status.FAILED, "it gave no result")
        self.kill_processes()
        transcript = self._transcript() if Status.FAILED in self._statuses else ""
        self.session.report.finish(self.name, time.monotonic() - self._started, transcript)
