"""Perplexity by the target's frequency. The rare words are a small share of the tokens, so the total hides them."""

import numpy as np

from nextword import Chart, Findings, LanguageModel, Probe, TextData
from nextword.advice import warn_of_unknown_in_split
from nextword.evaluation import token_losses
from nextword_plugins.probes.cones import UNSEEN, rank_bands
from nextword_plugins.probes.passages import SplitName
from nextword_plugins.probes.vocabularies import by_count


class Frequency(Probe):
    """Perplexity on frequent and on rare tokens, in the bands that Geometry uses."""

    panels = ("rarest_perplexity",)
    pictures = ("loss by frequency",)

    def __init__(self, split: SplitName = "valid") -> None:
        """
        Args:
            split: The text to score. Ranks are by count in the training text.
        """
        self.split = split

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        warn_of_unknown_in_split(task, data, self.split)
        ranked = by_count(data.split("train").tokens, np.arange(len(task.tokenizer)))
        targets = data.split(self.split).tokens
        losses = token_losses(task, data, self.split).cpu().numpy()
        findings = Findings()
        rows = []
        curve: dict[float, float] = {}
        for label, band in rank_bands(len(ranked)).items():
            in_band = losses[np.isin(targets, ranked[band])]
            if len(in_band):
                curve[band.stop] = float(in_band.mean())
                perplexity = float(np.exp(curve[band.stop]))
                rows.append({"ranks": label, "tokens": len(in_band), "perplexity": perplexity})
                findings.numbers[f"perplexity_of_ranks_{band.start + 1}_to_{band.stop}"] = perplexity
        if rows:  # the last band again, under a name that does not depend on the vocabulary's size
            findings.numbers["rarest_perplexity"] = perplexity
        unseen = losses[~np.isin(targets, ranked)]
        if len(unseen):
            rows.append({"ranks": UNSEEN, "tokens": len(unseen), "perplexity": float(np.exp(unseen.mean()))})
        findings.tables["perplexity by frequency"] = rows
        lines = {"loss": (list(curve), list(curve.values()))}
        findings.charts["loss by frequency"] = Chart("last rank of the band", "loss, nats", lines, log_x=True)
        return findings
