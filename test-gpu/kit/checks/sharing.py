"""The whole product: training in shares side by side, while other jobs misbehave."""

import contextlib
import os
import time
from pathlib import Path

import stack
from check import Check, Skip, only_for
from cluster import Cluster, running_cluster
from frameworks import require
from processes import Process, answers, descendants
from report import Status

SMALL_SHARE_GIB = 2
TOO_MUCH_MIB = 3072
MOST_SECONDS_FOR_AN_EVADER = 5
MOST_SECONDS_TO_CLOSE_NVML = 5


def open_gpu_files(process: Process) -> set[str]:
    """Also those of its children, through one of which the watchdog asks the driver."""
    files = set()
    for pid in [process.pid, *descendants(process.pid)]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for descriptor in list(Path(f"/proc/{pid}/fd").iterdir()):
                with contextlib.suppress(FileNotFoundError):
                    files.add(os.readlink(descriptor))
    return {file for file in files if file.startswith("/dev/nvidia")}


class Story:
    """Each step can fail or be skipped without stopping the others."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.check = cluster.check
        self.neighbours: list[Process] = []
        self.trained_alone: Process | None = None
        self.outgrown: Process | None = None
        self.watchdog_files: set[str] = set()

    def the_setup_is_sound(self) -> None:
        self.check.expect(
            self.cluster.sgpumem("check").status() == 0, "sgpumem check finds no fault"
        )

    def a_job_is_told_its_peak(self) -> None:
        job = self.check.finish(self.cluster.srun(SMALL_SHARE_GIB, "gpu-client", "alloc:512"))
        is_told = job.lines()[:1] == ["ok"] and "peak GPU memory" in job.errors()
        self.check.expect(is_told, "a job runs in a share, and is told its peak use")

    def _train(self) -> Process:
        require("torch")
        share_gib = min(8, self.check.session.card_mib // 1024 // 4)
        return self.cluster.srun(share_gib, "python", "train.py")

    def one_job_trains_alone(self) -> None:
        job = self._train()
        job.close_input()
        [result] = self.check.wait_for_answers(job, 1)[:1]
        first, last = result["first_loss"], result["last_loss"]
        learns = self.check.finish(job).status() == 0 and last < first / 2
        what = f"`{job.command}` brings the loss from {first:.3f} to {last:.3f}"
        self.check.expect_anywhere(result["device"], learns, what)
        self.trained_alone = job

    def two_jobs_start_training(self) -> None:
        self.neighbours = [self._train(), self._train()]
        cards = [self.check.wait_for_answers(job, 1)[0]["card"] for job in self.neighbours]
        self.check.expect(cards[0] == cards[1], f"two training jobs run at once, on cards {cards}")

    def a_greedy_job_is_refused(self) -> None:
        words = ["alloc:512", f"alloc:{TOO_MUCH_MIB}", "alloc:512"]
        job = self.check.finish(self.cluster.srun(SMALL_SHARE_GIB, "gpu-client", *words))
        is_refused = job.lines()[:3] == ["ok", "oom", "ok"] and "out of GPU memory" in job.errors()
        self.check.expect(is_refused, "a greedy job is refused, is told why, and goes on")

    def greedy_training_is_refused(self) -> None:
        require("torch")
        command = ["python", "train.py", f"--hoard-mib={TOO_MUCH_MIB}"]
        job = self.check.finish(self.cluster.srun(SMALL_SHARE_GIB, *command))
        # Only a job that was not refused says where it ran.
        device = next((answer["device"] for answer in answers(job.lines())), "gpu")
        is_refused = "OutOfMemoryError" in job.errors() and "out of GPU memory" in job.errors()
        self.check.expect_on(device, is_refused, "greedy training gets PyTorch's usual error")

    def a_stack_outgrows_its_share(self) -> None:
        only_for("NVIDIA")
        command = stack.job(self.check, "launch", SMALL_SHARE_GIB * 1024)
        job = self.cluster.srun(SMALL_SHARE_GIB, *command)
        stack.expect_growth_at_launch(self.check, self.check.wait_for_answers(job, 1)[0])
        self.outgrown = job

    def an_evader_is_ended(self) -> None:
        script = f"echo $$; exec env -u LD_PRELOAD gpu-client alloc:{TOO_MUCH_MIB} hold"
        job = self.cluster.srun(SMALL_SHARE_GIB, "sh", "-c", script)
        self.check.wait_on(job, "the evader has its memory", lambda: "ok" in job.lines())
        started, evader = time.monotonic(), Path("/proc", job.lines()[0])

        def is_ended() -> bool:
            self.watchdog_files |= open_gpu_files(self.cluster.watchdog)
            return not evader.exists()

        self.check.holds_within(3 * MOST_SECONDS_FOR_AN_EVADER, is_ended)
        seconds = time.monotonic() - started
        if evader.exists():
            self.check.record(Status.FAILED, f"an evader still runs after {seconds:.0f} s")
            self.cluster.output("scancel", "--name=sh")
            return
        what = f"an evader is ended in {seconds:.1f} s, of {MOST_SECONDS_FOR_AN_EVADER} allowed"
        self.check.expect(seconds <= MOST_SECONDS_FOR_AN_EVADER, what)
        self.check.expect("over its limit" in self.check.finish(job).errors(), "it is told why")

    def the_outgrown_job_is_spared(self) -> None:
        """It has been over its share for longer than the evader was."""
        only_for("NVIDIA")
        if not self.outgrown:
            raise Skip("no job outgrew its share, so none could be spared")
        job = self.check.finish(self.outgrown)
        is_spared = job.status() == 0 and "is being ended" not in job.errors()
        device = answers(job.lines())[0]["device"]
        self.check.expect_anywhere(device, is_spared, "the job whose stack grew is not ended")

    def the_neighbours_are_unharmed(self) -> None:
        if not (self.trained_alone and self.neighbours):
            raise Skip("there was no training to compare")
        alone = answers(self.trained_alone.lines())[0]
        for job in self.neighbours:
            results = answers(self.check.finish(job).lines())
            weights = {result["weights"] for result in results}
            is_unharmed = job.status() == 0 and weights == {alone["weights"]}
            what = f"a neighbour's {len(results)} runs all give the weights of the run alone"
            self.check.expect_anywhere(alone["device"], is_unharmed, what)

    def the_watchdog_lets_go_of_the_gpu(self) -> None:
        only_for("NVIDIA")
        self.check.wait_until("no job is left", lambda: not self.cluster.output("squeue", "-h"))
        if not self.watchdog_files:
            raise Skip("the watchdog was never seen with /dev/nvidia* open, so it cannot let go")
        lets_go = self.check.holds_within(
            MOST_SECONDS_TO_CLOSE_NVML, lambda: not open_gpu_files(self.cluster.watchdog)
        )
        what = f"with no job left, the watchdog closes {', '.join(sorted(self.watchdog_files))}"
        self.check.expect(lets_go, what)

    def the_daemons_still_run(self) -> None:
        ended = [
            name for name, daemon in self.cluster.daemons.items() if daemon.status() is not None
        ]
        self.check.expect(not ended, f"daemons that ended: {', '.join(ended) or 'none'}")


def side_by_side(check: Check) -> None:
    with running_cluster(check) as cluster:
        story = Story(cluster)
        for step in [
            story.the_setup_is_sound,
            story.a_job_is_told_its_peak,
            story.one_job_trains_alone,
            story.two_jobs_start_training,
            story.a_greedy_job_is_refused,
            story.greedy_training_is_refused,
            story.a_stack_outgrows_its_share,
            story.an_evader_is_ended,
            story.the_outgrown_job_is_spared,
            story.the_neighbours_are_unharmed,
            story.the_watchdog_lets_go_of_the_gpu,
            story.the_daemons_still_run,
        ]:
            check.attempt(step)
