"""Makes a run of a model that was trained elsewhere."""

import gc
import logging
import re
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from nextword import registry
from nextword.config import catalogue
from nextword.config.options import Option
from nextword.config.parser import parse_parts
from nextword.contracts import Imported, Importer
from nextword.data.cache import cached
from nextword.decoding import Cursor
from nextword.errors import UserError, require
from nextword.runs import checkpoint, folder
from nextword.runs.checkpoint import Checkpoint
from nextword.task import Task
from nextword.types import Config

log = logging.getLogger(__name__)

TOLERANCE = 2e-3  # nats, for float32 sums in another order


def importer_of(name: str) -> tuple[Importer, str] | None:
    """Return the importer and the source that a name such as hf:gpt2 stands for, or None for an ordinary path."""
    match = re.fullmatch(r"(\w\w+):(.+)", name)
    if not match:
        return None
    scheme = registry.spelling(match[1])
    if scheme not in registry.installed() or Path(name).exists():
        return None
    plugin = registry.load(scheme)
    return (plugin(), match[2]) if issubclass(plugin, Importer) else None


def locate(path: str | Path, default: str = "best.ckpt") -> Path:
    """Return the checkpoint's file. `path` may also be a run folder, or a model to import such as hf:gpt2."""
    if importable := importer_of(str(path)):
        return cached_import(*importable) / "best.ckpt"
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / default
    require(path.is_file(), f"There is no checkpoint at {path}. A pretrained model is named as in hf:NAME.")
    return path


def results_folder(name: str, path: Path) -> Path:
    """Return where the results of the checkpoint at `locate(name)` go: beside it, but never into the cache."""
    if not importer_of(name):
        return path.parent
    return Path("runs", f"{_label(name)}-{path.parent.name[:8]}")


def _label(source: str) -> str:
    return re.split(r"[/:]", source.rstrip("/"))[-1]


def cached_import(importer: Importer, source: str) -> Path:
    """Return the run folder of an import in the cache, and make it on first use."""
    key = [type(importer).__name__, source, importer.version(source), registry.source(type(importer).__name__)]

    def fill(run_dir: Path) -> None:
        _write(run_dir, convert(importer.read(source)))
        gc.collect()  # free the original before its copy is loaded

    return cached("imports", key, fill)


def import_run(name: str, run_dir: Path | None, options: Sequence[Option] = ()) -> Path:
    """Import a model into a new run folder, and return the folder."""
    importer, source = importer_of(name) or (catalogue.defaults("importer")[0], name)
    run_dir = run_dir or folder.new_name(_label(source), uuid.uuid4().hex)
    folder.require_unused(run_dir, {})
    saved = convert(importer.read(source), options)
    with folder.locked(run_dir):
        _write(run_dir, saved)
    return run_dir


def _write(run_dir: Path, saved: Checkpoint) -> None:
    folder.write_config(run_dir, saved.run_id, saved.config)  # first, since without weights the folder is still free
    checkpoint.write(run_dir / "best.ckpt", saved)


def convert(imported: Imported, options: Sequence[Option] = ()) -> Checkpoint:
    """Make a checkpoint of an imported model. It is compared with the original before the options are applied."""
    task, config = _build(imported, [])
    if imported.reference and not imported.checked:
        compare(task.eval(), *imported.reference)
    if options:
        task, config = _build(imported, options)
    sources = checkpoint.sources_of(task, config)
    return Checkpoint.of(task, config, state_dict=imported.state_dict, run_id=uuid.uuid4().hex[:12], sources=sources)


def _build(imported: Imported, options: Sequence[Option]) -> tuple[Task, Config]:
    parser, parsed = parse_parts(imported.config | {"at_test": {}}, list(map(str, options)))
    config = imported.config | parser.resolved(parsed)
    with torch.random.fork_rng(devices=[]):
        objects = parser.instantiate(parsed)
        task = objects.model
        data = objects.data
        task.build(imported.tokenizer, imported.inventory)
    for name in data.vocabulary_options:
        changed = any(option.name == f"data.{name}" for option in options)
        require(not changed, f"--data.{name} cannot change: the model's weights belong to its vocabulary.")
    if data.path and not data.standard:  # the user's text is split as in training, so that runs can be compared
        config["data"]["init_args"]["path"] = str(data.location)
    if not imported.checked:
        checkpoint.load_weights(task, imported.state_dict)
    return task, config


@torch.no_grad()
def compare(task: Any, tokens: torch.Tensor, expected: torch.Tensor) -> None:
    """Refuse a model whose log-probabilities differ. Reading in pieces also exposes an original that looks ahead."""
    cursor = Cursor.at_start(task, tokens.size(1), len(tokens))
    pieces = tokens.tensor_split([2, 3], 1)
    hidden = torch.cat([cursor.read(piece) for piece in pieces if piece.numel()], 1)
    actual = task.lexicon.log_probs(hidden)
    gap = (actual - expected).masked_fill(actual == expected, 0).abs().max().item()
    if not gap <= TOLERANCE:
        raise UserError(
            f"The import is refused: its log-probabilities differ from the original's by up to {gap:.2g} nats, "
            "so the original looks ahead or computes something that is not carried over."
        )
    log.info(f"Its log-probabilities equal the original's to {gap:.0e} nats.")
