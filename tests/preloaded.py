"""What the fork server imports, once, so that the processes of `helpers.start` begin at once."""

import gc
from importlib import import_module

from nextword.cli.startup import import_lightning

import_lightning()
for module in "helpers", "nextword.cli.training", "torch.distributed.tensor", "torch.distributed.checkpoint":
    import_module(module)
gc.freeze()
