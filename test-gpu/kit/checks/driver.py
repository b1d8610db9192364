"""Checks that need the driver alone."""

import os
import platform
import re

from check import BIN, IS_SIMULATED, VENDOR, Check
from measured import GUARD, SHARE_MIB, SIDES, measure
from processes import Command
from report import Status, Topic

CLIENT = BIN / "gpu-client"


def card_sizes(line: str) -> list[int]:
    """The totals in a line of `gpu-client sizes`: two by CUDA or HSA, then any two by NVML."""
    return [int(word.split("/")[-1]) for word in line.split()]


def describe_machine(check: Check) -> None:
    libc = " ".join(platform.libc_ver())
    check.note(Topic.MACHINE, f"Linux {platform.release()}, {libc}, {os.cpu_count()} CPUs")
    check.note(Topic.MACHINE, f"Python {platform.python_version()}, user {os.geteuid()}")
    [sizes] = check.output([CLIENT, "sizes"])
    found = re.match(r"\d+/\d+ ", sizes) is not None
    check.expect(found, f"{VENDOR}'s libraries find a card: {sizes}")
    if found:
        check.session.card_mib = card_sizes(sizes)[0]
        check.session.report.gpu = "simulated" if IS_SIMULATED else "real"
    if IS_SIMULATED:
        check.record(Status.SKIPPED, "the driver is simulated, so nothing here shows a real one")
    if VENDOR != "NVIDIA":
        return
    query = "--query-gpu=name,driver_version,memory.total,memory.used"
    for card in check.output(["nvidia-smi", query, "--format=csv,noheader,nounits"]):
        check.note(Topic.MACHINE, f"Card, driver, MiB in all and in use: {card}")


def relay(check: Check, command: Command, topic: Topic, suffix: str = "") -> None:
    """Reports the results that a program prints, even one that then hangs."""
    statuses = {status.value: status for status in Status}
    process = check.start(command)
    check.attempt(lambda: check.finish(process))
    seen = set()
    for line in process.lines():
        word, _, text = line.partition(": ")
        if word == "note":
            check.note(topic, text + suffix)
        elif word in statuses:
            seen.add(statuses[word])
            check.record(statuses[word], text + suffix)
    if process.status() and Status.FAILED not in seen:
        check.record(Status.FAILED, f"`{process.command}` gave exit status {process.status()}")


def discovery(check: Check) -> None:
    relay(check, [BIN / "check-discovery"], Topic.MACHINE)


def kernel_cap(check: Check) -> None:
    relay(check, [BIN / "check-cap"], Topic.MACHINE)


def driver_rules(check: Check) -> None:
    relay(check, [BIN / "driver-rules"], Topic.OTHER)


def call_times(check: Check) -> None:
    for side, prefix in SIDES.items():
        relay(check, [*prefix, BIN / "time-calls"], Topic.CALLS, f", {side}")


def context(check: Check) -> None:
    # The client holds its context until its input closes: a second is the sampling window.
    # AMD's driver lists a process once it has any memory.
    word = "sync" if VENDOR == "NVIDIA" else "tiny"
    job: Command = ["sh", "-c", f'{{ echo {word}; sleep 1; }} | "$0" -', CLIENT]
    for side, prefix in SIDES.items():
        mib = measure(check, prefix, job).peak_mib
        check.expect(mib is not None, f"the driver lists a process by its pid, {side}")
        if mib is not None:
            check.note(Topic.CONTEXTS, f"A bare context, {side}: {mib} MiB")


def allocations(check: Check) -> None:
    [sizes] = check.output([*GUARD, CLIENT, "sizes"])
    check.expect(set(card_sizes(sizes)) == {SHARE_MIB}, f"the card has the share's size: {sizes}")
    kinds = {"NVIDIA": ["alloc", "async", "pool", "managed"], "AMD": ["alloc", "region", "mapped"]}
    for kind in kinds[VENDOR]:
        half = f"{kind}:{SHARE_MIB // 2 + 2}"
        for side, prefix in SIDES.items():
            got = check.output([*prefix, CLIENT, half, half, "free", "sync", half])
            expected = ["ok", "oom" if prefix else "ok", "ok", "ok", "ok"]
            check.expect(got == expected, f"{half} twice, a free, and again, {side}: {got}")


def nvidia_smi(check: Check) -> None:
    for side, prefix in SIDES.items():
        for options in [[], ["-q"]]:
            status = check.run([*prefix, "nvidia-smi", *options]).status()
            check.expect(status == 0, f"{' '.join(['nvidia-smi', *options])} runs {side}")
        query = ["--query-gpu=memory.total", "--format=csv,noheader,nounits"]
        mib = int(check.output([*prefix, "nvidia-smi", *query])[0])
        is_right = mib == SHARE_MIB if prefix else mib >= check.session.card_mib
        check.expect(is_right, f"it shows a card of {mib} MiB {side}")
