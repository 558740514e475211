"""Trains an ensemble's members as ordinary runs, each in a process of its own. That process runs this module."""

import logging
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from queue import SimpleQueue
from threading import Lock

from nextword import UserError, fit, machine
from nextword.diagnostics import log
from nextword.errors import require
from nextword_plugins.processes import exit_after, exiting_on_signals, share_of_machine


class Members:
    """Runs `fit` for each member, `jobs` at a time. A member that has begun is resumed, and a finished one is kept."""

    def __init__(self, jobs: int) -> None:
        self.jobs = jobs
        self.shares: SimpleQueue[tuple[int, dict[str, str]]] = SimpleQueue()  # those that no member is using
        for slot in range(jobs):
            self.shares.put(share_of_machine(slot, jobs))
        self.processes: list[subprocess.Popen[str]] = []
        self.stopping = False
        self.lock = Lock()  # so that none starts while the others are being stopped

    @exiting_on_signals()
    def train(self, arguments: Mapping[Path, list[str]]) -> None:
        """Train each folder with its arguments. If one fails or this process is stopped, the others save themselves."""
        with ThreadPoolExecutor(self.jobs) as pool:
            try:
                futures = [pool.submit(self._train_one, folder, own) for folder, own in arguments.items()]
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                with self.lock:
                    self.stopping = True
                    for process in self.processes:
                        process.terminate()

    def _train_one(self, folder: Path, arguments: list[str]) -> None:
        threads, environment = share = self.shares.get()
        command = [sys.executable, "-P", "-m", __name__, *arguments, f"--run_dir={folder}"]
        with self.lock:
            if self.stopping:
                return self.shares.put(share)
            process = subprocess.Popen(
                command,
                env=environment | {"OMP_NUM_THREADS": str(threads), "PYTHONUTF8": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
            )
            self.processes.append(process)
        line = ""
        with process:
            for line in map(str.rstrip, process.stdout or ()):
                if not line.startswith("nextword: "):  # an error, which the ensemble reports as its own
                    log.info("Member %s: %s", folder.name, line)
        self.stopping = self.stopping or bool(process.returncode)
        self.shares.put(share)
        cause = line.removeprefix("nextword: ") if process.returncode > 0 else "it was killed."
        require(not process.returncode, f"The member {folder.name} has failed: {cause}")


def main() -> None:
    """Do what `nextword fit` does, but accept a folder that holds this same run, finished."""
    exit_after(lambda: os.read(sys.stdin.fileno(), 1))  # the pipe closes when the parent is gone
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    machine.tune()
    try:
        fit(None, sys.argv[1:])
    except (UserError, OSError) as error:
        sys.exit(f"nextword: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


if __name__ == "__main__":
    main()
