"""A trained model, ready to use from Python."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nextword import advice, machine, registry
from nextword.config import catalogue
from nextword.config.options import Option, Settings, options_of
from nextword.config.parser import opening, parse_parts
from nextword.config.trust import trusting
from nextword.contracts import Findings, Probe
from nextword.data import tokenizers
from nextword.data.base import Data
from nextword.data.example_data import ExampleData
from nextword.data.examples import Example, ExampleBatches
from nextword.data.text import split_lines
from nextword.data.text_data import TextData
from nextword.decoding import Cursor, Prompt, Sampler, beam_search, sample
from nextword.embedding import Embedder, Pooling, Unit, embed
from nextword.errors import UserError, require, require_positive
from nextword.language_model import LanguageModel
from nextword.runs import checkpoint, idle, stored
from nextword.runs.checkpoint import Checkpoint
from nextword.runs.importing import locate
from nextword.runs.origin import Origin
from nextword.runs.probing import run_probe
from nextword.scoring import Row
from nextword.supervised import gathered
from nextword.surprisal import Scoring, Surprisal
from nextword.task import Task
from nextword.types import Config

# The options under --data that apply to the text that a probe reads.
OF_A_PROBES_TEXT = ("path", "encoding", "column", "verbatim", "context", "segment")
FRAME_OPTIONS = {"column", "group", "order", "context", "wide", "measures", "top", "totals"}
ModelLoader = Callable[[], tuple[LanguageModel, int]]  # returns a model and its segment length

NO_ANSWERS = "predict tags, translates or labels. For a language model, use `score` or `generate`."


class Exporter(ABC):
    """Writes a trained model in another format, without changing the model."""

    default = False
    """Whether `export` uses it when no --format is given, provided that it supports the model."""

    writes_folder = False
    """Whether it makes a folder, and not a file."""

    example_model: str | None = None
    """The backbone, model or task on which `nextword.testing` tries it, if not a small recurrent one."""

    def objection(self, task: Task) -> str | None:
        """Return the reason why this format cannot hold `task`, or None if it can."""
        return None

    @abstractmethod
    def write(self, model: "Model", path: Path) -> None:
        """Make the file or the folder `path`."""


@dataclass
class Model:
    """A trained model with the way that it reads text. `task` is the LightningModule."""

    task: Any  # a Task, whose callers know which subclass it is
    context: str = "stream"
    segment: int = 35
    data: Data | None = None  # what it was trained on, which is read only if a probe asks
    origin: Origin | None = None  # how it is built and where it was read, which some exporters need

    @property
    def language_model(self) -> LanguageModel:
        if not self.task.reads_lines:
            raise UserError(f"{type(self.task).__name__} is no model of running text. Use `predict`.")
        return self.task

    def probe(self, probe: Probe | str) -> Findings:
        """Run a probe, given as an object or by name, and return its findings. Nothing is written."""
        analysis = registry.load(probe)() if isinstance(probe, str) else probe
        data = self.data or TextData(
            context="sentence" if self.context == "sentence" else "stream", segment=self.segment
        )
        self.task.attach(data)
        return run_probe(analysis, self.task, data)

    def export(self, path: str | Path, format: str | Exporter | None = None) -> None:
        """Write the model for other tools, with this exporter or the one of this name."""
        exporter = registry.load(registry.spelling(format))() if isinstance(format, str) else format
        exporter = exporter or self.default_format()
        require(isinstance(exporter, Exporter), f"{format} is no exporter. `nextword plugins` lists them.")
        if objection := exporter.objection(self.task):
            raise UserError(f"Cannot export as {type(exporter).__name__}: {objection}")
        exporter.write(self, Path(path))
        require(
            Path(path).exists(), f"{type(exporter).__name__} has not written {path}, though perhaps a file beside it."
        )

    def default_format(self) -> Exporter:
        """Return the exporter to use when none is named."""
        suitable = [exporter for exporter in catalogue.defaults("exporter") if not exporter.objection(self.task)]
        names = " and ".join(type(exporter).__name__ for exporter in suitable) or "no format"
        require(len(suitable) == 1, f"{type(self.task).__name__} has {names} to export to by default. Name a --format.")
        return suitable[0]

    @torch.no_grad()
    @machine.float32()
    def predict(self, sources: Iterable[Any]) -> list[Any]:
        """Return a tagger's, translator's or classifier's answer for each source: a sentence, its words, or a pair."""
        if not isinstance(self.data, ExampleData):
            raise UserError(NO_ANSWERS)
        require(not isinstance(sources, str), "predict takes a list of sentences, not one string.")
        self.task.attach(self.data)
        examples = [Example(self.data.as_source(source), lines=[line]) for line, source in enumerate(sources, 1)]
        if not examples:
            return []
        batches = ExampleBatches(self.data.encoded(examples), self.data.batch_size)
        answers = gathered(self.task.predict_step(batch.to(self.task.device)) for batch in batches)
        return list(answers.values())

    def score(self, text: Any, carry: bool = False, base: float = 2, blank_lines: bool = False, **options: Any) -> Any:
        """Return a `Row` for each word of each line and for the line's end. A data frame gives a data frame.

        Args:
            text: A string, its lines, or a pandas DataFrame.
            carry: Let the context run on from line to line.
            base: The base of the logarithm; 2 gives bits.
            blank_lines: Score a blank line as <eos>, and do not pass over it.
            options: Those of the command: unit, respell, spaces, boundary, leading_space, eos, chat and prompt, and
                for a frame also column, group, order, context, wide, measures, top and totals.
        """
        options |= {"carry": carry, "base": base}
        if hasattr(text, "iloc"):  # a data frame, known without importing pandas
            scored_frame = registry.default("frame_scorer")
            return scored_frame(text, {"": self._with_segment}, False, blank_lines=blank_lines, **options)
        if misplaced := options.keys() & FRAME_OPTIONS:
            raise UserError(
                f'{min(misplaced)} needs a data frame, as in score(DataFrame({{"text": lines}}), column="text").'
            )
        surprisal = Surprisal(self.language_model, self.segment, Scoring(**options))
        rows = chain.from_iterable(surprisal.of_lines(_lines(text), blank_lines))
        return [Row(*(row[name] for name in Row._fields)) for row in rows]

    def _with_segment(self) -> tuple[LanguageModel, int]:
        return self.language_model, self.segment

    def embed(
        self,
        text: str | Iterable[str],
        unit: Unit = "line",
        layer: int | Sequence[int] | None = None,
        pooling: Pooling | None = None,
        center: bool = False,
    ) -> dict[str, np.ndarray]:
        """Return the arrays of `nextword embed`: "vectors" [rows,width], and each row's "line" and "word".

        Args:
            text: A string, or its lines.
            unit: What gets a vector. A blank line gets NaN.
            layer: 0 is the embedding, and -2 the last but one. Several are averaged. By default the last.
            pooling: The mean over a unit's tokens, its last token, or a masked model's cls. By default the mean, or
                what a sentence model was trained with.
            center: Take away the mean of all the rows.
        """
        embedder = Embedder(self.language_model, self.segment, unit, pooling)
        return embed(embedder, _lines(text), layer, center)

    def generate(self, prompt: str = "", **options: Any) -> str:
        """Return the prompt with one continuation. The options are those of `generate_many`."""
        return self.generate_many(1, prompt, **options)[0]

    @machine.float32()
    def generate_many(
        self,
        count: int = 1,
        prompt: str = "",
        max_tokens: int = 50,
        greedy: bool = False,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        beams: int | None = None,
        length_penalty: float = 0.0,
        single_line: bool | None = None,
        allow_unknown: bool = False,
        seed: int | None = None,
        chat: bool = False,
    ) -> list[str]:
        """Continue a prompt by sampling or by beam search.

        Args:
            count: How many samples to draw, or how many of the best beams to give.
            prompt: The text to continue. It is taken to begin a line.
            max_tokens: The most tokens to add.
            greedy: Always take the likeliest token, as temperature 0 does.
            temperature: Below 1 sharpens the distribution, above 1 flattens it.
            top_k: Sample among this many likeliest tokens.
            top_p: Sample among the fewest likeliest tokens that hold this much probability.
            beams: Search with this many beams, and do not sample.
            length_penalty: Beams are ranked by log-probability / length ** this.
            single_line: Stop at the end of the line. By default only for a model of single sentences.
            allow_unknown: Also generate <unk>, as often as the model expects an unknown word.
            seed: Makes sampling repeatable.
            chat: Give the prompt to a chat model as the user's message, in its own template. Return the reply alone.
        """
        require_positive(count=count, max_tokens=max_tokens, beams=beams)
        require(count < 2**31, f"count must fit in 31 bits, and is {count}.")
        task = self.language_model
        by_sentence = self.context == "sentence"
        tokenizer = task.tokenizer if by_sentence else task.tokenizer.in_stream()
        if chat:
            tokenizer = tokenizer.replying_to(prompt)
            prompt = ""
        encoded = Prompt(prompt, tokenizer)
        tokens = torch.tensor(tokenizer.start_ids + encoded.tokens, device=task.device)
        if single_line is None:
            single_line = by_sentence and not chat
        constraints: dict[str, Any] = {
            "stop": [*tokenizer.end_ids, tokenizer.eos] if single_line else tokenizer.end_ids,
            "banned": None if allow_unknown else tokenizer.unk,
            "opening": encoded.opening,
        }
        sampler = Sampler(0 if greedy else temperature, top_k, top_p)
        require(seed is None or -(2**63) <= seed < 2**64, f"seed must fit in 64 bits, and is {seed}.")
        if greedy or temperature == 0:
            require(
                temperature in (0, 1) and not (top_k or top_p) and count == 1,
                "Greedy decoding draws nothing, and has one result: leave out temperature, top_k, top_p and count.",
            )

        cursor = Cursor.at_start(task, self.segment, 1 if beams else count)
        if beams:
            require(
                sampler == Sampler(), "Beam search does not sample: leave out greedy, temperature, top_k and top_p."
            )
            require(count <= beams, f"{beams} beams cannot give {count} results.")
            hypotheses = beam_search(cursor, tokens, max_tokens, beams, length_penalty=length_penalty, **constraints)
            rows = [hypothesis.tokens for hypothesis in hypotheses[:count]]
        else:
            require(not length_penalty, "length_penalty ranks the results of a beam search, so it needs beams.")
            device = machine.float64_device(task.device)  # where the sampler draws
            generator = None if seed is None else torch.Generator(device).manual_seed(seed)
            rows = sample(cursor, tokens.expand(count, -1), max_tokens, sampler, generator=generator, **constraints)

        if not task.fitting:  # the user did not ask for the samples that training logs
            advice.warn_of_forgetting(task, self.segment, len(tokens) - 1 + max(map(len, rows)))
        texts = list(map(encoded.continued, rows))
        if single_line:  # a pretrained model can also end a line within a token
            return [prompt + text[len(prompt) :].partition("\n")[0] for text in texts]
        return texts


