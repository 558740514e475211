"""Makes a run of a model that was trained elsewhere."""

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

log = logging.getLogger(__name__)

TOLERANCE = 2e-3  # nats, for float32 sums in another order


def importer_of(name: str) -> tuple[Importer, str] | None:
    """The importer and the source that a name such as hf:gpt2 stands for."""
    found = re.fullmatch(r"(\w\w+):(.+)", name)
    if found and (scheme := registry.spelling(found[1])) in registry.installed() and not Path(name).exists():
        plugin = registry.load(scheme)
        return (plugin(), found[2]) if issubclass(plugin, Importer) else None
    return None


def locate(path: str | Path, default: str = "best.ckpt") -> Path:
    """Return the checkpoint's file. `path` may also be a run folder, or a model to import such as hf:gpt2."""
    if found := importer_of(str(path)):
        return cached_import(*found) / "best.ckpt"
    path = Path(path).expanduser()
    if path.is_dir():
        path = path / default
    require(path.is_file(), f"There is no checkpoint at {path}. A pretrained model is named as in hf:NAME.")
    return path


def cached_import(importer: Importer, source: str) -> Path:
    """The run folder of an import that nobody has named one for. It is made once, in the cache."""
    key = [type(importer).__name__, source, importer.version(source), registry.source(type(importer).__name__)]
    return cached("imports", key, lambda home: _write(home, convert(importer.read(source))))


def import_run(name: str, run_dir: Path | None, options: Sequence[Option] = ()) -> Path:
    importer, source = importer_of(name) or (_default_importer(), name)
    home = run_dir or folder.new_name(re.split(r"[/:]", source.rstrip("/"))[-1], uuid.uuid4().hex)
    folder.require_unused(home, {})
    saved = convert(importer.read(source), options)
    with folder.locked(home):
        _write(home, saved)
    return home


def _default_importer() -> Importer:
    plugins: list[Any] = list(map(registry.load, catalogue.names("importer")))
    return next(plugin() for plugin in plugins if plugin.default)


def _write(home: Path, saved: Checkpoint) -> None:
    checkpoint.write(home / "best.ckpt", saved)
    folder.write_config(home, saved.run_id, saved.config)


def convert(imported: Imported, options: Sequence[Option] = ()) -> Checkpoint:
    """Build the model as its checkpoint will, and hold it to the original before any option changes it."""
    task, config = _built(imported, [])
    if imported.reference:
        _compare(task.eval(), *imported.reference)
    if options:
        task, config = _built(imported, options)
    return Checkpoint.of(task, config, run_id=uuid.uuid4().hex[:12], sources=checkpoint.sources_of(task, config))


def _built(imported: Imported, options: Sequence[Option]) -> tuple[Task, dict[str, Any]]:
    parser, parsed = parse_parts(imported.config | {"at_test": {}}, list(map(str, options)))
    config = imported.config | {name: parser.resolved(parsed)[name] for name in ("model", "data")}
    with torch.random.fork_rng(devices=[]):
        parts = parser.instantiate(parsed)
        task, data = parts.model, parts.data
        task.build(imported.tokenizer, imported.inventory)
    for name in data.vocabulary_options:
        changed = any(option.name == f"data.{name}" for option in options)
        require(not changed, f"--data.{name} cannot change: the model's weights belong to its vocabulary.")
    if data.path and not data.standard:  # a text of its own is split as in training, to be compared with other runs
        config["data"]["init_args"]["path"] = str(data.location)
    checkpoint.load_weights(task, imported.state_dict)
    return task, config


@torch.inference_mode()
def _compare(task: Any, tokens: torch.Tensor, expected: torch.Tensor) -> None:
    """Ours reads the text in pieces, and so also shows up an original that looks ahead."""
    cursor = Cursor.at_start(task, tokens.size(1), len(tokens))
    hidden = torch.cat([cursor.read(piece) for piece in tokens.tensor_split([2, 3], 1) if piece.numel()], 1)
    found = task.lexicon.log_probs(hidden)
    gap = (found - expected).masked_fill(found == expected, 0).abs().max().item()
    if not gap <= TOLERANCE:
        raise UserError(
            f"The import is refused: its log-probabilities differ from the original's by up to {gap:.2g} nats, "
            "so the original looks ahead or computes something that is not carried over."
        )
    log.info(f"Its log-probabilities equal the original's to {gap:.0e} nats.")
