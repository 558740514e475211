"""Imports what the workers need. The process that they are forked from imports this module once."""

from importlib import import_module

from nextword.cli.startup import import_lightning

import_lightning()
import_module("nextword_plugins.commands.explore.workers")
