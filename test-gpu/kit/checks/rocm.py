"""Checks of what only AMD's cards have."""

import ctypes.util
from pathlib import Path

from check import BIN, Check, Skip
from driver import CLIENT, card_sizes
from measured import GUARD, SHARE_MIB

HIP_IN_ROCMS_FOLDER = Path("/opt/rocm/lib/libamdhip64.so")
GRANTED, REFUSED = "hipSuccess", "hipErrorOutOfMemory"


def hip(check: Check) -> None:
    library = ctypes.util.find_library("amdhip64")
    if not library and not HIP_IN_ROCMS_FOLDER.exists():
        raise Skip("HIP's library is not installed")
    env = {"HIP_LIBRARY": library or str(HIP_IN_ROCMS_FOLDER)}
    client, half = BIN / "hip-client", str(SHARE_MIB // 2 + 2)
    words = [half, half, f"fine:{half}", f"create:{half}", f"host:{half}"]
    bare = check.output([client, *words], env)
    check.expect(bare == [GRANTED] * 5, f"without the guard, each kind is granted: {bare}")
    sizes, *guarded = check.output([*GUARD, client, "sizes", *words], env)
    check.expect(card_sizes(sizes) == [SHARE_MIB] * 2, f"HIP sees the share's size: {sizes}")
    is_held = guarded == [GRANTED, REFUSED, REFUSED, REFUSED, GRANTED]
    check.expect(is_held, f"with it, all but host memory is refused at the share: {guarded}")


def figures(check: Check) -> None:
    """The watchdog takes any memory on another card for a trespass."""
    client = check.start([CLIENT, "alloc:1024", "-"])
    check.wait_on(client, "it has its memory", lambda: "ok" in client.lines())
    files = Path(f"/sys/class/kfd/kfd/proc/{client.pid}").glob("vram_*")
    *others, own = sorted(int(file.read_text()) for file in files) or [0]
    check.expect(own >= 1024 << 20, f"of a process's 1024 MiB, the kernel lists {own >> 20}")
    check.expect(not any(others), f"it lists nothing on the cards that it does not use: {others}")
