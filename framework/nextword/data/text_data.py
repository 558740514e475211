"""The LightningDataModule for running text."""

import inspect
import sys
from functools import cached_property
from pathlib import Path
from typing import Literal

from nextword.data import gutenberg, standard
from nextword.data.base import Data
from nextword.data.batches import Batches, Cut, Group, balanced_cut, sentence_groups, stream_groups
from nextword.data.builtin import builtin_corpus
from nextword.data.cache import Split, learn_tokenizer, tokenize
from nextword.data.corpus import find_documents, find_files, hold_out, hold_out_documents
from nextword.data.documents import DocumentBatches, packed_groups
from nextword.data.records import is_table
from nextword.data.source import Source
from nextword.data.tokenizers import Tokenizer, Word, tokenizer_class
from nextword.diagnostics import log
from nextword.errors import require, require_positive, suggest
from nextword.types import Config


class TextData(Data):
    """A corpus: where it is, how it is tokenized and how it is cut into batches."""

    vocabulary_options = (
        "tokenizer",
        "vocabulary_size",
        "min_count",
        "lowercase",
        "split_punctuation",
        "tokenizer_settings",
    )
    file_options = ("encoding", "column")

    def __init__(
        self,
        path: str | Path | None = None,
        tokenizer: str | None = None,
        context: Literal["stream", "sentence", "document"] = "stream",
        batch_size: int = 20,
        segment: int = 35,
        streams: int = 1,
        fit_streams: int = 10,
        vocabulary_size: int | None = None,
        min_count: int | None = None,
        lowercase: bool = False,
        split_punctuation: bool = False,
        encoding: str | None = None,
        verbatim: bool | None = None,
        column: str = "text",
        tokenizer_settings: dict[str, int | float | bool | str] | None = None,
        shift: bool = False,
    ) -> None:
        """
        Args:
            path: A text file; a folder whose file names say train, valid (or dev) and test; or one of ptb,
                wikitext-2, wikitext-103, enwik8, text8, tinyshakespeare and lm1b. By default the built-in corpus.
            tokenizer: word, char, byte, bpe or another plugin; hf:NAME; or a tokenizer.json. By default word, or a
                standard corpus's own.
            context: Whether state runs on through the text (stream), or starts afresh with each line (sentence), or
                with each file and each record of a table (document).
            batch_size: Streams per device. In sentence context a batch has about batch_size × segment tokens.
            segment: Tokens per row and step. Gradients go back this far.
            streams: How many streams `validate` and `test` cut their text into. More is faster, and loses context.
            fit_streams: How many streams the validations during `fit` use.
            vocabulary_size: The most tokens to keep. By default all, and 4,000 for bpe.
            min_count: Rarer tokens become <unk>. By default 2, or 1 for a text that already contains <unk>.
            lowercase: Fold the text to lower case.
            split_punctuation: Make punctuation marks words of their own (word tokenizer).
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
            verbatim: Keep blank lines, line ends and accents exactly as they are. By default only for
                the standard corpora and WikiText's .tokens files.
            column: The column that holds the text, in JSON Lines, Parquet, CSV and TSV files.
            tokenizer_settings: More arguments for a tokenizer of your own.
            shift: Begin the streams elsewhere in each epoch and under each seed, which moves the segments' borders.
        """
        super().__init__(path, batch_size, encoding)
        require_positive(segment=segment, streams=streams, fit_streams=fit_streams, min_count=min_count)
        if vocabulary_size:
            require(vocabulary_size > 2, "vocabulary_size must be at least 3, to leave room beside <eos> and <unk>.")
        self.context = context
        self.segment = segment
        self.streams = streams
        self.fit_streams = fit_streams
        self.verbatim = verbatim
        self.column = column
        self.shift = shift and context == "stream"
        # A file or folder of the same name takes precedence over a standard corpus.
        self.standard = None if Path(str(path)).exists() else standard.CORPORA.get(str(path))

        name = tokenizer or (self.standard.tokenizer if self.standard else Word.kind)
        self.tokenizer_class = tokenizer_class(name)
        self.kind = self.tokenizer_class.kind
        if self.standard and self.standard.tokenizer == self.kind:
            min_count = min_count or self.standard.min_count
        settings = dict(tokenizer_settings or {})
        if split_punctuation:
            settings["split_punctuation"] = True
        accepted = inspect.signature(self.tokenizer_class).parameters
        for key in settings:
            require(key in accepted or "kwargs" in accepted, f"{key} is no setting of the {self.kind} tokenizer.")
        self.learn_options: Config = {
            "size": vocabulary_size,
            "min_count": min_count,
            "lowercase": lowercase,
            **settings,
        }
        self.cut: Cut = balanced_cut  # how training text is cut; a regularizer may replace it
        self._splits: dict[tuple[str, str], Split] = {}

    # Text

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return learn_tokenizer(self.source("train"), self.tokenizer_class, **self.learn_options)

    def split(self, name: str) -> Split:
        """Return the tokens of "train", "valid" or "test"."""
        tokenizer = self.tokenizer if self.context == "sentence" else self.tokenizer.in_stream()
        key = name, tokenizer.key
        if key not in self._splits:
            self._splits[key] = tokenize(self.source(name), tokenizer)
        return self._splits[key]

    def words(self, name: str) -> int:
        """Count a split's whitespace-separated words and line ends. The count is the same under every tokenizer."""
        return sum(len(block.split()) + block.count("\n") for block in self.source(name).blocks())

    def source(self, name: str) -> Source:
        """Return the text of "train", "valid" or "test"."""
        require(name in self._sources, f"{self.path} has no file with {name} in its name.")
        return self._sources[name]

    def locate(self) -> Path:
        if self.path is None:
            return builtin_corpus()
        if self.standard:
            return standard.fetch(str(self.path))
        path = Path(self.path).expanduser().absolute()
        require(
            self.path and path.exists(),
            f"{self.path} does not exist.{suggest(str(self.path), standard.CORPORA)} "
            f"Give --data.path a text file, a folder or one of {', '.join(standard.CORPORA)}.",
        )
        return path

    @cached_property
    def _sources(self) -> dict[str, Source]:
        """The text of each split. If no file is for validation, the end of the training text is held out."""
        by_document = self.context == "document"
        find = find_documents if by_document else find_files
        files = find(self.location) if self.location.is_dir() else {"train": (self.location,)}
        sources = {name: self._source(paths) for name, paths in files.items()}
        if self.is_new_file():
            return {"valid": sources["train"], "test": sources["train"]}
        if "train" in sources and "valid" not in sources:
            missing = [name for name in ("valid", "test") if name not in sources]
            log.info(f"Holding out the end of the text: 5% for {' and 5% for '.join(missing)}.")
            divide = hold_out_documents if by_document else hold_out
            sources |= divide(sources["train"], missing)
        return sources

    def _source(self, paths: tuple[Path, ...]) -> Source:
        verbatim = self.verbatim
        if verbatim is None:
            verbatim = bool(self.standard) or ".tokens" in paths[0].suffixes or standard.is_standard_file(paths[0])
        binary = verbatim and self.tokenizer_class.reads_bytes
        documents = range(sys.maxsize) if self.context == "document" else None  # all of them
        return Source(paths, self.encoding, verbatim, binary, self.column, documents=documents)

    def licensed(self, name: str, later: bool = False) -> list[str]:
        """Return `[name]` if that split contains Project Gutenberg's licence, and otherwise nothing.

        With `later`, also check and list the splits that follow it in the same file.
        """
        if self.standard:
            return []
        # The splits that were cut from one text, in the order of that text.
        cut = [split for split in ("train", "valid", "test") if split in self._sources and self._sources[split].origin]
        if name not in cut:
            return [name] if gutenberg.holds_licence(self.source(name)) else []
        paths = [self.source(split).paths[0] for split in cut]
        to_check = cut[cut.index(name) :] if later else [name]
        return [split for split in to_check if gutenberg.holds_licence(self.source(split), paths[: cut.index(split)])]

    def protocol(self, name: str) -> Config:
        streams = min(self.streams, len(self.split(name))) if self.context == "stream" else None
        return {"context": self.context, "streams": streams, "segment": self.segment}

    def idle_options(self, command: str) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.tokenizer_class.fixed_vocabulary:
            idle |= dict.fromkeys(["vocabulary_size", "min_count"], f"the {self.kind} vocabulary is fixed")
        if self.context != "stream":
            idle |= dict.fromkeys(["streams", "fit_streams", "shift"], f"--data.context {self.context} has no streams")
        elif command != "fit":
            idle["shift"] = "it only affects training"
            idle["batch_size"] = f"`{command}` reads --data.streams rows at a time"
        path = Path(str(self.path)).expanduser()
        files = path.rglob("*") if path.is_dir() else [path]
        if not any(map(is_table, files)):
            idle["column"] = "the text is not in a table"
        return idle

    # Batches

    def training_batches(self, rank: int, processes: int, seed: int) -> Batches:
        split = self.split("train")
        rows = self.batch_size * processes
        if split.documents is not None:
            groups = packed_groups(split.documents, len(split), rows, self.segment)
            return DocumentBatches(split, groups, self.segment, rank, processes, self.cut, seed)
        return Batches(split, self._groups(split, rows), self.segment, rank, processes, self.cut, seed, self.shift)

    def layout(self, processes: int) -> Config:
        return super().layout(processes) | {"shift": self.shift}

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> Batches:
        split = self.split(name)
        streams = self.fit_streams if fitting else self.streams
        rows = streams if self.context == "stream" else self.batch_size * processes
        return Batches(split, self._groups(split, rows), self.segment, rank, processes)

    def _groups(self, split: Split, rows: int) -> list[Group]:
        return stream_groups(split, rows) if self.context == "stream" else sentence_groups(split, rows, self.segment)
