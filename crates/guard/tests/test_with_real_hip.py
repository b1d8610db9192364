"""Checks the guard against Debian's real HIP and HSA, and their headers. None of it needs a GPU.

`make test-driver` makes the image that has them, and copies them to build/rocm.
"""

import json
import re
import subprocess
import tempfile
import unittest
from fnmatch import fnmatch
from pathlib import Path

from headers import ALL_SOURCE, SOURCE, HeaderTest, aliases, constants, parameter_sizes, types_in

REPO = Path(__file__).resolve().parents[3]
ROCM = REPO / "build/rocm"
[HIP] = ROCM.glob("libamdhip64.so.*")
GUARD = REPO / "build/common/libgpu_mem_guard.so"
HSA = "libhsa-runtime64.so.1"
ABI = (SOURCE / "hsa_abi.rs").read_text()
OK, REFUSED = "hipSuccess", "hipErrorOutOfMemory"


def symbols(library, option):
    """Those of HSA, each with its version."""
    listed = subprocess.check_output(["nm", "--dynamic", option, library], text=True)
    return set(re.findall(r" (hsa_\w+)@+(\w+)$", listed, re.MULTILINE))


def names(versioned):
    return {name for name, _ in versioned}


HOOKS = symbols(GUARD, "--defined-only")
IMPORTS = symbols(HIP, "--undefined-only")


class Headers(HeaderTest):
    include_folder = ROCM
    preamble = "#include <hsa/hsa_ext_amd.h>"

    def test_constants_and_types(self):
        pairs = constants(ABI) + aliases(ABI)
        self.assertEqual(len(pairs), len(re.findall(r"^pub ", ABI, re.MULTILINE)))
        self.assert_agree(pairs)

    def test_parameters(self):
        text = "".join((ROCM / "hsa" / name).read_text() for name in ["hsa.h", "hsa_ext_amd.h"])
        text = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
        theirs = dict(re.findall(r"hsa_status_t\s+(?:HSA_API\s+)?(hsa_\w+)\s*\(([^;]*)\);", text))
        ours = re.findall(r"fn (hsa_\w+)\(([^)]*)\)\s*(?:=>|;)", ALL_SOURCE)
        self.assertLessEqual(names(HOOKS), {name for name, _ in ours})
        pairs = []
        for name, parameters in ours:
            # A comma inside brackets is one of a callback's own parameters.
            declarations = [one for one in re.split(r",(?![^(]*\))", theirs[name]) if one.strip()]
            pairs += parameter_sizes(name, types_in(parameters), declarations)
        self.assert_agree(pairs)


class Symbols(unittest.TestCase):
    def test_each_hook_has_the_version_of_the_runtimes_function(self):
        self.assertTrue(HOOKS)
        self.assertEqual(HOOKS - symbols(ROCM / HSA, "--defined-only"), set())

    def test_all_that_hip_imports_is_wrapped_or_has_a_reason(self):
        _, *groups = (REPO / "crates/guard/unwrapped-hsa.txt").read_text().split("\n\n")
        self.assertTrue(all(group.startswith("# ") for group in groups), "a reason is missing")
        patterns = re.sub(r"#.*", "", "\n".join(groups)).split()
        explained = {name for name in names(IMPORTS) if any(fnmatch(name, p) for p in patterns)}
        self.assertEqual(names(IMPORTS - HOOKS), explained)


class RealHip(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        client = REPO / "test-gpu/src/hip-client.c"
        subprocess.run(["cc", "-std=gnu17", client, "-o", cls.folder / "client"], check=True)
        cls.link_simulated_runtime()
        card = {"product": "AMD Instinct MI210", "memory_mib": 65520}
        gpus = [card | {"gpu_id": n + 1, "location": n << 8, "unique_id": n + 10} for n in range(3)]
        (cls.folder / "gpus.json").write_text(json.dumps({"amd_gpus": gpus}))

    @classmethod
    def link_simulated_runtime(cls):
        """With a function that does nothing for each of HIP's imports that it lacks."""
        simulated = REPO / "build/test" / HSA
        missing = names(IMPORTS - symbols(simulated, "--defined-only"))
        stubs = cls.folder / "stubs.c"
        stubs.write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in missing))
        options = f"-Wl,--version-script={simulated}.map,-soname,{HSA},-u,cuInit,--strip-debug"
        archive = REPO / "build/test/driver.a"
        command = ["cc", "-shared", "-fPIC", options, stubs, archive, "-o", cls.folder / HSA]
        subprocess.run(command, check=True)

    def run_client(self, words, **variables):
        settings = [f"--env={name}={value}" for name, value in variables.items()]
        mounts = [f"--volume={folder}:{folder}:ro" for folder in [self.folder, GUARD.parent]]
        docker = ["docker", "run", "--rm", "--network=none", f"--tmpfs={self.folder}/state"]
        (self.folder / "state").mkdir(exist_ok=True)
        command = [*docker, *mounts, *settings, f"--env=HIP_LIBRARY={HIP.name}"]
        command += ["slurm-gpu-mem-rocm", self.folder / "client", *words.split()]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(ran.returncode, 0, ran)
        return ran

    def on_simulated_cards(self, words, **variables):
        machine = {"LD_LIBRARY_PATH": self.folder, "SIMULATED_GPUS": self.folder / "gpus.json"}
        return self.run_client(words, **machine, **variables)

    def guarded(self, card=""):
        terms = f"version:2,step:0,card:{card},job_mib:4096,step_mib:4096,ledger:"
        return {"LD_PRELOAD": GUARD, "SLURM_GPU_MEM_GUARD": terms}

    def test_it_loads_under_the_guard_with_the_real_runtime(self):
        ran = self.run_client("cards 100", LD_DEBUG="bindings", **self.guarded())
        self.assertEqual(ran.stdout, "cards:\nhipErrorNoDevice\n")
        self.assertEqual(ran.stdout, self.run_client("cards 100").stdout)
        to_guard = rf"binding file \S*/(\S+) .* to {GUARD} .*`(hsa_\w+)'"
        expected = {(HIP.name, name) for name in names(IMPORTS & HOOKS)}
        self.assertEqual(set(re.findall(to_guard, ran.stderr)), expected)

    def test_it_reports_the_share_and_fails_with_its_usual_error(self):
        words = "sizes 3000 sizes 2000 fine:2000 create:2000 host:8000 free create:2000 5000"
        bare = self.on_simulated_cards(words).stdout.splitlines()
        self.assertEqual(bare, ["65520/65520 65520", OK, "62520/65520 65520", *[OK] * 7])
        ran = self.on_simulated_cards(words, **self.guarded("AMD-0000:00:00.0-1"))
        sizes = ["4096/4096 4096", OK, "1096/4096 4096"]
        self.assertEqual(ran.stdout.splitlines(), [*sizes, *[REFUSED] * 3, OK, OK, OK, REFUSED])
        self.assertIn("this job's share is 4096 MiB, of which it uses 3000", ran.stderr)

    def test_cudas_variable_filters_what_the_runtimes_has_left(self):
        def cards(of_runtime, of_cuda):
            filters = {"ROCR_VISIBLE_DEVICES": of_runtime, "CUDA_VISIBLE_DEVICES": of_cuda}
            return self.on_simulated_cards("cards", **filters).stdout.split()[1:]

        self.assertEqual(cards("1,2", "0,1"), ["0000:01:00.0", "0000:02:00.0"])
        # As Slurm's own plugin sets them.
        self.assertEqual(cards("1", "1"), [])


if __name__ == "__main__":
    unittest.main()
