"""What makes two runs seeds of one experiment."""

import json

from nextword.data.tokenizers import short_hash
from nextword.types import Config

# The Trainer's options that shape the weights or choose the best ones, and the values that mean the same as null.
TRAINER_OPTIONS = """
    max_epochs min_epochs max_steps min_steps max_time limit_train_batches limit_val_batches overfit_batches
    fast_dev_run accumulate_grad_batches devices num_nodes precision val_check_interval check_val_every_n_epoch
    gradient_clip_val gradient_clip_algorithm sync_batchnorm callbacks plugins
"""
AS_NULL = """
    limit_train_batches=1.0 limit_val_batches=1.0 val_check_interval=1.0 precision=32 precision=32-true
    gradient_clip_val=0 gradient_clip_val=0.0 gradient_clip_algorithm=norm callbacks=[] plugins=[]
"""


def fingerprint(config: Config, *facts: object) -> str:
    """Return a hash that is equal for runs that differ only in their seed, their logging or where their text lies.

    `facts` must identify the text as it was read, its vocabulary and its batches. They stand for all the options of
    running text that decide these, so that it does not matter whether an option was typed or chosen.
    """
    trainer = {
        name: value
        for name, value in config.get("trainer", {}).items()
        if name in TRAINER_OPTIONS.split() and f"{name}={value}" not in AS_NULL.split()
    }
    data = config["data"]["init_args"] | {"path": None, "encoding": None}
    if config["data"].get("class_path") == "TextData":
        data = data.get("fit_streams")
    run = [config.get(name) for name in ("model", "init_from", "tokens", "native_bf16")]
    return short_hash(json.dumps([run, data, trainer, facts], sort_keys=True))
