"""Running under SLURM: the Trainer's cluster environment, and requeueing."""

import os
import signal
import subprocess

from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment

from nextword.diagnostics import warn
from nextword.errors import UserError, require


def environments(plugins: list[object], alone: bool, nodes: int) -> list[object]:
    """Return the Trainer's plugins, with a cluster environment added under SLURM unless the user has chosen one.

    Lightning's default would write its own checkpoints when requeued, and would check SLURM's task count even for a
    run that is `alone`, in a single process. A job of one task starts its other processes itself.
    """
    if any(isinstance(plugin, ClusterEnvironment) for plugin in plugins) or not SLURMEnvironment.detect():
        return plugins
    if alone:
        return [*plugins, LightningEnvironment()]
    if "TORCHELASTIC_RUN_ID" in os.environ:  # launched by torchrun
        return plugins
    if os.environ["SLURM_NTASKS"] == "1" and nodes == 1:
        return [*plugins, LightningEnvironment()]
    try:
        return [*plugins, SLURMEnvironment(auto_requeue=False)]
    except RuntimeError as error:
        raise UserError(" ".join(str(error).split())) from error


def require_all_processes(trainer: Trainer) -> None:
    """Refuse a SLURM job whose tasks are not the processes that the options ask for, since the batch would differ."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    if isinstance(environment, SLURMEnvironment):
        require(
            environment.world_size() == trainer.num_devices * trainer.num_nodes,
            "This SLURM job does not have a task for each of --trainer.devices on each of --trainer.num_nodes. "
            f"Submit it with --nodes={trainer.num_nodes} --ntasks-per-node={trainer.num_devices}.",
        )


def requeue_signal(plugins: list[object]) -> int | None:
    """Return the signal on which a run saves and requeues itself. A SLURMEnvironment among the plugins decides it."""
    for plugin in plugins:
        if isinstance(plugin, SLURMEnvironment):
            return plugin.requeue_signal if plugin.auto_requeue else None
    return getattr(signal, "SIGUSR1", None) if job() else None  # Windows has no SIGUSR1


def job() -> str | None:
    """Return this SLURM job's id, which stays the same when it is requeued, or None outside SLURM."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ.get('SLURM_ARRAY_TASK_ID', 0)}"
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    return bool(job()) and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def requeue() -> None:
    """Ask SLURM to start this job again."""
    try:
        subprocess.run(["scontrol", "requeue", str(job())], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        warn(f"SLURM did not requeue the job: {error}")
