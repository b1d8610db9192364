"""Checks the guard against NVIDIA's real libcuda, whose exports and resolver work with no GPU."""

import ctypes
import json
import os
import re
import subprocess
import sys
import sysconfig
import unittest
from pathlib import Path

REPO = Path(__file__).resolve().parents[3]
GUARD = REPO / "build/common/libgpu_mem_guard.so"
DRIVERS = {major: REPO / f"build/cuda-{major}/cuda-compat/libcuda.so.1" for major in (12, 13)}
# It is newer than the newest driver that can be had.
TYPEDEFS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/include/cudaTypedefs.h"
VERSIONS = [major * 1000 + minor * 10 for major in range(2, 15) for minor in range(10)]
STREAM_FLAGS = [0, 1, 2]
TERMS = "version:2,step:0,card:,job_mib:100,step_mib:100,ledger:"


def exports(library):
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return set(re.findall(r" (cu[A-Z]\w+)(?:@\S+)?$", listing, re.MULTILINE))


def base_name(name):
    return name.split("_")[0]


def print_every_lookup(driver):
    """Each way to ask for each function, with the status and the file and symbol that came back."""

    class Place(ctypes.Structure):
        _fields_ = list(
            zip(["file", "base", "symbol", "address"], [ctypes.c_char_p, ctypes.c_void_p] * 2)
        )

    places, libc, cuda = {None: [None, None]}, ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")

    def place_of(address):
        if address not in places:
            place = Place()
            libc.dladdr(ctypes.c_void_p(address), ctypes.byref(place))
            places[address] = [Path(place.file.decode()).name, place.symbol.decode()]
        return places[address]

    names, answers = exports(driver), {}
    for name in names:
        answers[f"dlsym {name}"] = [0, *place_of(ctypes.cast(cuda[name], ctypes.c_void_p).value)]
    for resolver in "cuGetProcAddress", "cuGetProcAddress_v2":
        resolve = cuda[resolver]
        for name in {base_name(name) for name in names} | exports(GUARD):
            for version in VERSIONS:
                for flag in STREAM_FLAGS:
                    found, detail = ctypes.c_void_p(), ctypes.c_int()
                    arguments = ctypes.byref(found), version, ctypes.c_uint64(flag)
                    status = resolve(name.encode(), *arguments, ctypes.byref(detail))
                    answer = [[status, detail.value], *place_of(found.value)]
                    answers[f"{resolver} {name} {version} {flag}"] = answer
    print(json.dumps(answers))


def lookups(driver, **variables):
    env = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(driver.parent), **variables}
    command = [sys.executable, "-B", __file__, "--lookups", driver]
    return json.loads(subprocess.check_output(command, env=env))


class RealLibcuda(unittest.TestCase):
    def test_each_lookup_gives_the_wrapper_of_the_function_that_the_driver_gives(self):
        wrapped = exports(GUARD)
        for major, driver in DRIVERS.items():
            with self.subTest(major):
                bare = lookups(driver)
                guarded = lookups(driver, LD_PRELOAD=GUARD, SLURM_GPU_MEM_GUARD=TERMS)
                wrong = [
                    f"{lookup}: {guarded[lookup]} for {symbol}"
                    for lookup, (status, file, symbol) in bare.items()
                    if guarded[lookup]
                    != [status, GUARD.name if symbol in wrapped else file, symbol]
                ]
                self.assertEqual(wrong[:10], [])
                resolved = {bare[lookup][2] for lookup in bare if not lookup.startswith("dlsym")}
                self.assertEqual(wrapped & exports(driver) - resolved, set())
                print(f"CUDA {major}: {len(bare)} lookups, {len(wrapped & resolved)} wrappers")

    def test_each_function_is_wrapped_or_has_a_reason_not_to_be(self):
        wrapped = exports(GUARD)
        wrapped_bases = {base_name(name) for name in wrapped}
        real = set().union(*map(exports, DRIVERS.values()))
        declared = set(re.findall(r"PFN_(cu[A-Za-z0-9]+)_v\d", TYPEDEFS.read_text()))
        to_explain = {
            name if base_name(name) in wrapped_bases else base_name(name) for name in real - wrapped
        }
        _, *groups = (REPO / "crates/guard/unwrapped.txt").read_text().split("\n\n")
        self.assertTrue(all(group.startswith("# ") for group in groups), "a reason is missing")
        explained = re.sub(r"#.*", "", "\n".join(groups)).split()
        self.assertCountEqual(explained, to_explain | (declared - wrapped_bases))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--lookups"]:
        print_every_lookup(sys.argv[2])
    else:
        unittest.main()
