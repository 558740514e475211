"""Runs a study's steps, each in a separate process, so that a crash ends only that step."""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import time
import traceback
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch
from tqdm import tqdm

from nextword import Run, UserError, diagnostics
from nextword.cli.main import main
from nextword.config import configs
from nextword.errors import Diverged, printable, require, require_package
from nextword.files import replacing
from nextword.runs import checkpoint
from nextword.runs.importing import locate
from nextword_plugins.commands.study.identity import changed_settings
from nextword_plugins.commands.study.steps import Step, Study
from nextword_plugins.processes import exit_after, exiting_on_signals, share_of_machine

POLL_SECONDS = 5  # between two questions to SLURM


def run_step(step: Step) -> None:
    """Run a step in this process, and stamp it. Its messages go to its log, whose last line tells why it failed."""
    os.environ.update(WANDB_RUN_GROUP=step.wandb_group, WANDB_JOB_TYPE="study")
    try:
        step.file("log").parent.mkdir(parents=True, exist_ok=True)
        with open(step.file("log"), "a", encoding="utf-8") as log:
            print("nextword", shlex.join(step.command), file=log, flush=True)
            for descriptor in 1, 2:
                os.dup2(log.fileno(), descriptor)
        with diagnostics.collect() as warnings:
            _execute(step)
        step.write_stamp(warnings)
    except SystemExit as ending:
        if not isinstance(ending.__context__, Diverged):
            raise
        step.write_stamp([], diverged=f"it diverged. {last_log_line(step).partition(';')[0]}.")
    except Exception as error:
        print(error if isinstance(error, UserError | OSError) else traceback.format_exc(), file=sys.stderr)
        sys.exit(1)


def _execute(step: Step) -> None:
    command = step.command[0]
    if command == "copy":
        path = locate(step.command[1])
        with replacing(step.run / "config.yaml") as file:  # which tells the copy where its text is
            file.write(configs.dump(checkpoint.read(path).config).encode())
        with replacing(step.output) as copy, open(path, "rb") as original:
            shutil.copyfileobj(original, copy)
    elif command != "fit" or not _is_trained(step):
        if command == "import":  # an earlier one may have been cut short
            shutil.rmtree(step.run, ignore_errors=True)
        main(step.command)


def _is_trained(step: Step) -> bool:
    """Return whether a run lacks only its stamp. Refuse one that someone has trained further by hand."""
    for path in filter(Path.exists, [step.output, step.run / "last.ckpt"]):
        changed = changed_settings(checkpoint.read(path).config, step.config)
        require(
            not changed,
            f"its {path.name} was trained with a different {' and '.join(changed[:3])} than the study asks for. "
            f"Move runs/{step.run.name} out of the study's folder to have it trained again.",
        )
    return step.output.exists() and Run(step.run).finished


def last_log_line(step: Step) -> str:
    sys.stderr.flush()
    log = step.file("log")
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    return text.rstrip().rpartition("\n")[2].removeprefix("nextword: ")[:300]


