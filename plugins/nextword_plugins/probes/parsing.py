"""Unsupervised parsing, by the protocol of Shen et al. (2019), "Ordered Neurons".

A backbone takes part by returning `extras["distances"]` [B,T,layers], high where a constituent begins.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import mean
from typing import Self

import torch
from torch import Tensor

from nextword import Batch, Chart, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_forgetting, warn_of_unknown
from nextword.data.corpus import list_files
from nextword.data.records import suffix
from nextword.data.text import normalize, read_lines
from nextword.errors import require, require_positive
from nextword.scoring import Line, by_length
from nextword_plugins.probes import trees
from nextword_plugins.probes.tree_figure import draw_tree
from nextword_plugins.probes.trees import Span, Tree

DRAWN, DRAWN_WORDS = 3, 60  # the most sentences that get a figure, and their greatest length


class Parsing(Probe):
    """Trees from a backbone's syntactic distances, scored against a treebank or drawn (Shen et al., 2019)."""

    panels = ("sentence_f1",)
    pictures = ("tree 1",)

    def __init__(
        self,
        path: str | None = None,
        text: str | None = None,
        layer: int | None = None,
        choose_on: int = 0,
        normalize: bool = True,
        encoding: str | None = None,
    ) -> None:
        """
        Args:
            path: Penn-bracketed trees, in a file or a folder of .mrg files; or plain text, a sentence on each line.
            text: A sentence to parse, in place of a file.
            layer: The layer to report, from 1. By default the middle one: 2 of 3, as in the paper.
            choose_on: Choose the layer on this many first trees, and report only the others.
            normalize: Read the trees' words in lower case and with N for digits, as the PTB text has them.
            encoding: The files' encoding, where that is not UTF-8 or UTF-16.
        """
        require(bool(path) != bool(text), "Parsing needs either --probe.path FILE or --probe.text SENTENCE.")
        require(choose_on >= 0 and not (layer and choose_on), "Give either a layer, or a positive choose_on.")
        require_positive(layer=layer)
        self.path, self.text, self.layer, self.choose_on = path, text, layer, choose_on
        self.normalize, self.encoding = normalize, encoding

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(text="a b c d")

    @cached_property
    def sentences(self) -> tuple[list[Tree], list[str]]:
        """Gold trees, or else plain lines."""
        path = Path(self.path or "").expanduser()
        gold: list[Tree] = []
        files = [path]
        if folder := self.path and path.is_dir():  # other files beside .mrg files are often the same trees again
            kinds = [".mrg"] if ".mrg" in map(suffix, list_files(path, deep=True)) else [".trees", ".ptb", ".txt"]
            files = list_files(path, lambda file: suffix(file) in kinds, deep=True)
        for file in files:
            lines = self.text.splitlines() if self.text else list(read_lines(file, self.encoding, "--probe.encoding"))
            lines = ["" if line.startswith("*x*") else line for line in lines]  # the treebank's copyright header
            if not (folder or trees.OPENING.match("\n".join(lines)) or suffix(file) in (".mrg", ".trees")):
                return [], [line for line in lines if line.strip()]
            gold += trees.parse_trees(lines, file if self.path else "The text")
        return gold, []

    def check(self, task: LanguageModel) -> None:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            extras = task.step(torch.zeros(1, 1, dtype=torch.long, device=task.device)).extras
        name = type(task.backbone if type(task) is LanguageModel else task).__name__
        require(
            "distances" in extras, f"Parsing needs a backbone with syntactic distances, such as ONLSTM, not {name}."
        )
        layers = extras["distances"].size(2)
        require((self.layer or 1) <= layers, f"There is no layer {self.layer}: the model has {layers}.")
        gold, plain = self.sentences
        require(gold or plain, f"{self.path or 'The text'} holds no sentence.")
        require(not self.choose_on or len(gold) > self.choose_on, f"choose_on leaves none of the {len(gold):,} trees.")

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        gold, texts = self.sentences
        spell = trees.penn_spelling if self.normalize else str
        texts = texts or [" ".join(map(spell, tree.words)) for tree in gold]
        lines = [Line(number, text, task.tokenizer, characters=not gold) for number, text in enumerate(texts)]
        require(
            max(len(line.spans) for line in lines) <= trees.LONGEST + 1, f"A line has over {trees.LONGEST:,} words."
        )
        unknown = mean(task.tokenizer.unk in unit for line in lines for unit in line.units[:-1])
        warn_of_unknown(task, map(normalize, texts), "the sentences")
        longest = max(len(line.tokens) for line in lines)
        warn_of_forgetting(task, longest, longest)
        distances = read(task, lines, "distances")  # [words,layers] each
        layer, found = (self.layer or distances[0].size(1) // 2 + 1) - 1, Findings()

        if gold:
            parses = [[trees.induce(column) for column in sentence.T.tolist()] for sentence in distances]
            layer = self.score(gold, list(zip(*parses, strict=True)), layer, found)
            lines = sorted(lines[self.choose_on :], key=lambda line: abs(len(line.spans) - 13))[:1]
        else:
            found.tables["trees"] = [
                {"tree": trees.brackets(line.words, trees.induce(sentence[:, layer].tolist()))}
                for line, sentence in zip(lines, distances, strict=True)
            ]
        drawn = [line for line in lines if len(line.words) <= DRAWN_WORDS][:DRAWN]
        gates = read(task, drawn, f"master_forget.{layer}")
        for count, line in enumerate(drawn, 1):
            own = distances[line.number][:, layer]
            gate = gates[count - 1] if gates else None
            found.figures[f"tree {count}"] = draw_tree(line.words, trees.induce(own.tolist()), own, gate)

        found.numbers |= {"layer": layer + 1, "unknown_words": float(unknown)}
        return found

    def score(self, gold: list[Tree], layers: Sequence[Sequence[set[Span]]], layer: int, found: Findings) -> int:
        """Add the tables of every layer and baseline, and return the layer that the summary is about."""
        systems = {f"layer {i}": list(zip(spans, gold, strict=True)) for i, spans in enumerate(layers, 1)}
        if self.choose_on:
            f1s = [trees.sentence_f1(pairs[: self.choose_on]) or 0 for pairs in systems.values()]
            layer = f1s.index(max(f1s))
            found.notes.append(f"Layer {layer + 1} was best on the first {self.choose_on:,} trees, which are left out.")
        systems |= {name: [(make(len(t.words)), t) for t in gold] for name, make in trees.BASELINES.items()}
        systems = {name: pairs[self.choose_on :] for name, pairs in systems.items()}
        chosen, gold = f"layer {layer + 1}", gold[self.choose_on :]

        labels = Counter(label for tree in gold for label, _, _ in tree.constituents)
        for name, pairs in systems.items():
            short = [(spans, tree) for spans, tree in pairs if len(tree.words) <= 10]
            f1 = {"sentence_f1": trees.sentence_f1(pairs), "corpus_f1": trees.corpus_f1(pairs)}
            f1 |= {"sentence_f1_short": trees.sentence_f1(short), "corpus_f1_short": trees.corpus_f1(short)}
            titles = "sentence F1", "corpus F1", "sentence F1, ≤ 10 words", "corpus F1, ≤ 10 words"
            found.tables.setdefault("F1", []).append({"trees": name, **dict(zip(titles, f1.values(), strict=True))})
            found.numbers |= f1 if name == chosen else {}
            hits = Counter(label for spans, tree in pairs for label, i, j in tree.constituents if (i, j) in spans)
            recall = {label: 100 * hits[label] / count for label, count in labels.most_common(10)}
            found.tables.setdefault("recall by label", []).append({"trees": name, **recall})
        found.notes.append(f"{len(gold):,} trees, of which {len(short):,} have at most ten words.")

        chart = found.charts["F1 by sentence length"] = Chart("words, up to", "sentence F1", {})
        for title, name in ("model", chosen), ("right-branching", "right-branching"):
            bins = {top: [p for p in systems[name] if 0 <= top - len(p[1].words) < 5] for top in range(5, 55, 5)}
            tops: list[float] = [top for top, pairs in bins.items() if pairs]
            chart.lines[title] = tops, [trees.sentence_f1(pairs) or 0 for pairs in bins.values() if pairs]
        return layer


def read(task: LanguageModel, lines: list[Line], extra: str) -> list[Tensor]:
    """[words,...] of an extra for each line, read after <eos>; nothing if the backbone lacks it.

    A word of several tokens gets the values of the one that erases the most.
    """
    values: dict[int, Tensor] = {}
    for group in by_length(lines, lambda line: len(line.tokens)):
        batch = Batch.of([line.tokens for line in group], task.tokenizer.bos).to(task.device)
        extras = task.step(batch.inputs, task.start(batch)).extras
        if extra not in extras:
            return []
        for line, row in zip(group, extras[extra][:, 1:].cpu(), strict=True):
            pick = torch.amax if extra == "distances" else torch.amin
            borders = pairwise([0, *accumulate(map(len, line.units[:-1]))])
            values[line.number] = torch.stack([pick(row[start:end], 0) for start, end in borders])
    return [values[line.number] for line in lines]
