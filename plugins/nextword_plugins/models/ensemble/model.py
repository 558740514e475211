"""An ensemble of language models, as in Zaremba et al. (2014), "Recurrent Neural Network Regularization".

    p(w) = Σ_m λ_m p_m(w)        with λ fitted on validation text

Models that began from different random weights make different mistakes, so their mean is better than any of them.
"""

import copy
import shlex
from typing import Any, cast

from torch import nn

from nextword import Adapter, Batch, LanguageModel, Model, TextData, UserError, registry
from nextword.config.options import options_of, without
from nextword.diagnostics import inform, warn
from nextword.errors import require, require_positive
from nextword.runs import checkpoint, folder
from nextword.runs.idle import TRAINING_LOOP, defaults_of
from nextword.runs.importing import locate
from nextword.runs.jobs import job
from nextword.runs.model import blank
from nextword.runs.request import gather
from nextword.types import Config
from nextword_plugins.mixing import fit_weights, has_same_splits, load_causal, other_losses, require_same_ids
from nextword_plugins.models.ensemble.parts import Member, Mixture, SideBySide
from nextword_plugins.models.ensemble.training import Members

DEFAULT_CONFIG = "pointer"
DEFAULT_COPIES = 3
SEED_STEP = 1000  # between the members' seeds, so that the ensembles of the seeds 1 and 2 share no member
BATCHING = ("batch_size", "segment", "shift")  # the options of the data in which members may differ
Setting = int | float | bool | str | list[Any] | dict[str, Any] | None


class Ensemble(LanguageModel):
    """Several runs with one vocabulary as one model, which averages their probabilities. `fit` can train them too.

    Its inventory has each member's blueprint and segment, so its checkpoint does not need the members' folders.
    """

    lexicon: Mixture

    def __init__(
        self,
        configs: list[str] | None = None,
        copies: int | None = None,
        settings: dict[str, Setting] | None = None,
        jobs: int = 1,
        runs: list[str] | None = None,
        adapters: list[Adapter] | None = None,
    ) -> None:
        """
        Args:
            configs: The members to train, as names of configs or files. By default pointer, unless
                `runs` are given.
            copies: How many members each config gives, each with another seed. By default 3 of a lone config,
                and otherwise 1.
            settings: Options of `fit` for every member that is trained, as in "{model.width: 300, tokens: 2M}".
            jobs: How many members are trained at a time, each with its share of the cores or with a GPU in turn.
            runs: Members that are trained already, as run folders or checkpoints. Append one with `+=RUN`.
            adapters: Methods that `validate` and `test` apply, in order.
        """
        super().__init__(SideBySide, adapters=adapters)  # type: ignore[arg-type]
        require_positive(copies=copies, jobs=jobs)
        self.configs = configs or ([] if runs else [DEFAULT_CONFIG])
        self.copies = copies or (DEFAULT_COPIES if len(self.configs) == 1 and not runs else 1)
        self.settings = settings or {}
        self.jobs = jobs
        self.runs = runs or []
        self.automatic_optimization = False
        self.trained: list[Model] = []  # the members as they were loaded, within `fit`
        for name in self.settings:
            is_shared = name.startswith(("data", "seed_everything", "run_dir")) and not name.endswith(BATCHING)
            require(not is_shared, f"--model.settings cannot set {name}. Give the ensemble --{name} itself.")

    @classmethod
    def example(cls) -> "Ensemble":
        return _OfUntrainedModels()

    def idle_options(self, command: str) -> dict[str, str]:
        if command != "fit":
            names = "configs", "copies", "settings", "jobs", "runs"
            return {f"model.{name}": "the members come from the checkpoint" for name in names}
        of_members = ["tokens", "native_bf16", "save_at_tokens", *(f"data.{name}" for name in BATCHING)]
        of_members += [f"trainer.{name}" for name in ("precision", "val_check_interval", *TRAINING_LOOP.split())]
        idle = dict.fromkeys(of_members, "only the members are trained, and they take it in --model.settings")
        if not self.configs:
            idle |= {f"model.{name}": "it trains no member" for name in ("copies", "settings", "jobs")}
        return idle

    # Building

    def choose_data_options(self, data: Any) -> Config:
        if self.runs and isinstance(data, TextData) and not data.tokenizer_name:
            self.default_tokenizers = (checkpoint.read(locate(self.runs[0])).data_settings["tokenizer"],) * 2
        return super().choose_data_options(data)

    def begin(self, data: TextData) -> None:
        """Take the vocabulary, and check the runs that are given. The members join in `setup`."""
        count = len(self.runs) + len(self.configs) * self.copies
        require(count > 1, "An ensemble needs two members or more: give --model.copies, or --model.runs+=RUN.")
        self.trained = [load_causal(name, "member") for name in self.runs]
        if not (self.configs or any(data.learn_options.values())) and data.kind == self.trained[0].task.tokenizer.kind:
            data.tokenizer = self.trained[0].task.tokenizer  # so that its settings need not be typed again
        self.build(data.tokenizer)
        for name, model in zip(self.runs, self.trained, strict=True):
            require_same_ids(name, model, self)
            by_sentence = model.context == "sentence" and data.context != "sentence"
            require(not by_sentence, f"{name} reads each line by itself, so give the ensemble --data.context sentence.")
            require(
                has_same_splits(model, data) is not False,
                f"{name} was validated on another text than the ensemble's. Give the ensemble its --data.path.",
            )

    def build_modules(self) -> None:
        require(len(self.tokenizer) <= 1 << 24, "An ensemble keeps ids in float32, which holds 16,777,216 of them.")
        plans = self.inventory.get("members", [])
        tasks = [cast(LanguageModel, blank(plan | self._vocabulary())) for plan in plans]
        self.members = nn.ModuleList(tasks)
        members = [Member(task, plan["segment"]) for task, plan in zip(tasks, plans, strict=True)]
        self.backbone = SideBySide(members)
        self.lexicon = Mixture(members, len(self.tokenizer))
        self.width = sum(task.width for task in tasks)

    def _vocabulary(self) -> Config:
        return {"vocabulary": self.tokenizer.tokens, "tokenizer": self.tokenizer.settings()}

    # Training

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        require(
            not self.members, "An ensemble is not trained further. Resume its members, and give them as --model.runs."
        )
        require(self.trainer.world_size == 1, "An ensemble uses several devices through --model.jobs.")
        self.trained += self.train_members()
        plans = [self.plan(model) | {"segment": model.segment} for model in self.trained]
        self.build(self.tokenizer, {"members": plans})
        for member, model in zip(self.lexicon.members, self.trained, strict=True):
            checkpoint.load_weights(member.task, model.task.state_dict())
            model.task = member.task

    def plan(self, model: Model) -> Config:
        """Return what `blank` needs to rebuild a member, apart from the vocabulary."""
        assert model.origin
        return without(model.origin.blueprint(model.task), self._vocabulary())

    def train_members(self) -> list[Model]:
        """Train the members that `configs` asks for, in the run's folder."""
        if not self.configs:
            return []
        require(self.run_folder, "An ensemble trains its members in its run folder, so use `nextword.fit`.")
        assert self.run_folder
        own = folder.read_config(self.run_folder)
        text = without(own["data"]["init_args"], [*BATCHING, "streams", "fit_streams"])
        for config in self.configs:
            _require_same_text(config, text)
        shared = {f"data.{name}": value for name, value in text.items()}
        shared |= {name: own[name] for name in ("wandb", "save_minutes")}
        arguments = {}
        for index, config in enumerate(self.configs * self.copies):
            seed = (own["seed_everything"] + SEED_STEP * index) % 2**32
            options = options_of({"config": config, "seed_everything": seed} | shared | self.settings)
            arguments[self.run_folder / "members" / str(index + 1)] = list(map(str, options))
        for path in list(arguments)[: len(self.configs)]:
            _check_options(path.name, arguments[path])
        try:
            Members(min(self.jobs, len(arguments))).train(arguments)
        except (SystemExit, KeyboardInterrupt):
            warn(f"Stopped. Resume with: {shlex.join(['nextword', 'fit', '--ckpt_path', str(self.run_folder)])}")
            raise
        models = [load_causal(str(path), "member") for path in arguments]
        for path, model in zip(arguments, models, strict=True):
            require_same_ids(str(path), model, self)
        return models

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, batch: Batch) -> None:
        """Fit the members' weights on the validation text, and stop. Training has only this one step."""
        data = copy.copy(self.data)
        data.streams = data.fit_streams
        self.eval()
        nll = other_losses(self.trained, data, "valid")  # [members,N]
        self.lexicon.weights.copy_(fit_weights(nll).to(self.lexicon.weights.dtype))
        for number, (losses, weight) in enumerate(zip(nll, self.lexicon.weights, strict=True), 1):
            inform(
                f"Member {number} has a validation perplexity of {losses.mean().exp():.2f}, and weight {weight:.3f}."
            )
        optimizer: Any = self.optimizers()
        optimizer.step()  # Lightning's stand-in, whose steps are what the Trainer counts
        self.trainer.should_stop = True

    def on_train_batch_end(self, outputs: object, batch: Batch, batch_idx: int) -> None:
        """Make the run's costs the sums of its members'."""
        self.meter.flush(self.trainer, self)
        costs = [checkpoint.read(model.origin.path) for model in self.trained if model.origin and model.origin.path]
        self.meter.tokens = sum(saved.training_tokens or 0 for saved in costs)
        self.meter.seconds += sum(saved.training_seconds for saved in costs)
        self.meter.flops_per_token = sum(saved.training_flops or 0 for saved in costs) / (self.meter.tokens or 1)


