"""A ready-made vocabulary of the `tokenizers` library, such as a pretrained model's. Its ids are kept."""

import hashlib
import json
import re
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import accumulate, chain, groupby, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from nextword import Tokenizer, UserError
from nextword.data.threads import batched
from nextword.data.tokenizers import EOD, EOS, restore
from nextword.diagnostics import warn
from nextword.errors import require
from nextword.scoring.lines import Span
from nextword.types import Config
from nextword_plugins.tokenizers.conventions import Conventions

if TYPE_CHECKING:
    import tokenizers

# A long text is encoded in chunks, which end after a line or else before a word, if they can.
CHUNK = re.compile(r"(?s).{1,50000}(?:\Z|(?<=\S\n)(?=\S))|.{1,50000}(?<=\S)(?= \S)|.{1,50000}")
CHUNKS_AT_ONCE = 8
AT_ONCE = 1 << 20  # characters of a corpus; the library's results take a hundred bytes a token
NO_CHARACTER = "\ufffd"  # what the library decodes bytes to that make no character
A_WORD = "a"  # these two stand for any text that has gone before
A_LINE = "a\n"
END_OF_TEXT = ("<|endoftext|>", "<|end_of_text|>", "<|end▁of▁sentence|>", "</s>", "<eos>", "[EOS]")


