"""All that is needed only to open or compare the runs of earlier releases. It imports no torch, for `compare`."""

from typing import TypeVar

from nextword import registry
from nextword.data.standard import CORPORA
from nextword.runs.settings import fingerprint
from nextword.types import Config, Record, StateDict

T = TypeVar("T")

# Earlier releases lacked these options, or stored null for these defaults.
ADDED_DEFAULTS = {
    "bias": True,
    "centre": False,
    "end_documents": False,
    "native_bf16": False,
    "shift": False,
    "triton": False,
    "untied_biases": False,
}

# How earlier releases read a user's text and held out examples. They had no option for it.
EARLIER_TEXT = {"unwrap": False, "keep_licence": True, "hold_out": "end"}
EARLIER_EXAMPLES = {"hold_out": "any"}
EARLIER_DATA = EARLIER_TEXT | {"tokenizer": "word", "allow_seen": False, "allow_unknown": False}

# The rules of a test that release 0.1 recorded in the same words as today.
PROTOCOL_OF_0_1 = {"split", "complete", "text", "vocabulary", "context", "streams", "segment", "precision"}


def comparable(config: T) -> T:
    """Return a resolved config, or a part of one, in a form that is the same whichever release wrote it."""
    config = _without(config, ADDED_DEFAULTS)
    if isinstance(config, dict) and (options := _data_options(config)):
        kept = {name: value for name, value in options.items() if not _is_as_earlier(name, options)}
        return type(config)(_with_data_options(config, kept))
    return config


def _is_as_earlier(name: str, options: Config) -> bool:
    """Return whether a data option does what earlier releases did without it."""
    if name in EARLIER_TEXT and "unwrap" in options and _is_shipped(options):
        return True
    return options[name] in (EARLIER_DATA.get(name), EARLIER_EXAMPLES.get(name))


def _data_options(config: Config) -> Config:
    data = config.get("data")
    options = data.get("init_args") if isinstance(data, dict) else None
    return options if isinstance(options, dict) else {}


def _with_data_options(config: Config, options: Config) -> Config:
    return config | {"data": config["data"] | {"init_args": options}}


def _is_shipped(options: Config) -> bool:
    """Return whether the text is the built-in corpus or a standard one, which every release reads alike."""
    return options.get("path") in (None, *CORPORA)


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
    if config and recorded in map(fingerprint, [config, _without(config, {}), _without(config, ADDED_DEFAULTS)]):
        return {recorded, fingerprint(comparable(upgrade_config(config)))}
    return {recorded}


def shared_protocol_keys(one: Record, other: Record) -> set[str]:
    """Return the keys of the protocol that two `test.json` records define in the same way."""
    keys = one["protocol"].keys() & other["protocol"].keys()
    same_release = ("tokens" in one["training"]) == ("tokens" in other["training"])  # 0.1 did not count them
    return keys if same_release else keys & PROTOCOL_OF_0_1


def upgrade_config(config: Config) -> Config:
    """Return a config with the values that an earlier release used, if that release resolved and stored it."""
    options = _data_options(config)
    is_resolved = "at_test" in config and {"path", "batch_size", "encoding"} <= options.keys()
    if is_resolved and "fit_streams" in options:
        options = {"end_documents": False} | options
        config = _with_data_options(config, options)
    if not is_resolved or "hold_out" in options:
        return config
    if {"fit_streams", "verbatim", "tokenizer"} <= options.keys():  # running text
        corpus = CORPORA.get(str(options["path"]))
        options = options | {"tokenizer": options["tokenizer"] or (corpus.tokenizer if corpus else "word")}
        return _with_data_options(config, options if _is_shipped(options) else options | EARLIER_TEXT)
    if registry.top_package(registry.full_path(str(config["data"].get("class_path")))) in registry.HOME:
        return _with_data_options(config, options | EARLIER_EXAMPLES)
    return config  # a third party's class may not take the option


def upgrade_checkpoint(checkpoint: StateDict) -> None:
    """Add, in place, what earlier releases did not store."""
    checkpoint["config"] = upgrade_config(checkpoint["config"])
    fit_loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
    for loader in fit_loop.get("combined_loader", []):
        loader["layout"].setdefault("shift", False)
        for state in checkpoint.values():
            if isinstance(state, dict) and "sketch" in state:  # the data's
                state.setdefault("valid", loader["layout"].get("validation text"))
