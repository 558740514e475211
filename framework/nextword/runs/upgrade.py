"""All that is needed only to open or compare the runs of earlier releases. It imports no torch, for `compare`."""

from typing import TypeVar

from nextword.runs.settings import fingerprint
from nextword.types import Config, Record, StateDict

T = TypeVar("T")

# Earlier releases lacked these options, or stored null for these defaults.
ADDED_DEFAULTS = {
    "bias": True,
    "centre": False,
    "native_bf16": False,
    "shift": False,
    "triton": False,
    "untied_biases": False,
}

# The rules of a test that release 0.1 recorded in the same words as today.
PROTOCOL_OF_0_1 = {"split", "complete", "text", "vocabulary", "context", "streams", "segment", "precision"}


def comparable(config: T) -> T:
    """Return a resolved config, or a part of one, in a form that is the same whichever release wrote it."""
    return _without(config, ADDED_DEFAULTS)


def _without(config: T, defaults: Config) -> T:
    """Leave out the nulls, and the options that have these defaults."""
    if isinstance(config, list):
        return type(config)(_without(item, defaults) for item in config)
    if not isinstance(config, dict):
        return config
    return type(config)(
        (name, _without(value, defaults))
        for name, value in config.items()
        if value is not None and value is not defaults.get(name)
    )


def fingerprints(recorded: str, config: Config | None) -> set[str]:
    """Return the fingerprint that a test recorded, and today's if an earlier release took it from the same config."""
    if config and recorded in (fingerprint(config), fingerprint(_without(config, {}))):
        return {recorded, fingerprint(comparable(config))}
    return {recorded}


def shared_protocol_keys(one: Record, other: Record) -> set[str]:
    """Return the keys of the protocol that two `test.json` records define in the same way."""
    keys = one["protocol"].keys() & other["protocol"].keys()
    same_release = ("tokens" in one["training"]) == ("tokens" in other["training"])  # 0.1 did not count them
    return keys if same_release else keys & PROTOCOL_OF_0_1


def upgrade_config(config: Config) -> Config:
    """Return a config with the values that an earlier release used, if that release resolved and stored it."""
    return config


def upgrade_checkpoint(checkpoint: StateDict) -> None:
    """Add, in place, what a resume needs and release 0.1 did not store."""
    checkpoint["config"] = upgrade_config(checkpoint["config"])
    fit_loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    for loader in fit_loop.get("combined_loader", []):
        loader["layout"].setdefault("shift", False)
