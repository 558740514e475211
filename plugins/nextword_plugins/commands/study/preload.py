"""What a study's steps need, imported once by the process that they are forked from."""

from importlib import import_module

from nextword.cli.startup import import_lightning

import_lightning()
for name in (
    "nextword.cli.training",
    "nextword.cli.probe",
    "nextword_plugins.commands.study.workers",
    "nextword.plots",
    "torch._dynamo",
):
    import_module(name)
