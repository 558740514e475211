"""What a job's launcher has to do with a run."""

import os
import signal
import subprocess
from typing import Any

from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment, SLURMEnvironment

from nextword.diagnostics import warn
from nextword.errors import UserError


def environments(plugins: list[Any], alone: bool) -> list[Any]:
    """The Trainer's plugins. Under SLURM, Lightning must not keep checkpoints of its own, nor judge a lone process."""
    if any(isinstance(plugin, ClusterEnvironment) for plugin in plugins) or not SLURMEnvironment.detect():
        return plugins
    if alone or "TORCHELASTIC_RUN_ID" in os.environ:
        return [*plugins, LightningEnvironment()] if alone else plugins
    try:
        return [*plugins, SLURMEnvironment(auto_requeue=False)]
    except RuntimeError as error:
        raise UserError(" ".join(str(error).split())) from error


def requeue_signal(plugins: list[Any]) -> int | None:
    """The signal on which a run saves and asks SLURM to start it again, as the Trainer's plugins would have it."""
    own = next((plugin for plugin in plugins if isinstance(plugin, SLURMEnvironment)), None)
    if own:
        return own.requeue_signal if own.auto_requeue else None
    return getattr(signal, "SIGUSR1", None) if job() else None


def job() -> str | None:
    """The name of this SLURM job, which it keeps when it is requeued."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ.get('SLURM_ARRAY_TASK_ID', 0)}"
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    return bool(job()) and os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def requeue() -> None:
    try:
        subprocess.run(["scontrol", "requeue", str(job())], check=True, timeout=60)
    except (OSError, subprocess.SubprocessError) as error:
        warn(f"SLURM did not requeue the job: {error}")
