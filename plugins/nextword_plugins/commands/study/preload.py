"""Imports what a study's steps need. The process that they are forked from imports this module once."""

from importlib import import_module

from nextword.cli import commands

commands.load("fit")  # first, since it imports Lightning in a quicker way
commands.load("probe")
for name in "nextword_plugins.commands.study.workers", "nextword.plots", "torch._dynamo":
    import_module(name)
