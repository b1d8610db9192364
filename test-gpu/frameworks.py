"""Checks the guard under whichever of PyTorch, JAX and CuPy is installed, on a real GPU.

Usage: frameworks.py SGPUMEM. It runs itself under `sgpumem run` as a worker.
"""

import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import time
from typing import Any

LIMIT_MIB = 4096
STEP_MIB = 256
# Each framework's allocators, as the variables that choose them.
ALLOCATORS: dict[str, list[dict[str, str]]] = {
    "torch": [
        {},
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    ],
    "jax": [{}, {"XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async"}],
    "cupy": [{}, {"WORKER_CUPY_ASYNC": "1"}],
}


class Framework:
    """The little that the checks need of each framework."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = importlib.import_module(name)
        self.arrays: Any = importlib.import_module("jax.numpy") if name == "jax" else self.module
        if os.environ.get("WORKER_CUPY_ASYNC"):
            self.module.cuda.set_allocator(self.module.cuda.MemoryAsyncPool().malloc)

    def total_mib(self) -> int:
        if self.name == "torch":
            return int(self.module.cuda.get_device_properties(0).total_memory) >> 20
        if self.name == "jax":
            # JAX takes three quarters of the card.
            return int(self.module.devices("gpu")[0].memory_stats()["bytes_limit"] * 4 / 3) >> 20
        return int(self.module.cuda.runtime.memGetInfo()[1]) >> 20

    def ones(self, *shape: int) -> Any:
        where = {"device": "cuda"} if self.name == "torch" else {}
        array = self.arrays.ones(shape, dtype=self.arrays.float32, **where)
        float(array.reshape(-1)[0])  # Waits, so that a failure shows here.
        return array

    def fill(self) -> list[Any]:
        held: list[Any] = []
        try:
            while len(held) * STEP_MIB <= 2 * LIMIT_MIB:
                held.append(self.ones(STEP_MIB << 18))
        except (RuntimeError, MemoryError, ValueError) as error:
            if "memory" not in f"{type(error).__name__} {error}".lower():
                raise
        return held

    def steps_per_second(self) -> float:
        """Gradient descent on one linear layer, which allocates at each step."""
        inputs, weights = self.ones(2048, 2048) / 2048, self.ones(2048, 2048)
        start = 0.0
        for step in range(550):
            if step == 50:
                float(weights[0, 0])
                start = time.perf_counter()
            weights = weights - 1e-3 * (inputs.T @ (inputs @ weights - inputs))
        float(weights[0, 0])
        return 500 / (time.perf_counter() - start)


def work(name: str, task: str) -> None:
    """Prints one line of figures, and holds its memory until its input closes."""
    framework = Framework(name)
    if task == "train":
        print(framework.steps_per_second(), flush=True)
        return
    if task == "pair":
        framework.ones(1)
        with start([], name, "fill", {}) as sibling:
            _, sibling_mib = figures(sibling)
            held = framework.fill()
            print(sibling_mib, len(held) * STEP_MIB, flush=True)
            sys.stdin.read()
        return
    total, held = framework.total_mib(), framework.fill()
    print(total, len(held) * STEP_MIB, flush=True)
    sys.stdin.read()


def start(prefix: list[str], name: str, task: str, env: dict[str, str]) -> "subprocess.Popen[str]":
    command = [*prefix, sys.executable, __file__, "--worker", name, task]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env={**os.environ, **env})


def figures(worker: "subprocess.Popen[str]") -> list[float]:
    assert worker.stdout is not None
    return [float(word) for word in worker.stdout.readline().split()]


def used_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(int(line) for line in subprocess.check_output(query, text=True).split())


def expect(holds: bool, what: str) -> None:
    print("ok:" if holds else "FAILED:", what, flush=True)
    if not holds:
        sys.exit(1)


def check(name: str, guard: list[str]) -> None:
    idle = used_mib()
    for env in ALLOCATORS[name]:
        with start(guard, name, "fill", env) as worker:
            total, held = figures(worker)
            used = used_mib() - idle
        label = f"{name} {env or 'by default'}"
        expect(0.8 * LIMIT_MIB <= total <= LIMIT_MIB, f"{label} sees {total:.0f} MiB")
        expect(LIMIT_MIB / 2 <= held < LIMIT_MIB, f"{label} is out of memory at {held:.0f} MiB")
        expect(used <= LIMIT_MIB, f"{label} really uses {used} MiB")

    with start(guard, name, "pair", {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}) as worker:
        first, second = figures(worker)
        used = used_mib() - idle
    expect(first > 0 and used <= LIMIT_MIB, f"two hold {first:.0f} + {second:.0f}, use {used} MiB")

    speeds: dict[bool, list[float]] = {False: [], True: []}
    for guarded in [False, True] * 3:
        with start(guard if guarded else [], name, "train", {}) as worker:
            speeds[guarded] += figures(worker)
    bare, held_back = statistics.median(speeds[False]), statistics.median(speeds[True])
    print(f"{name} trains at {held_back:.0f} steps/s with the guard and {bare:.0f} without")


def main() -> None:
    if sys.argv[1] == "--worker":
        work(sys.argv[2], sys.argv[3])
        return
    for name in ALLOCATORS:
        if importlib.util.find_spec(name):
            check(name, [sys.argv[1], "run", "--limit", str(LIMIT_MIB), "--"])
        else:
            print(f"skipped: {name} is not installed")


if __name__ == "__main__":
    main()
