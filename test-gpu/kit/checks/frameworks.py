"""Checks of PyTorch, JAX and CuPy. Each runs a job from jobs/ without the guard and with it."""

import importlib.util
import math
import sys
from collections.abc import Mapping

from check import Check, Skip
from measured import SHARE_MIB, Measured, measure_both, note_peak
from processes import Command
from report import Status, Topic

# The watchdog's default.
TOLERANCE_MIB = 128
# Otherwise JAX takes three quarters of whatever card it sees.
JAX_ON_DEMAND = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
ALLOCATORS: dict[str, dict[str, dict[str, str]]] = {
    "torch": {
        "default": {},
        "async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    },
    "jax": {
        name: {"XLA_PYTHON_CLIENT_ALLOCATOR": name}
        for name in ["default", "cuda_async", "platform", "vmm"]
    },
    "cupy": {name: {"KIT_CUPY_ALLOCATOR": name} for name in ["default", "async", "unpooled"]},
}


def require(framework: str) -> None:
    if not importlib.util.find_spec(framework):
        raise Skip(f"{framework} is not installed for {sys.executable}")


def memory_job(framework: str, task: str) -> Command:
    require(framework)
    return [sys.executable, "memory.py", framework, task, str(SHARE_MIB)]


def torch_job(task: str) -> Command:
    require("torch")
    return [sys.executable, "torch_features.py", task, str(SHARE_MIB)]


def expect_within_share(check: Check, guarded: Measured) -> None:
    device, peak = guarded.answer["device"], guarded.peak_mib
    if device == "gpu" and peak is None:
        check.record(Status.SKIPPED, "the driver never listed the job, so its real use is unknown")
    else:
        fits = peak is not None and peak <= SHARE_MIB + TOLERANCE_MIB
        check.expect_on(device, fits, f"it really used {peak} MiB of {SHARE_MIB}")


def context(check: Check, framework: str) -> None:
    bare, guarded = measure_both(check, memory_job(framework, "start"), JAX_ON_DEMAND)
    device = bare.answer["device"]
    check.note(Topic.MACHINE, f"{framework} {bare.answer['version']}, on the {device.upper()}")
    expect_within_share(check, guarded)
    if bare.peak_mib and guarded.peak_mib:
        sizes = f"{bare.peak_mib} MiB without the guard, {guarded.peak_mib} MiB with it"
        check.note(Topic.CONTEXTS, f"{framework} after one operation: {sizes}")


def allocator(check: Check, framework: str, env: Mapping[str, str]) -> None:
    bare, guarded = measure_both(check, memory_job(framework, "fill"), env, JAX_ON_DEMAND)
    device, unlimited = bare.answer["device"], bare.answer["held_mib"]
    size, held, again = (guarded.answer[key] for key in ["size_mib", "held_mib", "again_mib"])
    check.expect_on(device, unlimited > SHARE_MIB, f"without the guard it held {unlimited} MiB")
    if size is not None:
        check.expect_on(device, SHARE_MIB / 2 < size <= SHARE_MIB, f"it sees {size} MiB")
    check.expect_on(device, SHARE_MIB / 2 <= held < SHARE_MIB, f"with the guard it held {held} MiB")
    check.expect_on(device, again >= SHARE_MIB / 2, f"after freeing that, it held {again} MiB")
    expect_within_share(check, guarded)


def two_processes(check: Check, framework: str) -> None:
    bare, guarded = measure_both(check, memory_job(framework, "pair"), JAX_ON_DEMAND)
    device, unlimited = bare.answer["device"], bare.answer["held_mib"]
    check.expect_on(device, sum(unlimited) > SHARE_MIB, f"unguarded, they held {unlimited} MiB")
    held = guarded.answer["held_mib"]
    check.expect_on(device, all(held) and sum(held) < SHARE_MIB, f"guarded, they held {held} MiB")
    expect_within_share(check, guarded)


def torch_feature(check: Check, task: str, env: Mapping[str, str] | None = None) -> None:
    """Training with the feature gives what plain training gives, and the guard still holds."""
    bare, guarded = measure_both(check, torch_job(task), env)
    device, plain = bare.answer["device"], bare.answer["plain_loss"]
    losses = [bare.answer["loss"], guarded.answer["loss"]]
    agree = all(math.isclose(loss, plain, rel_tol=0.01) for loss in losses)
    what = f"the loss is {losses[0]:.4f} unguarded, {losses[1]:.4f} guarded, {plain:.4f} plain"
    check.expect_anywhere(device, agree, what)
    is_held = bare.answer["can_pass_share"] and not guarded.answer["can_pass_share"]
    check.expect_on(device, is_held, "afterwards, only the guarded job is refused a whole share")
    if "first_try" in guarded.answer:
        first_try = guarded.answer["first_try"]
        check.note(
            Topic.OTHER, f"{check.name}, in a full share on the {device.upper()}: {first_try}"
        )
        note_peak(check, guarded)
