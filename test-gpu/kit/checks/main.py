"""Checks slurm-gpu-mem on this machine's first GPU, which must be idle.

The report goes to $OUT, or to the current folder. The exit status is 0 if everything passed,
1 if anything failed, and 3 if nothing failed but something was skipped.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from check import VENDOR, Check, Failure, OtherVendor, Session
from plan import MACHINE, STAGES, Planned
from processes import adopt_orphans, end_descendants
from report import Report, Status

SECONDS_TO_CLEAR_UP = 15
# An unguarded job passes the share, and JAX rounds that up.
MIB_PER_LANE = 10240
MOST_LANES = 8
# They would tie a job to the caller's Slurm, or choose its allocator.
FOREIGN_VARIABLES = ("SLURM", "SRUN_", "SINFO_", "SQUEUE_", "SCANCEL_", "PYTORCH_", "XLA_PYTHON_")


def environment(folder: Path) -> dict[str, str]:
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_VARIABLES)
    }
    caches = ["CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "PYTHONPYCACHEPREFIX", "TRITON_HOME"]
    return {
        **inherited,
        **{name: str(folder / name.lower()) for name in caches},
        "TMPDIR": str(folder),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CUDA_VISIBLE_DEVICES": "0",
        "ROCR_VISIBLE_DEVICES": "0",
        "PYTHONDONTWRITEBYTECODE": "",
    }


def leave_out(check: Check, reason: str) -> None:
    raise Failure(f"not run: {reason}")


def leave_to_its_vendor(check: Check, vendor: str | None) -> None:
    raise OtherVendor(vendor)


def perform(session: Session, planned: Planned) -> None:
    work = planned.work
    if planned.only_for not in (None, VENDOR):
        work = partial(leave_to_its_vendor, vendor=planned.only_for)
    elif time.monotonic() >= session.deadline:
        work = partial(leave_out, reason="the run was out of time, or was interrupted")
    elif planned is not MACHINE and not session.card_mib:
        work = partial(leave_out, reason="no GPU was found")
    Check(session, planned.name, planned.seconds).perform(work)


def run_stages(session: Session, stages: list[list[Planned]]) -> None:
    def wind_up(*_: object) -> None:
        session.deadline = 0

    for number in [signal.SIGHUP, signal.SIGINT, signal.SIGTERM]:
        signal.signal(number, wind_up)
    adopt_orphans()
    stuck: list[int] = []
    for stage in stages:
        lanes = min(MOST_LANES, len(os.sched_getaffinity(0)), session.card_mib // MIB_PER_LANE)
        with ThreadPoolExecutor(max(lanes, 1)) as pool:
            pool.map(partial(perform, session), stage)
        stuck = end_descendants()
    if stuck:
        session.report.add("clearing up", Status.FAILED, f"processes {stuck} would not end")


def main() -> int:
    every_name = [planned.name for stage in STAGES for planned in stage]
    parser = argparse.ArgumentParser("run", description=__doc__, epilog=" ".join(every_name))
    parser.add_argument("checks", nargs="*", default=["*"], help="names or patterns, as 'jax-*'")
    parser.add_argument("--seconds", type=int, default=480, help="the time for the whole run")
    options = parser.parse_args()
    if options.seconds <= SECONDS_TO_CLEAR_UP:
        parser.error(f"--seconds must be over {SECONDS_TO_CLEAR_UP}, which are kept to clear up")
    chosen = {MACHINE.name}
    for pattern in options.checks:
        matches = [name for name in every_name if fnmatch(name, pattern)]
        if not matches:
            parser.error(f"there is no check {pattern}; --help lists them")
        chosen.update(matches)

    # Should the kit itself hang, this ends it, and the report lists what did not finish.
    signal.alarm(options.seconds)
    deadline = time.monotonic() + options.seconds - SECONDS_TO_CLEAR_UP
    path = Path(os.environ.get("OUT") or ".", "gpu-kit-report.md").absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        report = Report(path, [name for name in every_name if name in chosen])
    except OSError as error:
        parser.error(f"cannot write {path}: {error.strerror}; set OUT to another folder")
    if left_out := [name for name in every_name if name not in chosen]:
        report.add("not chosen", Status.SKIPPED, " ".join(left_out))
    stages = [[planned for planned in stage if planned.name in chosen] for stage in STAGES]
    with tempfile.TemporaryDirectory(prefix="gpu-kit-") as folder:
        run_stages(Session(report, Path(folder), environment(Path(folder)), deadline), stages)
    print(f"{report.summary()}\nThe report is {path}")
    return report.verdict().value


if __name__ == "__main__":
    sys.exit(main())
