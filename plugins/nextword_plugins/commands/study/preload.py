"""Imports what a study's steps need. The process that they are forked from imports this module once."""

import os
import signal
from functools import partial
from importlib import import_module

from nextword.cli import commands

commands.load("fit")  # first, since it imports Lightning in a quicker way
commands.load("probe")
for name in "nextword_plugins.commands.study.workers", "nextword.plots", "torch._dynamo":
    import_module(name)

# SLURM signals every process of a job. This one must outlive the steps, or the study could not wait for their saves.
usual = signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, usual))
