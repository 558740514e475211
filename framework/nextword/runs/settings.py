"""What makes two runs seeds of one experiment. It imports no torch, for `compare`."""

import hashlib
import json

from nextword.types import Config

TRAINER_OPTIONS = (
    "max_epochs",
    "max_steps",
    "max_time",
    "limit_train_batches",
    "accumulate_grad_batches",
    "devices",
    "num_nodes",
    "precision",
    "val_check_interval",
    "gradient_clip_val",
)


def fingerprint(config: Config) -> str:
    """Return a hash that is equal for runs that differ only in their seed, or in how they were logged."""
    trainer = [config.get("trainer", {}).get(name) for name in TRAINER_OPTIONS]
    settings = [config["model"], config["data"], config.get("init_from"), trainer]
    settings += [config[name] for name in ("tokens", "native_bf16") if config.get(name)]
    text = json.dumps(settings, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
