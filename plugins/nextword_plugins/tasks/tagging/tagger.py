"""The bidirectional tagger of Huang et al. (2015), "Bidirectional LSTM-CRF Models for Sequence Tagging"."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import eq
from pathlib import Path
from typing import IO, Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nextword import Backbone, Batch, Encoder, Example, Prediction, Results, State, Supervised, load
from nextword.data.examples import Encoding
from nextword.data.vectors import read_vectors
from nextword.errors import UserError, printable, require, require_fraction, require_positive
from nextword.runs.model import blank, blueprint
from nextword.supervised import describe_labels, label_ids, percentage
from nextword.tables import row_writer
from nextword.types import Record
from nextword_plugins.encoders.bidirectional import Bidirectional
from nextword_plugins.kernels.cross_entropy import log_softmax
from nextword_plugins.kernels.dropout import Dropout
from nextword_plugins.tasks.tagging import features
from nextword_plugins.tasks.tagging.crf import CRF
from nextword_plugins.tasks.tagging.data import TaggedData
from nextword_plugins.tasks.tagging.spans import Scheme

MAX_WORDS = 10_000  # words in a sentence


class Tagger(Supervised):
    """Tags words or segments text with any backbone in both directions, and a CRF (Huang et al., 2015)."""

    data_class = TaggedData

    def __init__(
        self,
        backbone: Callable[[int], Backbone],
        encoder: Callable[[int], Encoder] | None = None,
        width: int = 100,
        crf: bool = True,
        characters: int = 50,
        bigrams: int | None = None,
        vectors: str | None = None,
        language_model: str | None = None,
        dropout: float = 0.3,
        vectors_encoding: str | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: The architecture of both directions. `nextword plugins` lists them.
            encoder: What reads the sentence. By default the backbone in both directions.
            width: The width of the word embedding, and of the encoder's input.
            crf: Score whole tag sequences, and allow only well-formed spans. Otherwise each word has a softmax.
            characters: The width of the features of a word's spelling; 0 for none. A segmenter has none.
            bigrams: The width of an embedding of each token with the next. By default `width` in a segmenter, else 0.
            vectors: A file of pretrained word vectors, in word2vec's or GloVe's text format.
            language_model: A checkpoint from `nextword fit` to start from. Its output becomes a feature of each word.
            dropout: The rate on the words' features.
            vectors_encoding: The encoding of the file of vectors. By default the data's.
        """
        super().__init__(**kwargs)
        require_positive(width=width)
        require_fraction(dropout=dropout)
        require(characters >= 0 and (bigrams or 0) >= 0, "characters and bigrams are widths, and cannot be negative.")
        self.make_encoder = encoder or partial(Bidirectional, backbone=backbone)
        self.width = width
        self.use_crf = crf
        self.characters = characters
        self.bigrams = bigrams
        self.vectors = vectors
        self.language_model = language_model
        self.dropout = Dropout(dropout)
        self.vectors_encoding = vectors_encoding

    # Building

    def begin(self, data: TaggedData) -> None:
        """Read all that the model takes from files. Its checkpoint needs none of them again."""
        sentences = [example.source for example in data.examples("train")]
        tags = sorted({tag for example in data.in_files("train") for tag in example.target})
        scheme = Scheme("BIES") if data.segments else Scheme.of(tags)
        if not scheme:
            _refuse_stray_tags(data.in_files("train"))
        describe_labels(tags, "tags")
        inventory: Record = {"tags": scheme.complete(tags) if scheme else tags, "segments": data.segments}
        if self.characters and not data.segments:
            inventory["alphabet"] = _repeated(map("".join, sentences))
        if self.bigrams or (self.bigrams is None and data.segments):
            inventory["bigrams"] = _repeated(map(features.Bigrams.of, sentences))
        if self.vectors:
            encoding = self.vectors_encoding or data.encoding
            words, vectors = read_vectors(Path(self.vectors).expanduser(), encoding, "--model.vectors_encoding")
            inventory["vectors"] = {"words": words, "width": vectors.size(1)}
        if self.language_model:
            inventory["language_model"] = blueprint(self.language_model)
        self.build(data.tokenizer, inventory)
        if self.vectors:
            self.features["vectors"].fill(vectors)
        if self.language_model:
            self.features["context"].load_state_dict(load(self.language_model).task.state_dict())

    def build_modules(self) -> None:
        inventory = self.inventory
        self.tags = {tag: number for number, tag in enumerate(inventory["tags"])}
        self.scheme = Scheme.of(self.tags)
        self.features: Any = nn.ModuleDict({"words": features.Words(self.tokenizer, self.width)})
        if "alphabet" in inventory:
            self.features["spelling"] = features.Spelling(inventory["alphabet"], self.characters)
        if "bigrams" in inventory:
            self.features["bigrams"] = features.Bigrams(inventory["bigrams"], self.bigrams or self.width)
        if "vectors" in inventory:
            self.features["vectors"] = features.Vectors(**inventory["vectors"])
        if "language_model" in inventory:
            model: Any = blank(inventory["language_model"])
            require(
                "text" in model.offers and [*model.backbone.parameters()],
                f"A tagger starts from a neural language model, and not from {type(model).__name__}.",
            )
            self.features["context"] = features.Context(model)
        self.join = nn.Linear(sum(cast(int, feature.width) for feature in self.features.values()), self.width)
        self.encoder = self.make_encoder(self.width)
        self.output = nn.Linear(self.encoder.output_width, len(self.tags))
        states = [*self.tags, None]  # None is the sentence's edge
        allowed = [[not self.scheme or self.scheme.may_follow(before, tag) for tag in states] for before in states]
        self.crf = CRF(torch.tensor(allowed)) if self.use_crf else None

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.segments = self.inventory["segments"]

    # Tagging

    def encode(self, example: Example) -> Encoding:
        words = example.source
        require(
            len(words) <= MAX_WORDS,
            f"{example.place()}: this sentence has {len(words):,} tokens, and may have {MAX_WORDS:,}.",
        )
        label_ids(example.target or [], self.tags, example)  # so that an unknown tag is named as it was written
        tags = self.gold(example) if example.target else []
        if self.scheme:
            index = self.scheme.first_invalid(tags)
            if index is not None:
                raise UserError(
                    f"{example.place(index)}: {tags[index]} makes an invalid span in the {self.scheme.name} scheme."
                )
        encoding = {"targets": label_ids(tags, self.tags, example)}
        for feature in self.features.values():
            encoding |= feature.encode(words)
        return encoding

    def gold(self, example: Example) -> Sequence[str]:
        """Return the example's right tags, with IOB1 converted to BIO."""
        return self.scheme.repair(example.target) if self.scheme else example.target

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        """Return each tag's score at each word [B,T,K]."""
        x = torch.cat([feature(given) for feature in self.features.values()], 2)
        return self.output(self.encoder(self.join(self.dropout(x)), given["words"] >= 0))

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        scores = self.using(weights, self.forward, batch.given)
        if self.crf:  # a sentence has one loss, which is put on its first word
            nll = F.pad(self.crf.nll(scores, batch.targets, batch.mask)[:, None], (0, scores.size(1) - 1))
        else:
            nll = -log_softmax(scores).gather(2, (batch.targets * batch.mask)[..., None])[..., 0] * batch.mask
        return Prediction(scores, batch=batch, nll=nll, total=nll.sum(), initial=state)

    def answer(self, batch: Batch) -> list[list[str]]:
        scores = self(batch.given)
        mask = batch.given["words"] >= 0
        best = self.crf.viterbi(scores, mask) if self.crf else scores.argmax(2)
        rows = zip(best.tolist(), mask.sum(1).tolist(), strict=True)
        return [[self.inventory["tags"][number] for number in row[:length]] for row, length in rows]

    def judge(self, examples: Sequence[Example], answers: Sequence[list[str]]) -> Results:
        gold = list(map(self.gold, examples))
        totals = Counter(chain(*gold))
        correct = Counter(tag for tag, guess in zip(chain(*gold), chain(*answers), strict=True) if tag == guess)
        accuracy = {"accuracy": 100 * correct.total() / totals.total()}
        if not self.scheme:
            rows = [{"tag": tag, "words": n, "accuracy": 100 * correct[tag] / n} for tag, n in sorted(totals.items())]
            counts = [(sum(map(eq, truth, guess)), len(truth)) for truth, guess in zip(gold, answers, strict=True)]
            return Results(accuracy, {"by tag": rows}, counts=counts, formula=percentage)
        scores = self.scheme.scores(gold, answers)
        tables = {"by type": [{"type": kind, **row} for kind, row in scores.items() if kind]}
        protocol = {"spans": f"strict {self.scheme.name}"}
        counts = list(map(self.scheme.counts, gold, answers))
        return Results(scores[None] | accuracy, tables, protocol, counts=counts, formula=percentage)

    def write(self, examples: Sequence[Example], answers: Sequence[list[str]], out: IO[str], raw: bool = False) -> None:
        """Write in the training format: a word and its tag on each line, or a segmenter's words with spaces between."""
        write = row_writer(out, "\t", raw)
        last_line = 0
        for example, tags in zip(examples, answers, strict=True):
            pairs = zip(example.source, tags, strict=True)
            if self.inventory["segments"]:
                text = "".join(f" {character}" if tag in "BS" else character for character, tag in pairs).strip()
                blank_lines = example.lines[0] - last_line - 1  # they stay, so that the output is parallel to the input
                print("\n" * blank_lines + (text if raw else printable(text)), file=out)
                last_line = example.lines[0]
            else:
                for row in pairs:
                    write(row)
                write(())


def _refuse_stray_tags(examples: Sequence[Example]) -> None:
    """Refuse a few other tags among span tags. They are typing errors, which would turn span F1 into accuracy."""
    tags = []
    strays = []
    for example in examples:
        tags += example.target
        strays += [(example, i) for i, tag in enumerate(example.target) if not re.fullmatch(r"O|[BIESMLU]-.+", tag)]
    if 0 < len(strays) < min(len(tags) / 20, len(tags) - tags.count("O")):
        example, index = strays[0]
        tag = example.target[index]
        raise UserError(f"{example.place(index)}: {tag} is not a span tag such as B-PER, but nearly all others are.")


def _repeated(sentences: Iterable[Iterable[str]]) -> list[str]:
    """Return the items that occur more than once. The rest stay unknown, so that the model learns to handle those."""
    counts = Counter(chain.from_iterable(sentences))
    return sorted(item for item, count in counts.items() if count > 1)