def _lines(text: str | Iterable[str]) -> Iterator[str]:
    """Return the lines of a string, or the given lines, without their line breaks."""
    lines = split_lines(io.StringIO(text)) if isinstance(text, str) else text
    return (line.rstrip("\r\n") for line in lines)


def load(path: str | Path, options: Settings = (), device: str | torch.device = "cpu", trust: bool = False) -> Model:
    """Open a checkpoint, or the `best.ckpt` of a run folder, in evaluation mode.

    Args:
        path: The checkpoint or run folder, or a pretrained model as hf:NAME.
        options: Settings that override the stored ones, such as {"model.backbone.memory": 1600}, or the same
            as command-line arguments.
        device: Where to put the model.
        trust: Let the checkpoint import any class that it names, and so run any code.
    """
    with trusting(trust):
        file = locate(path)
        model = from_checkpoint(checkpoint.read(file), options_of(options), device)
    assert model.origin
    model.origin.path = file.absolute()
    return model


def model_loaders(
    paths: Sequence[str | Path], options: Settings = (), device: str | torch.device = "cpu"
) -> dict[str, ModelLoader]:
    """Return a function that loads each language model, by name. A missing one is reported before any is loaded."""
    names = [*map(str, paths)]
    require(names and len(set(names)) == len(names), "Name one or more models, and each of them once.")
    return {name: partial(_load_with_segment, locate(name), options, device) for name in names}