def _check_options(member: str, arguments: list[str]) -> None:
    """Find a mistake in a member's options before any member is trained."""
    options = [option for option in options_of(arguments) if option.name not in registry.fit_options()]
    try:
        with job("fit", options) as cli:
            cli.build_trainer()
            reads_causally = "text" in cli.model.offers or getattr(cli.model, "reads_causally", False)
            require(reads_causally, "it is no model that predicts the next token of running text.")
    except UserError as error:
        raise UserError(f"The member {member} cannot be trained: {error}") from None


def _require_same_text(config: str, text: Config) -> None:
    """Refuse a member's config that names a text or a vocabulary which the ensemble's defaults would overrule."""
    settings = gather("fit", options_of({"config": config})).user_settings
    defaults = defaults_of(TextData()) | {"context": "stream", "tokenizer": text["tokenizer"]}
    for name, value in text.items():
        wanted = settings.get(f"data.{name}", value)
        is_overruled = wanted != value and value == defaults[name]
        require(not is_overruled, f"{config} sets data.{name}, so give the ensemble --data.{name} {wanted} too.")


class _OfUntrainedModels(Ensemble):
    """For `nextword plugins --check`, which has no runs and no folder."""

    def __init__(self) -> None:
        super().__init__(["an untrained LSTM"], copies=2)

    def plan(self, model: Model) -> Config:
        network = {"class_path": "LanguageModel", "init_args": {"backbone": "LSTM", "width": model.task.width}}
        return {"config": {"model": network, "data": {"class_path": "TextData", "init_args": {}}}, "inventory": {}}

    def train_members(self) -> list[Model]:
        tasks = [LanguageModel(registry.load("LSTM"), width=width) for width in (6, 9)]
        for task in tasks:
            task.build(self.tokenizer)
        return [Model(task, segment=task.width) for task in tasks]
