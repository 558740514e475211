"""The LightningDataModule for running text."""

import inspect
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from nextword import registry
from nextword.data import standard
from nextword.data.base import Data
from nextword.data.batches import Batches, Cut, Group, balanced_cut, sentence_groups, stream_groups
from nextword.data.builtin import builtin_corpus
from nextword.data.cache import Split, learn_tokenizer, tokenize
from nextword.data.corpus import HELD_OUT, MOST_HELD_OUT, find_corpus, hold_out
from nextword.data.documents import DocumentBatches, ShuffledStreams, packed_groups
from nextword.data.formats import SplitFiles, find
from nextword.data.records import is_table
from nextword.data.source import Source, SourceFormat
from nextword.data.tokenizers import UNK, Tokenizer, Word, lacks_spaces, tokenizer_class
from nextword.data.wrapping import Page
from nextword.errors import UserError, require, require_positive, suggest
from nextword.types import Config, Record

LEAST_UNK = 1e-4  # the share of <unk> among the words of a text that comes with a vocabulary of its own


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
    file_options = (*Data.file_options, "column")

    def __init__(
        self,
        path: str | Path | None = None,
        tokenizer: str | None = None,
        context: Literal["stream", "sentence", "document"] | None = None,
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
        unwrap: bool | Literal["auto"] = "auto",
        keep_licence: bool = False,
        hold_out: Literal["distinct", "end"] = "distinct",
        allow_seen: bool = False,
        allow_unknown: bool = False,
        end_documents: bool = True,
    ) -> None:
        """
        Args:
            path: A text file; a folder whose file names say train, valid (or dev) and test; or one of ptb,
                wikitext-2, wikitext-103, enwik8, text8, tinyshakespeare and lm1b. By default the built-in corpus.
            tokenizer: word, char, byte, bpe or another plugin; hf:NAME; or a tokenizer.json. By default a standard
                corpus's own, word for a text with <unk>, and otherwise the model's choice: bpe, or word for n-grams.
            context: Whether state runs on through the text (stream), or starts afresh with each line (sentence), or
                with each file and each record of a table (document). By default document for tables, else stream.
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
            unwrap: Join the lines of each paragraph. With auto, only if the text is hard-wrapped prose.
            keep_licence: Keep the header and the licence of a Project Gutenberg book.
            hold_out: Without a validation file, hold out what training has no copy of, with records drawn from all
                over (distinct), or simply the last part (end).
            allow_seen: Measure a trained model on a new text although it was trained on much of it.
            allow_unknown: Train on with --init_from although its vocabulary lacks many of the words.
            end_documents: End each document with a token of its own. In a stream, also shuffle them in each epoch.
        """
        super().__init__(path, batch_size, encoding, allow_seen, allow_unknown)
        require_positive(segment=segment, streams=streams, fit_streams=fit_streams, min_count=min_count)
        if vocabulary_size:
            require(vocabulary_size > 2, "vocabulary_size must be at least 3, to leave room beside <eos> and <unk>.")
        self.context = context or ("document" if self._is_in_tables() else "stream")
        self.segment = segment
        self.streams = streams
        self.fit_streams = fit_streams
        self.verbatim = verbatim
        self.column = column
        self.shift = shift and self.context == "stream"
        self.unwrap = unwrap
        self.keep_licence = keep_licence
        self.hold_out = hold_out
        # A file or folder of the same name takes precedence over a standard corpus.
        self.standard = None if Path(str(path)).exists() else standard.CORPORA.get(str(path))
        self.end_documents = end_documents and not self.standard

        self.tokenizer_name = tokenizer or (self.standard and self.standard.tokenizer)  # or left to `choose_tokenizer`
        if split_punctuation or min_count or tokenizer_settings:  # these ask for words
            self.tokenizer_name = self.tokenizer_name or Word.kind
        self.tokenizer_class = tokenizer_class(self.tokenizer_name or Word.kind)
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

    @property
    def kind(self) -> str:
        return self.tokenizer_class.kind

    def choose_tokenizer(self, spaced: str, unspaced: str) -> str:
        """Return the tokenizer's name. If it is still open, take the one for a script with or without spaces."""
        if not self.tokenizer_name:
            if "tokenizer" in vars(self):  # it has been learned or assigned already
                return self.tokenizer.kind
            words = self._sample.split()
            if words.count(UNK) > LEAST_UNK * len(words):
                self.tokenizer_name = Word.kind
            else:
                self.tokenizer_name = unspaced if lacks_spaces(self._sample) else spaced
            self.tokenizer_class = tokenizer_class(self.tokenizer_name)
        return self.tokenizer_name

    @cached_property
    def tokenizer(self) -> Tokenizer:
        source = self.source("train")
        tokenizer = learn_tokenizer(source, self.tokenizer_class, **self.learn_options)
        return tokenizer.with_end_of_document() if source.ends else tokenizer

    def _given_tokenizer(self) -> Tokenizer | None:
        """Return the tokenizer if it need not be learned: a trained model's, or a ready-made one."""
        if "tokenizer" in vars(self):
            return self.tokenizer
        return self.tokenizer_class.learn(list, **self.learn_options) if self.tokenizer_class.source else None

    def choose_ends(self) -> bool:
        """Settle `end_documents`, which is false if the training text has no documents."""
        self.end_documents = self.end_documents and self._leading_source.ends
        return self.end_documents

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

    def tokens_per_word(self) -> float:
        """Return the training targets for each whitespace-separated word that an epoch has."""
        return len(self.split("train")) / sum(len(block.split()) for block in self.source("train").blocks())

    def source(self, name: str) -> Source:
        """Return the text of "train", "valid" or "test"."""
        advice = " Measure with `validate`." if name == "test" else ""
        require(name in self._sources, f"{self.path} has no file with {name} in its name.{advice}")
        return self._sources[name]

    def locate(self) -> Path:
        if self.path is None:
            return builtin_corpus()
        if self.standard:
            return registry.default("downloader")(str(self.path))
        path = Path(self.path).expanduser().absolute()
        require(
            self.path and path.exists(),
            f"{self.path} does not exist.{suggest(str(self.path), standard.CORPORA)} "
            f"Give --data.path a text file, a folder or one of {', '.join(standard.CORPORA)}.",
        )
        return path

    def _is_in_tables(self) -> bool:
        path = Path(str(self.path)).expanduser().absolute()
        with suppress(UserError):  # reading the text reports it
            splits = find_corpus(path, documents=False).values() if self.path and path.is_dir() else [(path,)]
            return all(is_table(file) for files in splits for file in files)
        return False

    @cached_property
    def _files(self) -> SplitFiles:
        if self.location.is_dir():
            return find_corpus(self.location, self.context == "document")
        return {"train": (self.location,)}

    @cached_property
    def _leading_source(self) -> Source:
        """The text that settles how every split is read: the training files', if there are any."""
        return self._source(self._files.get("train") or self._files[min(self._files)])

    @cached_property
    def _sample(self) -> str:
        return self._leading_source.sample()

    @cached_property
    def _page(self) -> Page | None:
        """The page that the text is wrapped to, if its lines are to be joined."""
        if self.unwrap is False or (self.unwrap == "auto" and self._leading_source.verbatim):
            return None
        lines = self._sample.split("\n")
        page = Page.of(lines)
        return page if self.unwrap is True or page.is_wrapped(lines) else None

    @cached_property
    def _sources(self) -> dict[str, Source]:
        """The text of each split. If no file is for validation, some of the training text is held out."""
        sources = {name: replace(self._source(paths), page=self._page) for name, paths in self._files.items()}
        if self.is_new_file():
            return {"valid": sources["train"], "test": sources["train"]}
        if "train" in sources and "valid" not in sources:
            missing = [name for name in ("valid", "test") if name not in sources]
            sources |= hold_out(sources["train"], missing, self.hold_out == "distinct")
        return sources

    def _source(self, paths: tuple[Path, ...]) -> Source:
        verbatim = self.verbatim
        if verbatim is None:
            verbatim = bool(self.standard) or ".tokens" in paths[0].suffixes or standard.is_standard_file(paths[0])
        binary = verbatim and self.tokenizer_class.reads_bytes
        source_format = None if binary else find(SourceFormat, paths[0])
        has_documents = self.context == "document" or bool(source_format) or all(map(is_table, paths))
        ends = self.end_documents and has_documents and self.context != "sentence"
        documents = ends or self.context == "document"
        keep_licence = self.keep_licence or verbatim
        source = Source(paths, self.encoding, verbatim, binary, self.column, documents, keep_licence, ends=ends)
        return source_format.source(source, self._given_tokenizer) if source_format else source

    def protocol(self, name: str) -> Config:
        source = self.source(name)
        split = self.split(name)
        limit = ", limited" if self.hold_out == "distinct" and split.characters > 0.8 * MOST_HELD_OUT else ""
        return {
            "context": self.context,
            "streams": min(self.streams, len(split)) if self.context == "stream" else None,
            "segment": self.segment,
            "held_out": source.part and f"{1 / HELD_OUT:.0%}, {self.hold_out}{limit}",
            "end_of_document": split.eod is not None,
            "unwrapped": bool(source.page),
            "keep_licence": source.keep_licence,
        }

    def idle_options(self, command: str) -> dict[str, str]:
        idle: dict[str, str] = {}
        if self.tokenizer_class.fixed_vocabulary:
            idle |= dict.fromkeys(["vocabulary_size", "min_count"], f"the {self.kind} vocabulary is fixed")
        if self.context != "stream":
            idle |= dict.fromkeys(["streams", "fit_streams", "shift"], f"--data.context {self.context} has no streams")
        elif command != "fit":
            idle["shift"] = "it only affects training"
        path = Path(str(self.path)).expanduser()
        files = path.rglob("*") if path.is_dir() else [path]
        if not any(map(is_table, files)):
            idle["column"] = "the text is not in a table"
        return idle

    # Batches

    def training_batches(self, rank: int, processes: int, seed: int) -> Batches:
        split = self.split("train")
        rows = self.batch_size * processes
        if self.context == "document" and split.documents is not None:
            groups = packed_groups(split.documents, len(split), rows, self.segment)
            return DocumentBatches(split, groups, self.segment, rank, processes, self.cut, seed)
        kind = Batches if split.documents is None else ShuffledStreams
        return kind(split, self._groups(split, rows), self.segment, rank, processes, self.cut, seed, self.shift)

    def layout(self, processes: int) -> Config:
        return super().layout(processes) | {"shift": self.shift}

    def evaluation_batches(self, name: str, rank: int = 0, processes: int = 1, fitting: bool = False) -> Batches:
        split = self.split(name)
        streams = self.fit_streams if fitting else self.streams
        rows = streams if self.context == "stream" else self.batch_size * processes
        return Batches(split, self._groups(split, rows), self.segment, rank, processes)

    def breakdown(self, name: str, lines: np.ndarray) -> Record:
        """Return more figures for a split, given the loss and the number of tokens of each of its lines."""
        return {}

    def _groups(self, split: Split, rows: int) -> list[Group]:
        return stream_groups(split, rows) if self.context == "stream" else sentence_groups(split, rows, self.segment)
