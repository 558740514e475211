"""One word in the cone of word vectors, with its nearest neighbours."""

import string
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from nextword import Findings, LanguageModel
from nextword.data.text import normalize
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.cones import draw_cones
from nextword_plugins.probes.similarity import Space
from nextword_plugins.probes.vocabularies import unsorted_space

NEIGHBOURS = 8
_spaces: WeakKeyDictionary[LanguageModel, tuple[Space, Tensor]] = WeakKeyDictionary()  # with the singular directions


def view_of_word(task: LanguageModel, word: str) -> Findings:
    """Draw the cone with a word and its neighbours marked, and list them. The task's weights must not change."""
    from nextword import plots

    tokenizer = task.tokenizer
    if task not in _spaces:
        vectors = task.lexicon.word_vectors()
        assert vectors is not None
        space = (
            Space(tokenizer.labels(), vectors) if tokenizer.sorted_by_frequency else unsorted_space(tokenizer, vectors)
        )
        _spaces[task] = space, isotropy.spectrum(space.vectors)[1]
    space, directions = _spaces[task]
    figure = draw_cones(space, directions, {"": torch.arange(len(space.words))})
    findings = Findings(
        figures={f"Word vectors, with a mean cosine of {isotropy.mean_cosine(space.vectors):.2f}": figure}
    )

    spellings = (space.find(normalize(spelling)) for spelling in (word, word.strip(string.punctuation)))
    index = next((found for found in spellings if found is not None), None)
    if index is None:
        findings.notes.append(f'"{word}" is not one token of this model, so it has no vector. Select another word.')
        return findings
    neighbours = [space.index[neighbour] for neighbour in space.neighbours(index, NEIGHBOURS)]
    findings.tables[f"Nearest to {space.words[index]}"] = [
        {"token": space.words[other], "cosine": round(float(space.unit[other] @ space.unit[index]), 2)}
        for other in neighbours
    ]
    points = space.vectors[[index, *neighbours]].double() @ directions[:, :2]  # [1+NEIGHBOURS,2]
    if points.size(1) == 2:
        xs, ys = points.T.tolist()
        axes = figure.axes[0]
        axes.scatter(xs[1:], ys[1:], s=22, facecolors="none", edgecolors=plots.COLOURS[1])
        axes.scatter(xs[0], ys[0], s=30, color=plots.COLOURS[1])
        backing = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        axes.annotate(plots.plain(space.words[index]), (xs[0], ys[0]), (6, 6), textcoords="offset points", bbox=backing)
        findings.notes.append("The cross is the origin, and the rings are the neighbours. ▁ stands for a space.")
    return findings
