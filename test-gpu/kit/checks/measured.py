"""Runs a job with or without the guard, while the driver is asked what it really holds."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from check import BIN, Check, Failure
from processes import Answer, Command, answers
from report import Topic

SHARE_MIB = 4096
GUARD: Command = [BIN / "sgpumem", "run", "--limit", str(SHARE_MIB), "--"]
SIDES: dict[str, Command] = {"without the guard": [], "with the guard": GUARD}


@dataclass
class Measured:
    answer: Answer
    # None if the driver never listed the job.
    peak_mib: int | None


def measure(
    check: Check, prefix: Command, job: Command, env: Mapping[str, str] | None = None
) -> Measured:
    file = check.folder / "use.json"
    printed = answers(check.output([*prefix, BIN / "measure-use", file, *job], env))
    use = json.loads(file.read_text())
    if use["unseen_mib"] is not None:
        check.session.report.note_unseen(check.name, use["unseen_mib"])
    return Measured(printed[-1] if printed else {}, use["peak_mib"])


def note_peak(check: Check, guarded: Measured) -> None:
    if guarded.peak_mib:
        figure = f"up to {guarded.peak_mib} MiB in use, in a share of {SHARE_MIB}"
        check.note(Topic.OTHER, f"{check.name}: {figure}")


def measure_both(
    check: Check,
    job: Command,
    env: Mapping[str, str] | None = None,
    unguarded_env: Mapping[str, str] | None = None,
) -> tuple[Measured, Measured]:
    """Without the guard, then with it. Both run whatever happens, to show whose fault it is."""
    runs, failures = [], []
    for side, prefix in SIDES.items():
        # Each side compiles for itself.
        cache = check.folder / side.replace(" ", "-")
        variables = {"TORCHINDUCTOR_CACHE_DIR": str(cache), **(env or {})}
        if not prefix:
            variables.update(unguarded_env or {})
        try:
            runs.append(measure(check, prefix, job, variables))
        except Failure as failure:
            failures.append(f"{side}: {failure}")
    if failures:
        raise Failure("; ".join(failures))
    bare, guarded = runs
    if guarded.answer["device"] != bare.answer["device"]:
        raise Failure(f"the guard changed the device to {guarded.answer['device']}")
    return bare, guarded
