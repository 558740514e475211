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

MAX_FIGURES = 3
MAX_DRAWN_WORDS = 60
TYPICAL_LENGTH = 13  # of a treebank, the sentence nearest to this length is drawn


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
        self.path = path
        self.text = text
        self.layer = layer
        self.choose_on = choose_on
        self.normalize = normalize
        self.encoding = encoding

    @classmethod
    def example(cls, folder: Path) -> Self:
        return cls(text="a b c d")

    @classmethod
    def view(cls, task: LanguageModel, data: TextData, text: str, word: str | None) -> Findings | None:
        line = Line(0, text, task.tokenizer, characters=True)
        distances = read_extra(task, [line], "distances") if all(line.units) else []
        if not distances:
            return None
        require(len(line.words) <= MAX_DRAWN_WORDS, f"A tree is drawn for at most {MAX_DRAWN_WORDS} words.")
        layer = distances[0].size(1) // 2
        gates = (read_extra(task, [line], f"master_{name}.{layer}") for name in ("forget", "input"))
        forget, write = (gate[0] if gate else None for gate in gates)
        figure = draw_tree(line.words, distances[0][:, layer], forget, write)
        return Findings(figures={f"The tree of layer {layer + 1}, over its master gates": figure})

    @cached_property
    def sentences(self) -> tuple[list[Tree], list[str]]:
        """The gold trees and the plain lines of the input. It has only one of the two."""
        path = Path(self.path or "").expanduser()
        gold: list[Tree] = []
        files = [path]
        folder = self.path and path.is_dir()
        if folder:  # other files beside .mrg files are often the same trees again
            has_mrg = ".mrg" in map(suffix, list_files(path, deep=True))
            suffixes = [".mrg"] if has_mrg else [".trees", ".ptb", ".txt"]
            files = list_files(path, lambda file: suffix(file) in suffixes, deep=True)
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
        require(
            not self.choose_on or len(gold) > self.choose_on,
            f"choose_on must be below the number of trees, {len(gold):,}.",
        )

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        gold, texts = self.sentences
        spell = trees.penn_spelling if self.normalize else str
        texts = texts or [" ".join(map(spell, tree.words)) for tree in gold]
        lines = [Line(number, text, task.tokenizer, characters=not gold) for number, text in enumerate(texts)]
        most_spans = max(len(line.spans) for line in lines)
        require(most_spans <= trees.MAX_WORDS + 1, f"A line has over {trees.MAX_WORDS:,} words.")
        unknown = mean(task.tokenizer.unk in unit for line in lines for unit in line.units[:-1])
        warn_of_unknown(task, map(normalize, texts), "the sentences")
        longest = max(len(line.tokens) for line in lines)
        warn_of_forgetting(task, longest, longest)
        distances = read_extra(task, lines, "distances")  # [words,layers] each
        layer = self.layer - 1 if self.layer else distances[0].size(1) // 2  # counted from 0
        findings = Findings()

        if gold:
            parses = [[trees.induce(column) for column in sentence.T.tolist()] for sentence in distances]
            layer = self.score(gold, list(zip(*parses, strict=True)), layer, findings)
            lines = [min(lines[self.choose_on :], key=lambda line: abs(len(line.spans) - TYPICAL_LENGTH))]
        else:
            findings.tables["trees"] = [
                {"tree": trees.brackets(line.words, trees.induce(sentence[:, layer].tolist()))}
                for line, sentence in zip(lines, distances, strict=True)
            ]
        drawn = [line for line in lines if len(line.words) <= MAX_DRAWN_WORDS][:MAX_FIGURES]
        gates = read_extra(task, drawn, f"master_forget.{layer}")
        for index, line in enumerate(drawn):
            column = distances[line.number][:, layer]
            gate = gates[index] if gates else None
            findings.figures[f"tree {index + 1}"] = draw_tree(line.words, column, gate)

        findings.numbers |= {"layer": layer + 1, "unknown_words": float(unknown)}
        return findings

    def score(self, gold: list[Tree], layers: Sequence[Sequence[set[Span]]], layer: int, findings: Findings) -> int:
        """Add the tables of every layer and baseline, and return the layer that the summary is about."""
        systems = {f"layer {i}": list(zip(spans, gold, strict=True)) for i, spans in enumerate(layers, 1)}
        if self.choose_on:
            f1s = [trees.sentence_f1(pairs[: self.choose_on]) or 0 for pairs in systems.values()]
            layer = f1s.index(max(f1s))
            findings.notes.append(
                f"Layer {layer + 1} was best on the first {self.choose_on:,} trees, which are left out."
            )
        for name, baseline in trees.BASELINES.items():
            systems[name] = [(baseline(len(tree.words)), tree) for tree in gold]
        systems = {name: pairs[self.choose_on :] for name, pairs in systems.items()}
        gold = gold[self.choose_on :]
        chosen = f"layer {layer + 1}"

        labels = Counter(label for tree in gold for label, _, _ in tree.constituents)
        for name, pairs in systems.items():
            short = [(spans, tree) for spans, tree in pairs if len(tree.words) <= 10]
            f1 = {
                "sentence_f1": trees.sentence_f1(pairs),
                "corpus_f1": trees.corpus_f1(pairs),
                "sentence_f1_short": trees.sentence_f1(short),
                "corpus_f1_short": trees.corpus_f1(short),
            }
            titles = "sentence F1", "corpus F1", "sentence F1, ≤ 10 words", "corpus F1, ≤ 10 words"
            findings.tables.setdefault("F1", []).append({"trees": name, **dict(zip(titles, f1.values(), strict=True))})
            if name == chosen:
                findings.numbers |= f1
            hits = Counter[str]()
            for spans, tree in pairs:
                hits.update(label for label, start, end in tree.constituents if (start, end) in spans)
            recall = {label: 100 * hits[label] / count for label, count in labels.most_common(10)}
            findings.tables.setdefault("recall by label", []).append({"trees": name, **recall})
        findings.notes.append(f"{len(gold):,} trees, of which {len(short):,} have at most ten words.")

        curves = {"model": _f1_by_length(systems[chosen]), "right-branching": _f1_by_length(systems["right-branching"])}
        findings.charts["F1 by sentence length"] = Chart("words, up to", "sentence F1", curves)
        return layer


def _f1_by_length(parses: trees.Parses) -> tuple[list[float], list[float]]:
    """Return a curve of sentence F1 in bins of five lengths: each bin's greatest length, and its F1."""
    curve: dict[float, float] = {}
    for limit in range(5, 55, 5):
        f1 = trees.sentence_f1([(spans, tree) for spans, tree in parses if limit - 5 < len(tree.words) <= limit])
        if f1 is not None:
            curve[limit] = f1
    return list(curve), list(curve.values())


def read_extra(task: LanguageModel, lines: list[Line], extra: str) -> list[Tensor]:
    """Return one of the backbone's extras [words,...] for each line, read after <eos>; nothing if it lacks that extra.

    A word of several tokens gets the values of the token that erases the most.
    """
    pool = torch.amax if extra == "distances" else torch.amin
    values = {}
    for group in by_length(lines, lambda line: len(line.tokens)):
        batch = Batch.of([line.tokens for line in group], task.tokenizer.bos).to(task.device)
        extras = task.step(batch.inputs, task.start(batch)).extras
        if extra not in extras:
            return []
        for line, row in zip(group, extras[extra][:, 1:].cpu(), strict=True):
            borders = accumulate(map(len, line.units[:-1]), initial=0)
            values[line.number] = torch.stack([pool(row[start:end], 0) for start, end in pairwise(borders)])
    return [values[line.number] for line in lines]