class Local:
    """Forks each step from a process that has imported torch once. Each job gets its share of cores, and a GPU."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        can_fork = "forkserver" in multiprocessing.get_all_start_methods()
        self.context = multiprocessing.get_context("forkserver" if can_fork else "spawn")
        self.context.set_forkserver_preload(["nextword_plugins.commands.study.preload"])
        self.slots: dict[int, tuple[Step, BaseProcess]] = {}

    def start(self, step: Step) -> None:
        slot = min(range(self.jobs) - self.slots.keys())
        threads, environment = share_of_machine(slot, self.jobs)
        process = self.context.Process(target=_run_child, args=(step, threads, environment))  # type: ignore[attr-defined]
        process.start()
        self.slots[slot] = step, process

    def ended(self) -> list[tuple[Step, int]]:
        """Wait for up to a second, and return the steps that have ended, each with its exit code."""
        wait([process.sentinel for _, process in self.slots.values()], 1)
        ended = []
        for slot, (step, process) in list(self.slots.items()):
            if process.exitcode is not None:
                ended.append((step, process.exitcode))
                del self.slots[slot]
        return ended

    def stop(self) -> None:
        for _, process in self.slots.values():
            process.terminate()  # a run saves itself on this signal
        for _, process in self.slots.values():
            process.join()


def _run_child(step: Step, threads: int, environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    exit_after(lambda: wait([multiprocessing.parent_process().sentinel]))  # type: ignore[union-attr]
    torch.set_num_threads(threads)
    run_step(step)


class Slurm:
    """Submits each step through submitit. Before its time is up, a run saves itself and asks to be requeued."""

    def __init__(self, jobs: int, study_folder: Path, settings: dict[str, str]) -> None:
        require_package("submitit", "slurm")
        require(all(map(shutil.which, ["sbatch", "squeue"])), "--slurm needs SLURM's sbatch and squeue on the PATH.")
        import submitit

        self.jobs = jobs
        self.executor = submitit.SlurmExecutor(study_folder / "steps/slurm")
        sbatch = {"time": 60, "requeue": True, "signal": "USR1@90"} | settings
        self.executor.update_parameters(job_name="nextword", time=sbatch.pop("time"), additional_parameters=sbatch)
        self.submitted: dict[str, Step] = {}  # by job id

    def start(self, step: Step) -> None:
        """Submit a step, or take over the job that an earlier command left in the queue."""
        id_file = step.file("job")
        job_id = id_file.read_text() if id_file.exists() else ""
        if job_id not in (self._queued_ids() or []):
            try:
                job_id = self.executor.submit(run_step, step).job_id
            except Exception as error:
                raise UserError(f"SLURM refused the job: {' '.join(str(error).split())[:300]}") from None
            with replacing(id_file) as file:
                file.write(job_id.encode())
        self.submitted[job_id] = step

    def ended(self) -> list[tuple[Step, int]]:
        """Wait a little, and return the steps that have left the queue. Their unknown exit codes are given as 0."""
        time.sleep(POLL_SECONDS)
        queued = self._queued_ids()
        if queued is None:
            return []
        return [(self.submitted.pop(job_id), 0) for job_id in list(self.submitted) if job_id not in queued]

    def _queued_ids(self) -> list[str] | None:
        """Return None while SLURM does not answer. submitit would ask sacct, which not every cluster has."""
        squeue = subprocess.run(["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True)
        return None if squeue.returncode else squeue.stdout.split()

    def stop(self) -> None:
        if self.submitted:
            diagnostics.inform(f"The jobs {', '.join(self.submitted)} go on. The same command takes them over.")


@exiting_on_signals()
def work(study: Study, workers: Local | Slurm) -> None:
    """Run steps until none is left that can be done."""
    running: dict[Path, Step] = {}  # by run, since only one step at a time may write to its folder
    ready = study.ready_steps()
    total = sum(map(study.count_steps, study.plans.values()))

    def count_done() -> int:
        return min(total, sum(len(status.done) for status in study.statuses.values()))

    with tqdm(total=total, initial=count_done(), unit="step", leave=False, dynamic_ncols=True, disable=None) as bar:
        try:
            while ready or running:
                for step in ready:
                    if len(running) < workers.jobs and step.run not in running:
                        running[step.run] = step
                        workers.start(step)
                bar.set_postfix_str(printable("; ".join(step.title for step in running.values())))
                for step, exit_code in workers.ended():
                    del running[step.run]
                    outcome = "done" if step.done else step.stamp.get("diverged")
                    if not outcome:
                        outcome = study.crashes[step.output] = _crash_message(step, exit_code)
                    ready = study.ready_steps()
                    bar.total = total = sum(map(study.count_steps, study.plans.values()))  # a grid may have grown
                    bar.update(count_done() - bar.n)
                    if bar.disable or not step.done:
                        bar.write(printable(f"[{count_done()}/{total}] {step.title}: {outcome}"), sys.stderr)
        finally:
            workers.stop()


def _crash_message(step: Step, exit_code: int) -> str:
    cause = f"it was killed by signal {-exit_code}" if exit_code < 0 else last_log_line(step).removesuffix(".")
    return f"{cause or 'it ended without a message'}. See {step.file('log')}."
