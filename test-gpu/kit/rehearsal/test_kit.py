"""Runs the packed kit as its user would, inside the container that `rehearse` starts."""

import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import speed
from plan import STAGES
from report import Status

KIT = Path("/gpu-kit")
MACHINE = {
    "context_mib": 520,
    "gpus": [{"name": "NVIDIA H100 80GB HBM3", "minor": 0, "memory_mib": 81559}],
}
NO_GPU = "the program found no GPU, so this is not judged"
OTHER_VENDOR = "Skipped, as they are for another vendor"
NOBODY = 65534


def processes() -> set[str]:
    return set(filter(str.isdigit, os.listdir("/proc")))


def files() -> set[Path]:
    folders = ["/dev/shm", "/etc", "/root", "/run", "/tmp", "/var"]
    found = {path for folder in folders for path in Path(folder).rglob("*")}
    # The OpenMP in conda-forge's PyTorch leaves one of these for each forked data loader.
    return found - set(Path("/dev/shm").glob("__KMP_REGISTERED_LIB_*"))


def listening_addresses() -> set[str]:
    tables = [table.read_text() for table in Path("/proc/net").glob("tcp*")]
    rows = [row.split() for table in tables for row in table.splitlines()]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A"}


@dataclass
class Ran:
    status: int
    report: str

    def section(self, title: str) -> list[str]:
        text = self.report.split(f"\n## {title}\n")[1].split("\n## ")[0]
        return re.findall(r"^- (.*)", text, re.MULTILINE)

    def checks(self, title: str) -> set[str]:
        return {line.split(":")[0] for line in self.section(title)}


