"""Every check, in order, with the seconds that it may take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import driver
import frameworks
import rocm
import sharing
import speed
import stack
from check import Check
from frameworks import ALLOCATORS, torch_feature


@dataclass
class Planned:
    name: str
    seconds: float
    work: Callable[[Check], None]
    only_for: str | None = None


MACHINE = Planned("machine", 30, driver.describe_machine)

SIDE_BY_SIDE = [
    Planned("torch-compile", 150, partial(torch_feature, task="compile")),
    *(
        Planned(f"torch-graph-{name}", 90, partial(torch_feature, task="graph", env=env))
        for name, env in ALLOCATORS["torch"].items()
    ),
    Planned("torch-cudnn", 90, partial(torch_feature, task="cudnn")),
    Planned("torch-loader", 90, partial(torch_feature, task="loader")),
    Planned("stack-limit", 60, stack.by_limit, only_for="NVIDIA"),
    Planned("stack-launch", 60, stack.by_launch, only_for="NVIDIA"),
    *(
        Planned(
            f"{name}-allocator-{kind}", 90, partial(frameworks.allocator, framework=name, env=env)
        )
        for name, allocators in ALLOCATORS.items()
        for kind, env in allocators.items()
    ),
    *(
        Planned(f"{name}-{kind}", 90, partial(work, framework=name))
        for name in ALLOCATORS
        for kind, work in [("pair", frameworks.two_processes), ("context", frameworks.context)]
    ),
]

# The checks of one stage may run at once. What matters most comes first, in case time runs out.
STAGES = [
    [MACHINE],
    [
        Planned("discovery", 30, driver.discovery),
        Planned("context", 30, driver.context),
        Planned("allocations", 45, driver.allocations),
        Planned("nvidia-smi", 30, driver.nvidia_smi, only_for="NVIDIA"),
        Planned("hip", 30, rocm.hip, only_for="AMD"),
        Planned("kfd", 30, rocm.figures, only_for="AMD"),
    ],
    [Planned("kernel-cap", 45, driver.kernel_cap)],
    [Planned("call-times", 30, driver.call_times, only_for="NVIDIA")],
    [Planned("cluster", 180, sharing.side_by_side)],
    [Planned("driver-rules", 100, driver.driver_rules, only_for="NVIDIA")],
    [Planned("torch-speed", 90, partial(speed.training, framework="torch"))],
    SIDE_BY_SIDE,
    [Planned("jax-speed", 60, partial(speed.training, framework="jax"))],
    [Planned("cupy-speed", 60, partial(speed.training, framework="cupy"))],
]