class HFTokenizer(Tokenizer):
    """A vocabulary in Hugging Face's format, as --data.tokenizer hf:NAME or a tokenizer.json."""

    fixed_vocabulary = conditions_first_word = True
    sorted_by_frequency = False

    def __init__(
        self,
        tokens: Sequence[str],
        lowercase: bool = False,
        definition: str = "",
        eos_token: str = EOS,
        bos_token: str | None = None,
        marks_start: bool = False,
        conventions: Config | None = None,
        eod_token: str | None = None,
    ) -> None:
        """
        Args:
            tokens: Those that the model has, which may be more or fewer than the vocabulary's.
            definition: The text of a tokenizer.json.
            marks_start: Whether it puts a space before a text's first word, as SentencePiece does.
            conventions: The fields of an imported model's `Conventions`.
            eod_token: What ends a document. By default the `eos_token` of the conventions.
        """
        self.definition = definition
        self.eos_token = eos_token
        self.bos_token = bos_token
        super().__init__(tokens, lowercase)
        model = json.loads(definition)["model"]
        self.unk = model["unk_id"] if "unk_id" in model else self.index.get(model.get("unk_token"))
        if self.unk in (self.eos, self.bos):  # as in some byte-level vocabularies, which never need it
            self.unk = None
        self.marks_start = marks_start
        self.conventions = Conventions(**conventions) if conventions else None
        if self.conventions:  # a config may name ids of another vocabulary
            self.end_ids = [number for number in self.conventions.end_ids if 0 <= number < len(self)] or [self.eos]
        self.eod_token = eod_token
        if eod_token:
            self.end_ids = [self.index[eod_token]]
        self.preceding = ""  # the text that the model has read before any that is encoded
        self.gap = ""  # spaces between the two, which belong to the later one's first token
        self.raw = False  # whether the library encodes line feeds. Otherwise each becomes `eos`.
        self.seen_characters: set[str] = set()  # those that have been checked for being dropped

    @classmethod
    def of(cls, library: "tokenizers.Tokenizer", size: int = 0, lowercase: bool = False, **markers: Any) -> Self:
        """Wrap a tokenizer of the library, padded to at least `size` ids. By default its line feed ends a line."""
        library.no_truncation()
        library.no_padding()
        vocabulary_size = max(library.get_vocab().values()) + 1
        tokens = [library.id_to_token(n) or f"<unused {n}>" for n in range(max(size, vocabulary_size))]
        if not markers.get("eos_token"):
            line_feed = _line_feed_id(library)
            if line_feed is None:
                line_feed = len(tokens)
                tokens.append(EOS)
            markers["eos_token"] = tokens[line_feed]
        return cls(tokens, lowercase, library.to_str(), **markers)

    @classmethod
    def learn(
        cls, blocks: Callable[[], Iterable[str]], size: int | None, min_count: int | None, **settings: Any
    ) -> Self:
        library = _load_library(cls.source) if cls.source else _learn_tiny(blocks())
        return HFTokenizer.of(library, marks_start=marks_first_word(library), **settings)  # type: ignore[return-value]

    def with_end_of_document(self) -> Tokenizer:
        """Take the vocabulary's own end-of-text token, or add one."""
        added = self.library.get_added_tokens_decoder().values()
        special = [token.content for token in added if token.special]
        token = next((name for name in END_OF_TEXT if name in special), EOD)
        tokens = self.tokens if token in self.index else [*self.tokens, token]
        return restore(tokens, self.settings() | {"eod_token": token})

    @property
    def eod(self) -> int | None:
        """A vocabulary without a line feed ends each line with its end-of-text token, and then has no other."""
        own = self.conventions and self.conventions.special_tokens.get("eos_token")
        number = self.index.get(self.eod_token or own or "")
        return None if number == self.eos else number

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self.tokens, self.lowercase, self.definition, self.eos_token, self.bos_token
        return type(self), arguments, self._state()

    def _state(self) -> dict[str, object]:
        """Return what a copy needs besides the vocabulary and its markers."""
        return {name: getattr(self, name) for name in ("raw", "marks_start", "conventions", "end_ids", "eod_token")}

    def settings(self) -> Config:
        settings = super().settings() | {
            "definition": self.definition,
            "eos_token": self.eos_token,
            "bos_token": self.bos_token,
        }
        # Keys that say nothing are absent, so that the settings equal those of a stored run without them.
        if self.marks_start:
            settings["marks_start"] = True
        if self.eod_token:
            settings["eod_token"] = self.eod_token
        if self.conventions:
            settings["conventions"] = asdict(self.conventions)
        return settings

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the vocabulary, which a pretrained model shares with any that was trained here on its tokens."""
        return hashlib.sha256(f"{len(self)} {self.lowercase} {self.definition}".encode()).hexdigest()[:16]

    @cached_property
    def key(self) -> str:
        return f"{self.fingerprint} {self.eos} {self.bos} {self.raw} {self.marks_start}"

    @cached_property
    def library(self) -> "tokenizers.Tokenizer":
        import tokenizers

        library = tokenizers.Tokenizer.from_str(self.definition)
        library.encode_special_tokens = True  # <|endoftext|> in a user's text is text
        return library

    # Variants, which have the same ids

    def in_stream(self) -> Self:
        return self if self.raw else self._streaming

    @cached_property
    def _streaming(self) -> Self:
        """A copy for running text, whose `eos` is the vocabulary's line feed, if it has one."""
        line_feed = _line_feed_id(self.library)
        if line_feed is None:
            return self
        bos = self.bos_token or self.eos_token
        streaming = type(self)(self.tokens, self.lowercase, self.definition, self.tokens[line_feed], bos)
        vars(streaming).update(self._state())
        streaming.raw = True
        streaming.seen_characters = self.seen_characters
        streaming.library = self.library
        return streaming

    def continuing(self, line: str = "") -> Self:
        later = self._variant(preceding=A_LINE) if self.raw and self.marks_start and not self.preceding else self
        if line and self.raw:
            apart = [*later.encode(A_LINE), *later.encode(line), self.eos, *later.encode(A_WORD)]
            require(
                apart == list(later.encode(f"{A_LINE}{line}\n{A_WORD}")),
                f"This tokenizer joins a line feed to the line {line[:40]!r}, so with carry the model would read other "
                "tokens than it knows. Put each passage on one line, and leave out carry.",
            )
        return later

    def replying_to(self, prompt: str) -> Self:
        if not (self.conventions and self.conventions.chat_template):
            return super().replying_to(prompt)
        library = self._library_with_markers
        opening = self.conventions.render(self.fold(prompt))
        gap, closing = self.conventions.around_reply(self.fold(prompt))
        start_ids = library.encode(opening, add_special_tokens=False).ids  # the template writes its own BOS, if any
        require(start_ids, "This model's chat template makes no text of this --prompt.")
        self._require_known(start_ids)
        closing_ids = library.encode(closing, add_special_tokens=False).ids
        turn_end = next((number for number in closing_ids if number in (*self.end_ids, self.eos)), self.end_ids[0])
        return self._variant(
            library=library,
            start_ids=start_ids,
            preceding=opening,
            gap=gap,
            eos=turn_end,
            eos_token=self.tokens[turn_end],
            raw=True,
            conditions_first_word=False,
        )

    @cached_property
    def _library_with_markers(self) -> "tokenizers.Tokenizer":
        """The library as `transformers` runs it on a chat, where <|im_end|> is one token."""
        import tokenizers

        return tokenizers.Tokenizer.from_str(self.definition)

    def _variant(self, **attributes: object) -> Self:
        """Return a copy with other attributes. It shares the vocabulary, so it is quick to make."""
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), **attributes)
        return variant

    # From text to ids

    def _encodings(self, texts: Sequence[str], with_offsets: bool = True) -> list["tokenizers.Encoding"]:
        """Encode texts with the library, and warn of each character that it drops."""
        for character in _new_characters("".join(texts), self.seen_characters):
            self.seen_characters.add(character)
            if not character.isspace() and not self.library.encode(character, add_special_tokens=False).ids:
                warn(f"The tokenizer drops the character {character!r}, so it costs nothing.")
        encode_batch = self.library.encode_batch if with_offsets else self.library.encode_batch_fast
        encodings = encode_batch(list(texts), add_special_tokens=False)
        if self._has_extra_tokens:
            self._require_known(chain.from_iterable(encoding.ids for encoding in encodings))
        return encodings

    @cached_property
    def _has_extra_tokens(self) -> bool:
        return any(number >= len(self) for number in self.library.get_added_tokens_decoder())

    def _require_known(self, ids: Iterable[int]) -> None:
        highest = max(ids, default=0)
        require(
            highest < len(self),
            f"The text has the token {self.library.id_to_token(highest)}, which the tokenizer has and the model lacks.",
        )

    def _encode_after(self, preceding: str, text: str) -> tuple[list[int], list[Span]]:
        """Return the ids and the offsets of a text that follows another, whose tokens are settled."""
        if not preceding:
            (alone,) = self._encodings([text])
            return alone.ids, alone.offsets
        before, together = self._encodings([preceding, preceding + self.gap + text])
        count = len(before.ids)
        if together.ids[:count] != before.ids:  # a token would join the two texts
            return self._encode_after(A_LINE if self.marks_start and preceding != A_LINE else "", text)
        shift = len(preceding + self.gap)
        offsets = [(max(start - shift, 0), max(end - shift, 0)) for start, end in together.offsets[count:]]
        return together.ids[count:], offsets

    def _ids(self, text: str) -> list[int]:
        chunks = CHUNK.findall(text)
        ids = []
        if self.marks_start or self.preceding:  # a chunk must not be taken for the start of a text
            preceding = self.preceding
            for chunk in chunks:
                ids += self._encode_after(preceding, chunk)[0]
                preceding = A_LINE if chunk.endswith("\n") else A_WORD
            return ids
        for start in range(0, len(chunks), CHUNKS_AT_ONCE):
            for encoding in self._encodings(chunks[start : start + CHUNKS_AT_ONCE]):
                ids += encoding.ids
        return ids

    def _lines(self, text: str) -> list[str]:
        """Fold a text and split it where `eos` belongs."""
        text = self.fold(text)
        return [text] if self.raw else text.split("\n")

    def encode(self, text: str) -> np.ndarray:
        lines = ([*self._ids(line), self.eos] for line in self._lines(text))
        return np.fromiter(chain.from_iterable(lines), np.int32)[:-1]

    def encode_many(self, texts: list[str]) -> list[np.ndarray]:
        """Give the library the chunks of many texts at once, which it encodes on every core."""
        chunks: list[tuple[str, str]] = []  # each after the text that must be read before it
        ends = []  # of each text: the number of chunks so far
        line_ends = []  # the indices of the chunks that stand for `eos`
        for text in texts:
            for number, line in enumerate(self._lines(text)):
                if number:
                    line_ends.append(len(chunks))
                    chunks.append(("", ""))
                preceding = self.preceding
                for chunk in CHUNK.findall(line):
                    chunks.append((preceding, chunk))
                    if self.marks_start or self.preceding:
                        preceding = A_LINE if chunk.endswith("\n") else A_WORD
            ends.append(len(chunks))
        ids = []
        for batch in batched((preceding + self.gap + chunk for preceding, chunk in chunks), AT_ONCE):
            ids += [np.asarray(array("i", encoding.ids)) for encoding in self._encodings(batch, with_offsets=False)]
        for index, (preceding, chunk) in enumerate(chunks):
            if preceding:
                before = self.library.encode(preceding, add_special_tokens=False).ids
                if ids[index][: len(before)].tolist() == before:
                    ids[index] = ids[index][len(before) :]
                else:  # a token joins the two texts
                    ids[index] = np.array(self._encode_after(preceding, chunk)[0])
        for index in line_ends:
            ids[index] = np.array([self.eos])
        nothing = np.zeros(0, np.int32)
        return [np.concatenate([nothing, *ids[start:end]]).astype(np.int32) for start, end in pairwise([0, *ends])]

    def split(self, text: str) -> Sequence[str]:
        return [self.tokens[number] for number in self.encode(text)]

    def unknown_pieces(self, text: str) -> list[str]:
        pieces: list[str] = []
        if self.unk is None:
            return pieces
        for line in self._lines(text):
            for chunk in CHUNK.findall(line):
                (encoding,) = self._encodings([chunk])
                tokens = zip(encoding.ids, encoding.offsets, strict=True)
                pieces += [chunk[start:end] for number, (start, end) in tokens if number == self.unk]
        return pieces

    def encode_pieces(self, pieces: Sequence[str]) -> list[list[int]]:
        """Encode the pieces as one text, since tokens depend on their neighbours. Each goes to the piece it ends in."""
        folded = list(map(self.fold, pieces))
        ids, offsets = self._encode_after(self.preceding, "".join(folded))
        ends = list(accumulate(map(len, folded)))
        ids_by_piece: list[list[int]] = [[] for _ in pieces]
        for number, (_, end) in zip(ids, offsets, strict=True):
            ids_by_piece[min(bisect_left(ends, end), len(ends) - 1)].append(number)
        return ids_by_piece

    def offsets(self, text: str) -> list[tuple[int, int]]:
        # Folding can make several characters of one. This maps the folded text's positions back to the original's.
        origins = [index for index, character in enumerate(text) for _ in self.fold(character)] + [len(text)]
        spans = []
        position = 0
        for line in self._lines(text):
            _, offsets = self._encode_after(self.preceding, line)
            spans += [(position + start, position + end) for start, end in offsets]
            position += len(line) + 1
            spans.append((position - 1, position))  # the line feed
        return [(origins[start], origins[end - 1] + 1 if end > start else origins[start]) for start, end in spans[:-1]]

    # From ids to text

    @cached_property
    def _texts(self) -> dict[str, str]:
        """The text that each token adds after a word. Decoded alone, it would lose its leading space."""
        anchor = self.library.encode(A_WORD, add_special_tokens=False).ids
        texts = self.library.decode_batch([[*anchor, number] for number in range(len(self))], skip_special_tokens=False)
        anchor_length = len(self.library.decode(anchor, skip_special_tokens=False))  # the anchor may be [UNK]
        return {token: text[anchor_length:] for token, text in zip(self.tokens, texts, strict=True)}

    def decode(self, ids: Iterable[int]) -> str:
        if self.raw and self.conventions:  # as transformers does, without its special tokens
            return self.library.decode(list(ids)).replace(NO_CHARACTER, "")
        text = ""
        for is_marker, run in groupby(ids, lambda number: number in (self.eos, self.bos)):
            numbers = list(run)
            text += "\n" * len(numbers) if is_marker else self.library.decode(numbers)
        return text.replace(NO_CHARACTER, "")

    def readable(self, token: str) -> str:
        text = self._texts[token]
        return token if not text or NO_CHARACTER in text else text

    def ends_word(self, token: str) -> bool:
        """As in Pimentel & Meister (2024), a space or the text's end ends a word. In a stream, so does a line feed."""
        is_marker = token in (self.eos_token, self.eod_token)
        return is_marker or self._texts[token].startswith((" ", "\n") if self.raw else " ")