def _load_with_segment(path: Path, options: Settings, device: str | torch.device) -> tuple[LanguageModel, int]:
    return load(path, options, device)._with_segment()


def score(frame: Any, models: Sequence[str | Path], device: str | torch.device = "cpu", **options: Any) -> Any:
    """Apply `Model.score` to a data frame for several checkpoints. Return one long frame with a `model` column."""
    paths = [models] if isinstance(models, str | Path) else models
    return registry.default("frame_scorer")(frame, model_loaders(paths, device=device), True, **options)


def require_meaningful(names: Sequence[str], data_options: Sequence[str]) -> None:
    """Refuse the options that a loaded model has no use for."""
    for name in names:
        require(not name.startswith("model.adapters"), "Adapters act in `validate` and `test` alone.")
        if name.startswith("data.") and name.removeprefix("data.") not in data_options:
            hint = " The context rule is set by score's carry and generate's single_line."
            raise UserError(f"--{name} means nothing here.{hint if name == 'data.context' else ''}")


def from_checkpoint(
    saved: Checkpoint, options: list[Option], device: str | torch.device, data_options: Sequence[str] = ("segment",)
) -> Model:
    """Build a checkpoint's model with these options on top. Under --data, only `data_options` are accepted."""
    machine.require_usable(device)
    names = [option.name for option in options]
    require_meaningful(names, data_options)
    idle.refuse(names, idle.TRAINING)
    saved.warn_of_changed_plugins()
    with torch.random.fork_rng(devices=[]):  # initialising weights must not disturb the caller's random numbers
        config = stored.for_other_text(saved.config) if "data.path" in names else saved.config
        task, data, settings = _instantiate(config, options)
        saved.restore(task)
    saved.restore_data_state(data)
    return Model(task.to(device).eval(), data.context, data.segment, data, Origin(settings, saved.training_tokens))


def _instantiate(config: Config, options: Sequence[Option] = ()) -> tuple[Task, Data, Config]:
    """Return a stored config's task, which is not built yet, its data, and the task's resolved settings."""
    config = stored.for_use(config)
    arguments = list(map(str, options))
    with opening(config, arguments):
        parser, parsed = parse_parts(config, arguments)
        objects = parser.instantiate(parsed)
    return objects.model, objects.data, parser.resolved(parsed)["model"]


def blueprint(path: str | Path) -> Config:
    """Return plain data from which `blank` rebuilds a checkpoint's model, for a task that contains that model."""
    saved = checkpoint.read(locate(path))
    config = {"model": saved.config["model"], "data": saved.config["data"], "at_test": {}}
    return {
        "config": config,
        "vocabulary": saved.vocabulary,
        "tokenizer": saved.tokenizer,
        "inventory": saved.inventory,
    }


def blank(plan: Config) -> Task:
    """Build the model of a `blueprint`, with untrained weights."""
    task, *_ = _instantiate(plan["config"])
    task.build(tokenizers.restore(plan["vocabulary"], plan["tokenizer"]), plan["inventory"])
    return task
