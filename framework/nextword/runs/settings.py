"""What makes two runs seeds of one experiment. `compare` needs this, so it imports no torch."""

import hashlib
import json
from typing import Any

from nextword.config.options import without_nulls


def fingerprint(config: dict[str, Any], nulls: bool = False) -> str:
    """Equal for runs that differ only in their seed, or in how they were logged. Release 0.1 counted `nulls`."""
    trainer = config.get("trainer", {})
    budget = ["max_epochs", "max_steps", "max_time", "limit_train_batches", "accumulate_grad_batches"]
    shaping = ["devices", "num_nodes", "precision", "val_check_interval", "gradient_clip_val"]
    settings = [config["model"], config["data"], config.get("init_from"), [trainer.get(k) for k in budget + shaping]]
    settings += [config[name] for name in ("tokens", "native_bf16") if config.get(name)]
    text = json.dumps(settings if nulls else without_nulls(settings), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