def _new_characters(text: str, seen: set[str]) -> set[str]:
    """Return `set(text) - seen`. A long text is first rid of the ASCII that has been seen, which is far quicker."""
    if len(text) > 10_000:
        known = bytes(code for code in range(128) if chr(code) in seen)
        text = text.encode(errors="surrogatepass").translate(None, known).decode(errors="surrogatepass")
    return set(text) - seen


def marks_first_word(library: "tokenizers.Tokenizer") -> bool:
    """Return whether a word has other tokens at the start of a text than at the start of a later line."""
    first = library.encode(A_WORD, add_special_tokens=False).ids
    later = library.encode(A_LINE + A_WORD, add_special_tokens=False).ids
    return later[len(later) - len(first) :] != first


def _line_feed_id(library: "tokenizers.Tokenizer") -> int | None:
    """Return the id of the token that is a line feed alone, if there is one."""
    ids = library.encode(A_LINE, add_special_tokens=False).ids
    return ids[-1] if ids and library.decode(ids[-1:]) == "\n" else None


def _load_library(source: str) -> "tokenizers.Tokenizer":
    """Load the tokenizer of hf:NAME, of a model's folder or of a tokenizer.json."""
    import tokenizers

    path = Path(source).expanduser()
    if source.lower().startswith("hf:") or path.is_dir():
        from nextword_plugins import hub

        return hub.Source(re.sub("(?i)^hf:", "", source)).tokenizer().backend_tokenizer
    require(path.is_file(), f"{source} does not exist. A tokenizer from the hub is named hf:NAME.")
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(json.loads(path.read_bytes())))
    except Exception as error:  # the library raises nothing more specific
        raise UserError(f"{source} is not a valid tokenizer.json: {str(error)[:200]}") from None


def _learn_tiny(texts: Iterable[str]) -> "tokenizers.Tokenizer":
    """Learn a small byte-level BPE from the text. The contract's checks need this, since they name no source."""
    import tokenizers

    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(texts, vocab_size=300, show_progress=False)
    return tokenizers.Tokenizer.from_str(library.to_str())
