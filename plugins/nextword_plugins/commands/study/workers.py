"""Takes a study's steps, each in a process of its own, so that a crash ends one alone."""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from nextword import diagnostics
from nextword.errors import Diverged, UserError, printable, require, require_package
from nextword.files import replacing
from nextword.runs import checkpoint, folder
from nextword.runs.importing import locate
from nextword.runs.run import Run
from nextword_plugins.commands.study.steps import Step, Study

Main = Callable[[list[str]], None]  # the command line


def take(step: Step, main: Main, threads: int | None = None) -> None:
    """Its messages go to its log, whose last line then tells why it failed."""
    os.environ.update(step.environment)
    step.record("log").parent.mkdir(parents=True, exist_ok=True)
    with open(step.record("log"), "a", encoding="utf-8") as log:
        print("nextword", shlex.join(step.command), file=log)
        for descriptor in 1, 2:
            os.dup2(log.fileno(), descriptor)
    if threads:
        torch.set_num_threads(threads)
    command, *arguments = step.command
    warnings: list[str] = []
    try:
        if command == "copy":
            with replacing(step.output) as copy, open(locate(arguments[0]), "rb") as file:
                shutil.copyfileobj(file, copy)
        elif command != "fit" or not _is_trained(step):
            if command == "import":  # one that was cut short
                shutil.rmtree(step.run, ignore_errors=True)
            with diagnostics.collect() as warnings:
                main(step.command)
        step.stamp(warnings)
    except SystemExit as ending:
        if not isinstance(ending.__context__, Diverged):
            raise
        step.stamp([], diverged=f"it diverged. {last_log_line(step).partition(';')[0]}.")
    except UserError as error:
        print(error, file=sys.stderr)
        raise SystemExit(1) from None
    except Exception:
        traceback.print_exc()
        raise SystemExit(1) from None


def _is_trained(step: Step) -> bool:
    """Whether only its stamp is missing. A run that someone has trained on by hand is no longer the study's."""
    for path in filter(Path.exists, [step.output, step.run / "last.ckpt"]):
        changed = folder.changes(checkpoint.read(path).config, step.config or {})
        names = " and ".join([name for name in changed if name != "data.path"][:3])
        remedy = f"Move runs/{step.run.name} out of the study's folder, and it is trained anew."
        require(not names, f"its {path.name} was trained with another {names} than the study's. {remedy}")
    return step.output.exists() and Run(step.run).finished


def last_log_line(step: Step) -> str:
    sys.stderr.flush()
    lines = step.record("log").read_text("utf-8", "replace").split("\n") if step.record("log").exists() else []
    return next((line for line in reversed(lines) if line.strip()), "").removeprefix("nextword: ")[:300]


