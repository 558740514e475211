"""Hashes that tell whether a run or a step has been done before."""

import hashlib
import json
import os
from collections.abc import Container
from pathlib import Path

from nextword import registry
from nextword.config.options import flattened
from nextword.files import digest
from nextword.runs import checkpoint
from nextword.runs.folder import INCIDENTAL, changes
from nextword.runs.upgrade import comparable
from nextword.types import Config, Record
from nextword_plugins.commands.study.design import strings_in

# A text is known by what was read, and not by these options.
READING_OPTIONS = ("data.path", "data.unwrap", "data.keep_licence", "data.hold_out")


def key_of(*values: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:10]


def without(settings: Config, names: Container[str]) -> Config:
    return {name: value for name, value in settings.items() if name not in names}


def relevant_settings(config: Config) -> Config:
    """Return the settings that a run's weights depend on, by option."""
    return without(flattened(comparable(config)), (*INCIDENTAL, *READING_OPTIONS))


def changed_settings(old: Config, new: Config) -> list[str]:
    """Return the names of the relevant settings in which two resolved configs differ."""
    return [name for name in changes(old, new) if name not in READING_OPTIONS]


def inputs_key(layout: Record, vocabulary: list[str], tokenizer: Config, sources: dict[str, str]) -> str:
    """Hash what a checkpoint records about its training besides the config. The arguments are its fields."""
    return key_of(layout["training text"], layout["validation text"], vocabulary, tokenizer, sources)


def outside(settings: object) -> list[str]:
    """Hash the source of each third-party class and the contents of each file that these settings name."""
    names = checkpoint.class_names(settings) + [text for text in strings_in(settings) if text in registry.installed()]
    modules = {registry.full_path(name).rpartition(".")[0] for name in names}
    third_party = sorted(module for module in modules if module and module.partition(".")[0] not in registry.HOME)
    return [*map(registry.source_digest, third_party), *map(digest, named_files(settings))]


def named_files(settings: object) -> list[Path]:
    """Return the files that these settings name, directly or by their folder."""
    files = []
    for text in strings_in(settings):
        if text.strip("./~\0") and text not in registry.installed():
            files += _files_at(os.path.expanduser(text))
    return files


def _files_at(name: str) -> list[Path]:
    # A run stands for its weights, and not for the tests and probes that gather beside them.
    for path in os.path.join(name, "best.ckpt"), name:
        if os.path.isfile(path):
            return [Path(path)]
    paths: list[Path] = []
    for parent, folders, files in os.walk(name):
        if {"runs", "steps"} <= {*folders}:  # a study's results are no input
            folders.clear()
        else:
            paths += (Path(parent, file) for file in files)
    return sorted(filter(Path.is_file, paths))
