"""The base class of the probes that set several models against the same human data."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from nextword import Findings, LanguageModel, Model, Probe, TextData, load
from nextword.data.tokenizers import Word
from nextword.errors import require
from nextword.files import digest
from nextword.privacy import names_only
from nextword.runs.probing import isolated_eval
from nextword.surprisal import Scoring, Surprisal
from nextword_plugins.names import model_titles

Scores = TypeVar("Scores")
Labels = TypeVar("Labels", bound=tuple[str, ...])


class Analysis(Probe, Generic[Scores]):
    """Scores its stimuli with each model in turn, and then analyses all the scores together."""

    scoring: Scoring

    @abstractmethod
    def score(self, surprisal: Surprisal) -> Scores:
        """Return all that the analysis needs of one model."""

    @abstractmethod
    def analyse(self, scores: dict[str, Scores]) -> Findings:
        """Return the findings for these models, by name. Their `methods` say what was done after the scoring."""

    def measure(self, task: LanguageModel, data: TextData) -> Findings:
        name = getattr(task, "source", None) or _kind(task)
        return self.across([(Path(name).name, Model(task, data.context, data.segment))])

    def compare(self, models: Sequence[str | Path], device: str = "cpu") -> Findings:
        """Return the findings for several runs or pretrained models, as `nextword probe --models` does."""
        return self.across((title, load(path, device=device)) for path, title in model_titles(models).items())

    def across(self, models: Iterable[tuple[str, Model]]) -> Findings:
        """Return the findings for these named models. If they are loaded as they are asked for, one is in memory."""
        from nextword import plots

        scores = {}
        descriptions = []
        for name, model in models:
            with isolated_eval(model.task):
                model.task.check_compatible(self)
                surprisal = Surprisal(model.language_model, model.segment, self.scoring)
                descriptions.append(f"{name} ({_description(model, surprisal)})")
                scores[f"{name} ({surprisal.method})" if surprisal.method else name] = self.score(surprisal)
            del model, surprisal
        require(scores, "Name at least one model.")
        with plots.style():
            findings = self.analyse(scores)
        opening = f"Probabilities were computed with nextword {version('nextword')} from {in_words(descriptions)}."
        findings.methods = " ".join([opening, _conventions(self.scoring), findings.methods])
        return findings


def _kind(task: LanguageModel) -> str:
    """Return the name of the model's plugin: its backbone's, unless it is a task of its own."""
    return type(task.backbone if type(task) is LanguageModel else task).__name__


def _description(model: Model, surprisal: Surprisal) -> str:
    """Return what tells a model from any other, and how it read the text."""
    task = model.task
    source = getattr(task, "source", None)
    revision = getattr(task, "revision", None)
    facts = [names_only(source) if source else _kind(task)]
    if revision:
        facts.append(f"revision {revision}")
    if parameters := sum(parameter.numel() for parameter in task.parameters()):
        facts.append(f"{parameters:,} parameters")
    facts.append(f"a vocabulary of {len(task.tokenizer):,} {'words' if isinstance(task.tokenizer, Word) else 'tokens'}")
    if window := getattr(task, "window", None):
        facts.append(f"a window of {window:,} tokens")
    origin = model.origin
    if origin and origin.training_tokens:
        facts.append(f"{'fine-tuned' if source else 'trained'} on {origin.training_tokens:,} tokens")
    if origin and origin.path and (origin.training_tokens or not revision):
        facts.append(f"checkpoint SHA-256 {digest(origin.path)[:12]}")
    if surprisal.respell:
        facts.append("text respelt as its vocabulary is")
    if surprisal.method:
        facts.append(f"scored by {surprisal.method}")
    return ", ".join(facts)


def _conventions(scoring: Scoring) -> str:
    space = "a space" if scoring.leading_space else "no added space"
    correction = (
        "the probability of the space that ends a word was charged to that word (Pimentel & Meister, 2024)"
        if scoring.boundary
        else "no correction was made for word boundaries"
    )
    return (
        f"Each text was read from the model's start token, with {space} before its first word, and no end-of-text "
        f"token was scored. A word's surprisal is the sum over its tokens, in bits; for subword models, {correction}."
    )


def in_words(items: Sequence[str]) -> str:
    """Return a list as prose has it: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def flattened(numbers: Mapping[Labels, Mapping[str, float | None]]) -> dict[str, float | None]:
    """Return each number as LABEL/NAME. Only those labels are written that differ, such as the model among several."""
    differing = [index for index, labels in enumerate(zip(*numbers, strict=True)) if len(set(labels)) > 1]
    return {
        "/".join([*(labels[index] for index in differing), name]): value
        for labels, values in numbers.items()
        for name, value in values.items()
    }