class Local:
    """Forks from a process that has imported torch and Lightning once. Each job gets its share of cores, and a GPU."""

    def __init__(self, jobs: int, main: Main, preload: list[str]) -> None:
        forking = "forkserver" in multiprocessing.get_all_start_methods()
        self.context: Any = multiprocessing.get_context("forkserver" if forking else "spawn")
        self.context.set_forkserver_preload(preload)
        self.jobs, self.main, self.threads = jobs, main, max(1, torch.get_num_threads() // jobs)
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self.gpus = visible.split(",") if visible else list(map(str, range(torch.cuda.device_count())))
        self.slots: dict[int, tuple[Step, Any]] = {}

    def start(self, step: Step) -> None:
        slot, environment = min({*range(self.jobs)} - {*self.slots}), dict(os.environ)
        if self.gpus and self.jobs > 1:
            environment["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        process = self.context.Process(target=_child, args=(step, self.main, self.threads, environment))
        process.start()
        self.slots[slot] = step, process

    def ended(self) -> list[tuple[Step, str]]:
        """Waits a little. Each step comes with how its process ended."""
        wait([process.sentinel for _, process in self.slots.values()], 1)
        over = [self.slots.pop(slot) for slot, (_, process) in [*self.slots.items()] if not process.is_alive()]
        return [(step, f"it was killed by signal {-each.exitcode}" * (each.exitcode < 0)) for step, each in over]

    def stop(self) -> None:
        """A run saves itself on this signal."""
        for _, process in self.slots.values():
            process.terminate()
        for _, process in self.slots.values():
            process.join()


def _child(step: Step, main: Main, threads: int, environment: dict[str, str]) -> None:
    def follow() -> None:  # an orphan would keep its run locked against the next command
        wait([multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]
        os._exit(1)

    os.environ.clear()
    os.environ.update(environment)
    threading.Thread(target=follow, daemon=True).start()
    take(step, main, threads)


class Slurm:
    """Submits each step through submitit. Before its time is up, a run saves itself and asks to be requeued."""

    def __init__(self, jobs: int, main: Main, folder: Path, settings: dict[str, Any]) -> None:
        require_package("submitit", "slurm")
        require(
            shutil.which("sbatch") and shutil.which("squeue"), "--slurm needs SLURM's sbatch and squeue on the PATH."
        )
        import submitit

        self.executor = submitit.SlurmExecutor(folder / "steps" / "slurm")
        sbatch = {"time": 60, "requeue": True, "signal": "USR1@90"} | settings
        self.executor.update_parameters(job_name="nextword", time=sbatch.pop("time"), additional_parameters=sbatch)
        self.jobs, self.main, self.submitted = jobs, main, dict[str, Step]()

    def start(self, step: Step) -> None:
        """Or take over the job that an earlier command left in the queue."""
        note = step.record("job")
        if (name := note.read_text() if note.exists() else "") not in (self._queue() or []):
            try:
                name = self.executor.submit(take, step, self.main).job_id
            except Exception as error:
                raise UserError(f"SLURM refused the job: {' '.join(str(error).split())[:300]}") from None
            note.write_text(name)
        self.submitted[name] = step

    def ended(self) -> list[tuple[Step, str]]:
        time.sleep(5)
        queue = self._queue()
        return [(self.submitted.pop(name), "") for name in [*self.submitted] if queue is not None and name not in queue]

    def _queue(self) -> list[str] | None:
        """None while SLURM does not answer. submitit would ask sacct, which not every cluster has."""
        found = subprocess.run(["squeue", "--me", "--noheader", "--format=%i"], capture_output=True, text=True)
        return None if found.returncode else found.stdout.split()

    def stop(self) -> None:
        if self.submitted:
            print(f"The jobs {', '.join(self.submitted)} go on. The same command takes them over.", file=sys.stderr)


def work(study: Study, workers: Local | Slurm) -> None:
    """Until nothing is left that can be done."""
    running: dict[Path, Step] = {}  # one step at a time writes a run's folder
    ready, total = study.ready_steps(), sum(map(study.steps_of, study.plans.values()))

    def done() -> int:
        return min(total, sum(status.done for status in study.statuses.values()))

    with tqdm(
        total=total, initial=(count := done()), unit="step", leave=False, dynamic_ncols=True, disable=None
    ) as bar:
        try:
            while ready or running:
                for step in ready:
                    if len(running) < workers.jobs and step.run not in running:
                        workers.start(running.setdefault(step.run, step))
                bar.set_postfix_str(printable("; ".join(step.title for step in running.values())))
                for step, ending in workers.ended():
                    del running[step.run]
                    if not (step.done or step.diverged):
                        cause = ending or last_log_line(step).removesuffix(".") or "it ended without a word"
                        study.crashed[step.output] = f"{cause}. See {step.record('log')}."
                    ready = study.ready_steps()
                    bar.update(done() - bar.n)
                    count += step.done
                    if bar.disable or not step.done:
                        outcome = "done" if step.done else step.diverged or study.crashed[step.output]
                        bar.write(printable(f"[{count}/{total}] {step.title}: {outcome}"), sys.stderr)
        finally:
            workers.stop()
