"""A Slurm cluster of one node, run from the kit's own files.

It has its own config, munge key, ports, folders and node name, and uses no cgroup, so it cannot
meet an installed Slurm. It needs no namespace, which some GPU machines do not allow.
"""

import contextlib
import os
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from check import BIN, KIT, Check, Failure, Skip
from processes import Command, Process, end_descendants
from report import Topic

SLURM = KIT / "slurm"
# Where the product keeps each node's records.
RECORDS = Path("/run/slurm-gpu-mem")
INDEX = RECORDS / ".index"
SECONDS_TO_START = 20


def free_ports() -> tuple[int, int]:
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        return one.getsockname()[1], two.getsockname()[1]


class Cluster:
    def __init__(self, check: Check) -> None:
        self.check = check
        self.node = f"gpu-kit-{secrets.token_hex(4)}"
        self.daemons: dict[str, Process] = {}
        self._folder = check.folder
        self._env = {
            "PATH": f"{self._folder}/bin:{SLURM}/bin:{BIN}:{check.session.env['PATH']}",
            "SLURM_CONF": f"{self._folder}/slurm.conf",
            "SLURMD_NODENAME": self.node,
        }

    def srun(self, share_gib: int, *command: str | Path) -> Process:
        return self.check.start(["srun", f"--gres=gpu_mem:{share_gib}G", *command], self._env)

    def output(self, *command: str) -> list[str]:
        return self.check.output(command, self._env)

    def sgpumem(self, *arguments: str) -> Process:
        # It calls the controller through Slurm's library, not through Slurm's programs.
        loopback = {"LD_PRELOAD": f"{SLURM}/lib/libloopback.so"}
        return self.check.run(["sgpumem", *arguments], self._env | loopback)

    def _write(self, name: str, *lines: str) -> None:
        (self._folder / name).write_text("".join(f"{line}\n" for line in lines))

    def _configure(self) -> None:
        folder, (controller_port, node_port) = self._folder, free_ports()
        for name in ["bin", "spool", "state"]:
            (folder / name).mkdir()
        # A link would lead out of a virtual environment.
        self._write("bin/python", "#!/bin/sh", f'exec {shlex.quote(sys.executable)} "$@"')
        (folder / "bin/python").chmod(0o755)
        self._write("munge.key", secrets.token_hex(64))
        (folder / "munge.key").chmod(0o600)

        [version] = self.output("slurmd", "-V")
        self.check.note(Topic.MACHINE, version)
        # Older releases cannot disable it, and leave version 1 alone unless a plugin asks for it.
        cgroups = "disabled" if version.split()[-1] >= "24.05" else "cgroup/v1"
        self._write("cgroup.conf", f"CgroupPlugin={cgroups}")
        self._write("gpu_mem.conf", f"GuardPath={KIT}/lib/slurm-gpu-mem/libgpu_mem_guard.so")
        printed = {
            name: self.output("sgpumem", "config", "--node", self.node, "--only", name)
            for name in ["slurm.conf", "gres.conf"]
        }
        self._write("gres.conf", *printed["gres.conf"])
        self._write(
            "slurm.conf",
            "ClusterName=gpu-kit",
            "SlurmctldHost=localhost",
            f"SlurmctldPort={controller_port}",
            f"SlurmdPort={node_port}",
            f"AuthInfo=socket={folder}/munge.socket",
            f"PluginDir={KIT}/plugins:{SLURM}/lib",
            f"PlugStackConfig={KIT}/plugins/plugstack.conf",
            f"StateSaveLocation={folder}/state",
            f"SlurmdSpoolDir={folder}/spool",
            f"SlurmctldPidFile={folder}/slurmctld.pid",
            f"SlurmdPidFile={folder}/slurmd.pid",
            f"SlurmctldLogFile={folder}/slurmctld.log",
            f"SlurmdLogFile={folder}/slurmd.log",
            "ProctrackType=proctrack/linuxproc",
            "TaskPlugin=task/none",
            "MpiDefault=none",
            "MailProg=/bin/true",
            # A virtual machine's memory and CPUs can change while it runs.
            "SlurmdParameters=config_overrides",
            "SelectTypeParameters=CR_Core",
            *printed["slurm.conf"],
            # Jobs may share cores, so that only GPU memory decides what runs side by side.
            "PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:8",
        )

    def _start_daemon(self, command: Command, is_ready: Callable[[], bool]) -> None:
        name = str(command[0])
        daemon = self.daemons[name] = self.check.start(command, self._env)
        in_time = self.check.holds_within(
            SECONDS_TO_START, lambda: daemon.status() is not None or is_ready()
        )
        if daemon.status() is not None or not in_time:
            raise Failure(f"{name} did not start")

    def _says(self, word: str, *command: str) -> bool:
        return word in " ".join(self.check.run(command, self._env).lines()).split()

    def start(self) -> None:
        self._configure()
        munge = self._folder / "munge"
        files = [f"--{kind}-file={munge}.{kind}" for kind in ["key", "log", "pid", "seed"]]
        self._start_daemon(
            # Without --force it refuses a folder that other users cannot enter.
            ["munged", "--foreground", "--force", f"--socket={munge}.socket", *files],
            munge.with_suffix(".socket").exists,
        )
        self._start_daemon(["slurmctld", "-D"], lambda: self._says("UP", "scontrol", "ping"))
        self._start_daemon(
            ["slurmd", "-D", "-N", self.node, "-d", SLURM / "bin/slurmstepd"],
            lambda: self._says("idle", "sinfo", "--noheader", "--format=%T"),
        )
        self._start_daemon(["sgpumem", "watch"], lambda: "watching" in self.watchdog.errors())

    @property
    def watchdog(self) -> Process:
        return self.daemons["sgpumem"]


def remove_records(node: str) -> None:
    """Killed jobs leave their folders, which are mounts, and their links in the index."""
    for job in filter(os.path.ismount, (RECORDS / node).glob("*")):
        subprocess.run(["umount", "--lazy", job], check=False)
    shutil.rmtree(RECORDS / node, ignore_errors=True)
    for link in INDEX.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if link.readlink().parent == RECORDS / node:
                link.unlink()


@contextlib.contextmanager
def running_cluster(check: Check) -> Iterator[Cluster]:
    """No other check may run meanwhile: at the end, all that the kit has started is ended."""
    if os.geteuid() != 0:
        raise Skip("the cluster needs root")
    cluster = Cluster(check)
    new_folders = [folder for folder in [INDEX, RECORDS] if not folder.exists()]
    try:
        cluster.start()
        yield cluster
    finally:
        check.kill_processes()
        end_descendants()
        remove_records(cluster.node)
        for folder in new_folders:
            with contextlib.suppress(OSError):
                folder.rmdir()
