"""The bidirectional tagger of Huang et al. (2015), "Bidirectional LSTM-CRF Models for Sequence Tagging"."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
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
from nextword_plugins.encoders.bidirectional import Bidirectional
from nextword_plugins.kernels.cross_entropy import log_softmax
from nextword_plugins.kernels.dropout import Dropout
from nextword_plugins.tasks.tagging import features
from nextword_plugins.tasks.tagging.crf import CRF
from nextword_plugins.tasks.tagging.data import TaggedData
from nextword_plugins.tasks.tagging.spans import Scheme

LONGEST = 10_000  # words in a sentence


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
            encoder: What reads the sentence, in place of that.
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
        self.width, self.use_crf, self.characters, self.bigrams = width, crf, characters, bigrams
        self.vectors, self.language_model, self.dropout = vectors, language_model, Dropout(dropout)
        self.vectors_encoding = vectors_encoding

    # Building

    def begin(self, data: TaggedData) -> None:
        """Read all that the model takes from files. Its checkpoint needs none of them again."""
        sentences = [example.source for example in data.examples("train")]
        tags = sorted({tag for example in data.in_files("train") for tag in example.target})
        scheme = Scheme("BIES") if data.segments else Scheme.of(tags)
        if not scheme:
            _refuse_strays(data.in_files("train"))
        describe_labels(tags, "tags")
        inventory: dict[str, Any] = {"tags": scheme.complete(tags) if scheme else tags, "segments": data.segments}
        if self.characters and not data.segments:
            inventory["alphabet"] = _repeated(Counter(letter for words in sentences for letter in "".join(words)))
        if self.bigrams or (self.bigrams is None and data.segments):
            inventory["bigrams"] = _repeated(Counter(b for words in sentences for b in features.Bigrams.of(words)))
        if self.vectors:
            words, vectors = read_vectors(
                Path(self.vectors).expanduser(), self.vectors_encoding or data.encoding, "--model.vectors_encoding"
            )
            inventory["vectors"] = {"words": words, "width": vectors.size(1)}
        if self.language_model:
            inventory["language_model"] = blueprint(self.language_model)
        self.build(data.tokenizer, inventory)
        if self.vectors:
            self.features["vectors"].fill(vectors)
        if self.language_model:
            self.features["context"].load_state_dict(load(self.language_model).task.state_dict())

    def build_modules(self) -> None:
        known = self.inventory
        self.tags = {tag: number for number, tag in enumerate(known["tags"])}
        self.scheme = Scheme.of(self.tags)
        self.features: Any = nn.ModuleDict({"words": features.Words(self.tokenizer, self.width)})
        if "alphabet" in known:
            self.features["spelling"] = features.Spelling(known["alphabet"], self.characters)
        if "bigrams" in known:
            self.features["bigrams"] = features.Bigrams(known["bigrams"], self.bigrams or self.width)
        if "vectors" in known:
            self.features["vectors"] = features.Vectors(**known["vectors"])
        if "language_model" in known:
            model: Any = blank(known["language_model"])
            require(
                "text" in model.offers and [*model.backbone.parameters()],
                f"A tagger starts from a neural language model, and not from {type(model).__name__}.",
            )
            self.features["context"] = features.Context(model)
        self.join = nn.Linear(sum(cast(int, feature.width) for feature in self.features.values()), self.width)
        self.encoder = self.make_encoder(self.width)
        self.output = nn.Linear(self.encoder.output_width, len(self.tags))
        ends = [*self.tags, None]
        allowed = [[not self.scheme or self.scheme.may_follow(before, tag) for tag in ends] for before in ends]
        self.crf = CRF(torch.tensor(allowed)) if self.use_crf else None

    def attach(self, data: Any) -> None:
        super().attach(data)
        data.segments = self.inventory["segments"]

    # Tagging

    def encode(self, example: Example) -> Encoding:
        words = example.source
        require(
            len(words) <= LONGEST,
            f"{example.place()}: this sentence has {len(words):,} tokens, and may have {LONGEST:,}.",
        )
        label_ids(example.target or [], self.tags, example)  # so that an unknown tag is named as it was written
        tags = self.gold(example) if example.target else []
        if self.scheme and (fault := self.scheme.first_fault(tags)) is not None:
            raise UserError(f"{example.place(fault)}: {tags[fault]} leaves a span ill-formed in {self.scheme.name}.")
        given = {name: ids for feature in self.features.values() for name, ids in feature.encode(words).items()}
        return given | {"targets": label_ids(tags, self.tags, example)}

    def gold(self, example: Example) -> Sequence[str]:
        return self.scheme.mend(example.target) if self.scheme else example.target

    def forward(self, given: dict[str, Tensor]) -> Tensor:
        """Each tag's score at each word [B,T,K]."""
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
        scores, mask = self(batch.given), batch.given["words"] >= 0
        best = self.crf.viterbi(scores, mask) if self.crf else scores.argmax(2)
        rows = zip(best.tolist(), mask.sum(1).tolist(), strict=True)
        return [[self.inventory["tags"][number] for number in row[:length]] for row, length in rows]

    def judge(self, examples: Sequence[Example], answers: Sequence[list[str]]) -> Results:
        gold = list(map(self.gold, examples))
        pairs = Counter(pair for tags in zip(gold, answers, strict=True) for pair in zip(*tags, strict=True))
        counts = Counter(tag for tags in gold for tag in tags)
        accuracy = {"accuracy": 100 * sum(pairs[tag, tag] for tag in counts) / counts.total()}
        if not self.scheme:
            rows = [
                {"tag": tag, "words": n, "accuracy": 100 * pairs[tag, tag] / n} for tag, n in sorted(counts.items())
            ]
            hits = [(sum(map(eq, truth, guess)), len(truth)) for truth, guess in zip(gold, answers, strict=True)]
            return Results(accuracy, {"by tag": rows}, counts=hits, formula=percentage)
        scores = self.scheme.scores(gold, answers)
        tables = {"by type": [{"type": kind, **row} for kind, row in scores.items() if kind]}
        protocol, spans = {"spans": f"strict {self.scheme.name}"}, list(map(self.scheme.counts, gold, answers))
        return Results(scores[None] | accuracy, tables, protocol, counts=spans, formula=percentage)

    def write(self, examples: Sequence[Example], answers: Sequence[Any], out: IO[str], raw: bool = False) -> None:
        """What the tagger would read: a word and its tag on each line, or a line of words with spaces between them."""
        line, write = 0, row_writer(out, "\t", raw)
        for example, tags in zip(examples, answers, strict=True):
            pairs = zip(example.source, tags, strict=True)
            if self.inventory["segments"]:  # blank lines stay, so that the output is parallel to the input
                text = "".join(" " * (tag in "BS") + character for character, tag in pairs).strip()
                print("\n" * (example.lines[0] - line - 1) + (text if raw else printable(text)), file=out)
                line = example.lines[0]
            else:
                for row in *pairs, ():
                    write(row)


def _refuse_strays(examples: Sequence[Example]) -> None:
    """A few other tags among span tags are slips, which would turn span F1 into accuracy."""
    strays = [(e, i) for e in examples for i, tag in enumerate(e.target) if not re.fullmatch(r"O|[BIESMLU]-.+", tag)]
    tags = [tag for example in examples for tag in example.target]
    if 0 < len(strays) < min(len(tags) / 20, len(tags) - tags.count("O")):
        example, index = strays[0]
        raise UserError(f"{example.place(index)}: {example.target[index]} is no span tag, unlike nearly all others.")


def _repeated(counts: Counter[str]) -> list[str]:
    """What occurs once is left unknown, so that the model learns what to do with the unknown."""
    return sorted(key for key, count in counts.items() if count > 1)
