"""Write a vector for each line or word of a text, as the array "vectors" of a NumPy .npz file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from jsonargparse import Namespace

from nextword.data.records import is_table, is_workbook
from nextword.data.stimuli import Stimuli
from nextword.data.text import read_lines
from nextword.diagnostics import inform
from nextword.embedding import Pooling, Unit
from nextword.errors import UserError, require, require_positive
from nextword.files import file_named, replacing, require_no_input
from nextword.runs.model import load
from nextword_plugins.commands.loading import model_parser, parse_apart
from nextword_plugins.sheets import require_workbook
from nextword_plugins.vectors.layers import layer_numbers
from nextword_plugins.vectors.whitening import Whitening

# A whitening is saved with the vectors of this line, which tell whether later vectors are made in the same way.
SAMPLE = "The old owl sees the hedgehogs at night."
Arrays = dict[str, np.ndarray]


def embed(arguments: list[str], out: IO[str]) -> None:
    """Write a vector for each line or word of a text."""
    parser = model_parser("embed", __doc__)
    add = parser.add_argument
    add("--input", type=str, default="-", help="A text file with one sentence on each line. By default standard input.")
    add("--output", type=str, required=True, help="The .npz file to write.")
    add("--column", type=str | None, help="Read this column of a table, by name or from 1.")
    add("--sheet", type=str | None, help="The sheet of an Excel workbook that has several, by name or from 1.")
    add("--accept", type=str | None, help="What looks like a slip in the table and is meant: NA, missing or both.")
    add("--encoding", type=str | None, help="The input's encoding, if not UTF-8 or UTF-16.")
    add("--unit", type=Unit, default="line", help="What gets a vector.")
    add("--layer", type=str | None, help="0 is the embedding, and 1,12 the mean of two layers. By default the last.")
    add("--pooling", type=Pooling | None, help="Of a unit's tokens. By default the mean, or a sentence model's own.")
    add("--center", type=bool, default=False, help="Subtract the mean of all the rows.")
    add("--whiten", type=int | None, help="Whiten the vectors to this many dimensions, and save the whitening too.")
    add("--whitening", type=str | None, help="Apply the whitening in this .npz file, which --whiten has written.")
    options, overrides = parse_apart(parser, arguments)
    path = file_named(options.output, "--output")
    require(path.suffix == ".npz", f"--output must be a .npz file, not {path}.")
    require_no_input(path, "--output", [options.input, options.ckpt_path, options.whitening])
    require(
        not path.is_file() or _holds_vectors(path),
        f"--output {path} would overwrite a file that `embed` has not written. Choose another name, or delete it.",
    )
    require_workbook(options.sheet, "--sheet", [options.input])
    corrections = [options.center, options.whiten is not None, bool(options.whitening)]
    require(sum(corrections) < 2, "Give only one of --center, --whiten and --whitening. A whitening centres too.")
    require_positive(whiten=options.whiten)
    layers = layer_numbers(options.layer, "--layer")
    model = load(options.ckpt_path, overrides, options.device)
    vectors_of = partial(model.embed, unit=options.unit, layer=layers, pooling=options.pooling)
    if options.whiten or options.whitening:
        arrays = _whitened(options, vectors_of)
    else:
        arrays = vectors_of(_read_texts(options), center=options.center)
    with replacing(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
    count, width = arrays["vectors"].shape
    inform(f"{count:,} vectors of {width:,} numbers are in {path}.")


def _holds_vectors(path: Path) -> bool:
    with suppress(BadZipFile), ZipFile(path) as archive:
        return {"vectors.npy", "line.npy", "unknown.npy"} <= set(archive.namelist())
    return not path.stat().st_size


def _whitened(options: Namespace, vectors_of: Callable[[Iterable[str]], Arrays]) -> Arrays:
    """Return the input's arrays with whitened vectors, and with all that --whitening needs to do the same again."""
    sample = vectors_of([SAMPLE])["vectors"]
    saved = _read_whitening(options.whitening, sample) if options.whitening else None
    arrays = vectors_of(_read_texts(options))
    vectors = arrays["vectors"]
    whitening = saved or Whitening.fit(vectors[~np.isnan(vectors[:, 0])]).cut_to(options.whiten, "--whiten")
    return arrays | {
        "vectors": whitening(vectors),
        "mean": whitening.mean,
        "whitening": whitening.matrix,
        "sample": sample,
    }


def _read_whitening(name: str, sample: np.ndarray) -> Whitening:
    """Read a whitening, and refuse it unless it was fitted on the kind of vectors that `sample` is."""
    path = Path(name).expanduser()
    require(path.is_file(), f"--whitening {path} does not exist.")
    try:
        with np.load(path) as saved:
            whitening = Whitening(saved["mean"], saved["whitening"])
            saved_sample = saved["sample"]
    except (KeyError, ValueError, TypeError, EOFError, BadZipFile):
        raise UserError(f"--whitening {path} was not written by `nextword embed --whiten`, or is damaged.") from None
    tolerance = 1e-3 * np.abs(sample).max()
    is_alike = saved_sample.shape == sample.shape and np.abs(saved_sample - sample).max() <= tolerance
    require(is_alike, f"--whitening {path} was fitted with another model, --layer, --pooling or --unit.")
    return whitening


def _read_texts(options: Namespace) -> Iterator[str]:
    """Read a text's lines or a table's column as `score` does, so that both commands number them alike."""
    path = options.input
    if not (options.column or is_table(path) or is_workbook(path)):
        return read_lines(path, options.encoding, "--encoding")
    roles = Stimuli.roles(options.column, None, None, "--")
    stimuli = Stimuli.read(path, roles, "--", options.accept, encoding=options.encoding, sheet=options.sheet)
    return (piece.text for piece in stimuli)