class Rehearsal(unittest.TestCase):
    maxDiff = None

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir="/srv"))
        self.report = self.folder / "out/gpu-kit-report.md"
        for folder in [self.folder, self.folder / "state"]:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o777)
        (self.folder / "gpus.json").write_text(json.dumps(MACHINE))
        self.kit = KIT
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": "/root",
            "OUT": str(self.report.parent),
            "LD_LIBRARY_PATH": "/driver",
            "SIMULATED_GPUS": str(self.folder / "gpus.json"),
            "CXX": f"{sys.prefix}/bin/x86_64-conda-linux-gnu-g++",
            "NVCC_PREPEND_FLAGS": f"-ccbin={sys.prefix}/bin/x86_64-conda-linux-gnu-g++",
        }

    def replace(self, path: str, script: str) -> None:
        """Breaks one program, in a copy of the kit."""
        if self.kit == KIT:
            self.kit = shutil.copytree(KIT, self.folder / "gpu-kit")
        (self.kit / path).write_text(f"#!/bin/sh\n{script}\n")
        (self.kit / path).chmod(0o755)

    def without_frameworks(self) -> None:
        subprocess.run(
            [sys.executable, "-m", "venv", "--without-pip", self.folder / "venv"], check=True
        )
        self.env["PYTHON"] = str(self.folder / "venv/bin/python")

    def run_kit(
        self,
        *arguments: str,
        user: int = 0,
        meanwhile: Callable[[subprocess.Popen[bytes]], None] = lambda _: None,
    ) -> Ran:
        """However a run goes, it leaves its report and nothing else."""
        before = processes(), files()
        command = [str(self.kit / "run"), *arguments]
        with subprocess.Popen(command, env=self.env, user=user, stdout=subprocess.DEVNULL) as kit:
            meanwhile(kit)
        shutil.copy(self.report, f"/reports/{self.id().split('.')[-1]}.md")
        self.assertEqual((processes() - before[0], files() ^ before[1]), (set(), set()))
        self.assertEqual(list(self.report.parent.iterdir()), [self.report])
        return Ran(kit.returncode, self.report.read_text())

    def wait_for_result(self, kit: subprocess.Popen[bytes], text: str) -> None:
        while not (self.report.exists() and text in self.report.read_text()):
            self.assertIsNone(kit.poll(), f"the kit ended without saying {text}")
            time.sleep(0.05)

    @unittest.skipIf(os.environ.get("QUICK"), "QUICK leaves out the frameworks' jobs")
    def test_a_whole_run(self) -> None:
        self.assertEqual([shutil.which(name) for name in ["srun", "munge", "ip"]], [None] * 3)
        ran = self.run_kit(str(KIT))
        print(ran.report.splitlines()[2], file=sys.stderr)
        self.assertEqual(ran.section("Failed"), [], ran.report)
        self.assertEqual(ran.status, 3)
        self.assertRegex(ran.report, r"INCOMPLETE: .* GPU: simulated\.")

        # What needs only the driver passes. The rest runs to its end, and is no pass.
        on_the_driver = {"machine", "discovery", "context", "allocations", "nvidia-smi"}
        on_the_driver |= {"call-times", "cluster", "driver-rules"}
        self.assertEqual(ran.checks("Passed"), on_the_driver)
        every_check = {planned.name for stage in STAGES for planned in stage}
        not_judged = {line.split(":")[0] for line in ran.section("Skipped") if NO_GPU in line}
        elsewhere = {"kernel-cap", "hip", "kfd"}
        self.assertEqual(not_judged, every_check - on_the_driver - elsewhere | {"cluster"})
        self.assertEqual(ran.checks(OTHER_VENDOR), {"hip", "kfd"})
        self.assertIn("kernel-cap: there is no cap here: the NVIDIA driver is 580", ran.report)
        self.assertIn("`srun --gres=gpu_mem:8G python train.py` brings the loss", ran.report)
        for result in [
            "a greedy job is refused",
            "an evader is ended",
            "two training jobs",
            "with no job left",
        ]:
            self.assertIn(f"cluster: {result}", "\n".join(ran.section("Passed")))

        self.assertIn("A bare context, with the guard: 520 MiB", ran.section("Context sizes"))
        self.assertIn("Largest: 0 MiB in context", ran.section("Growth that the guard did not see"))
        self.assertIn("nvmlDeviceGetComputeRunningProcesses_v2", ran.checks("Time of each call"))
        self.assertEqual(len(ran.section("Training speed")), 3)

    def with_an_amd_card(self) -> None:
        card = {"product": "AMD Instinct MI210", "gpu_id": 24248, "minor": 128, "location": 25344}
        sizes = {"memory_mib": 65520, "card_mib": 65520, "reserved_mib": 392}
        machine = {"context_mib": 150, "fault": "not_loaded", "amd_gpus": [card | sizes]}
        (self.folder / "gpus.json").write_text(json.dumps(machine))
        Path("/dev/dri").mkdir()
        for device in ["/dev/kfd", "/dev/dri/renderD128"]:
            os.mknod(device, stat.S_IFCHR | 0o666, os.stat("/dev/null").st_rdev)
        self.addCleanup(subprocess.run, ["sh", "-c", "rm -r /dev/kfd /dev/dri /sys/class/*"])
        command = ["/driver/simulated-kfd", "sh", "-c", "echo; read -r _"]
        kernel = subprocess.Popen(
            command, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.addCleanup(kernel.communicate)
        assert kernel.stdout
        kernel.stdout.readline()

    def test_a_run_on_an_amd_card(self) -> None:
        self.with_an_amd_card()
        self.without_frameworks()
        ran = self.run_kit()
        self.assertEqual((ran.status, ran.section("Failed")), (3, []), ran.report)
        passed = {"machine", "discovery", "context", "allocations", "kfd", "cluster"}
        self.assertEqual(ran.checks("Passed"), passed)
        self.assertIn("cluster: an evader is ended", "\n".join(ran.section("Passed")))
        of_nvidia = {"nvidia-smi", "call-times", "driver-rules", "stack-limit", "stack-launch"}
        self.assertEqual(ran.checks(OTHER_VENDOR), of_nvidia | {"cluster"})
        self.assertLessEqual({"hip", "kernel-cap"}, ran.checks("Skipped"))

    def test_failures_are_carried_past_and_reported(self) -> None:
        self.replace(
            "bin/check-discovery", "echo 'ok: so far'; echo the last words >&2; kill -SEGV $$"
        )
        self.replace("bin/time-calls", "true")
        self.replace("slurm/bin/slurmd", "exit 1")
        self.replace("bin/driver-rules", "echo 'FAILED: a rule'; echo 'note: a figure'; exit 1")
        self.replace("jobs/memory.py", "raise SystemExit(9)")
        broken = {"discovery", "call-times", "cluster", "driver-rules", "cupy-context"}
        ran = self.run_kit(*broken, "nvidia-smi")
        self.assertEqual((ran.status, ran.checks("Failed")), (1, broken))
        self.assertIn("nvidia-smi", ran.checks("Passed"))
        self.assertIn("driver-rules: a rule", ran.section("Failed"))
        self.assertIn("a figure", ran.section("Other figures"))
        self.assertIn("    the last words", ran.report)

    def test_a_product_that_enforces_nothing_fails(self) -> None:
        real = f'exec {KIT}/bin/sgpumem "$@"'
        idle_watchdog = "echo watching >&2; exec sleep 600 9</dev/nvidia0"
        cases = f'run) shift 4; exec "$@";; watch) {idle_watchdog};; *) {real};;'
        self.replace("bin/sgpumem", f"case $1 in {cases} esac")
        self.replace("lib/slurm-gpu-mem/libgpu_mem_guard.so", "")
        self.without_frameworks()
        ran = self.run_kit("allocations", "nvidia-smi", "cluster")
        self.assertEqual(ran.checks("Failed"), {"allocations", "nvidia-smi", "cluster"})
        for result in ["a greedy job is refused", "an evader still runs", "with no job left"]:
            self.assertIn(f"cluster: {result}", "\n".join(ran.section("Failed")))

    def test_a_framework_that_passes_its_share_fails(self) -> None:
        unlimited = {"device": "gpu", "size_mib": 81559, "held_mib": 4352, "again_mib": 2048}
        self.replace("jobs/memory.py", f"print({json.dumps(unlimited)!r})")
        ran = self.run_kit("cupy-allocator-default")
        failures = [line.split(": ")[1] for line in ran.section("Failed")]
        self.assertEqual(failures, ["it sees 81559 MiB", "with the guard it held 4352 MiB"])

    def test_a_hang_ends_in_time_with_a_report(self) -> None:
        self.replace("bin/driver-rules", "echo 'ok: so far'; setsid sleep 600 & sleep 600")
        started = time.monotonic()
        ran = self.run_kit("--seconds=18", "driver-rules", "torch-speed")
        self.assertLess(time.monotonic() - started, 18)
        self.assertEqual(ran.status, 1)
        self.assertIn("driver-rules: so far", ran.section("Passed"))
        self.assertRegex(
            "\n".join(ran.section("Failed")), "rules: out of time.*\ntorch-speed: not run"
        )

    def test_the_cluster_is_private_and_an_interruption_clears_it_up(self) -> None:
        def interrupt(kit: subprocess.Popen[bytes]) -> None:
            self.wait_for_result(kit, "is told its peak use")
            self.assertIn("cluster: did not finish", self.report.read_text())
            self.assertEqual(listening_addresses(), {"0100007F"})
            kit.send_signal(signal.SIGINT)

        # As inside a job of an installed Slurm, whose node has records of its own.
        self.env |= {"SLURM_CONF": "/etc/slurm/slurm.conf", "SLURM_JOB_ID": "7"}
        Path("/run/slurm-gpu-mem/n1/7").mkdir(parents=True)
        self.addCleanup(shutil.rmtree, "/run/slurm-gpu-mem")
        ran = self.run_kit("cluster", meanwhile=interrupt)
        self.assertEqual((ran.status, ran.checks("Failed")), (1, {"cluster"}))
        self.assertIn(
            "cluster: a job runs in a share, and is told its peak use", ran.section("Passed")
        )

    def test_without_root_or_frameworks_the_rest_runs(self) -> None:
        self.without_frameworks()
        ran = self.run_kit("allocations", "cluster", "jax-*", user=NOBODY)
        self.assertEqual((ran.status, ran.checks("Passed")), (3, {"machine", "allocations"}))
        self.assertIn("cluster: the cluster needs root", ran.section("Skipped"))
        self.assertIn("jax-speed: jax is not installed", ran.report)

    def test_without_a_gpu_nothing_passes(self) -> None:
        del self.env["LD_LIBRARY_PATH"], self.env["SIMULATED_GPUS"]
        ran = self.run_kit()
        self.assertEqual((ran.status, ran.section("Passed")), (1, []))
        self.assertIn("GPU: none found", ran.report)

    def test_growth_behind_the_guards_back_is_measured(self) -> None:
        client, use = KIT / "bin/gpu-client", self.folder / "use.json"
        # The second client makes a context and takes 100 MiB, and the guard sees neither.
        script = (
            f"(echo sync; sleep 2) | {client} - & (echo alloc:100; sleep 2) | {client} bypass -"
        )
        guard = [KIT / "bin/sgpumem", "run", "--limit", "4G", "--"]
        command = [*guard, KIT / "bin/measure-use", use, "sh", "-c", script]
        subprocess.run(list(map(str, command)), env=self.env, check=True, stdout=subprocess.DEVNULL)
        self.assertEqual(json.loads(use.read_text()), {"peak_mib": 1140, "unseen_mib": 620})

    def test_speed_is_decided_by_the_guard_and_not_by_noise(self) -> None:
        def status(guarded: float, spread: float) -> Status:
            like = [1 - spread, 1, 1, 1 + spread]
            speeds = like + [speed * guarded for speed in like]
            # The card's clock falls by a tenth meanwhile, and one turn is interrupted.
            rounds = [[speed * (100 - turn) for speed in speeds] for turn in range(speed.ROUNDS)]
            rounds[3][-1] /= 2
            return speed.compare(rounds).status()

        self.assertEqual(status(guarded=0.999, spread=0.001), Status.OK)
        self.assertEqual(status(guarded=0.99, spread=0.001), Status.FAILED)
        self.assertEqual(status(guarded=0.999, spread=0.02), Status.SKIPPED)
        self.assertEqual(status(guarded=0.99, spread=0.02), Status.SKIPPED)


if __name__ == "__main__":
    unittest.main()
