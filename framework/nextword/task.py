"""`Task`, the LightningModule that every model subclasses. It holds the only training step and evaluation loop."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from lightning.pytorch import Callback, LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer

from nextword import machine, sharding
from nextword.contracts import Adapter, Backbone, Prediction, Probe, Regularizer, State
from nextword.data.base import Data
from nextword.data.batches import Batch
from nextword.data.text_data import TextData
from nextword.data.tokenizers import Tokenizer
from nextword.errors import require
from nextword.evaluation import Evaluation, Perplexity, Results
from nextword.schedules import Constant, Schedule
from nextword.training.auxiliary import added_losses, owned
from nextword.training.groups import Groups, optimizer_for
from nextword.training.meter import Meter
from nextword.training.resume import ResumeState
from nextword.types import Config, Record, StateDict

if TYPE_CHECKING:
    from nextword.language_model import LanguageModel

OptimizerFactory = Callable[[Iterable], Optimizer]
Weights = dict[str, Tensor]  # by parameter name
T = TypeVar("T")
REGULARIZERS_SEED = 0x5EED
AUXILIARY = "auxiliary."  # begins the names of the regularizers' own weights

# How an error message describes each entry of a plugin's `needs`.
NEEDS = {"lexicon": "predict words", "text": "read running text from left to right", "source": "translate"}


class Task(LightningModule):
    """Trains and evaluates a model. A subclass implements `build_modules` and `predict`.

    The constructor only stores options. `build` creates the parameters later, once the vocabulary is known.
    """

    data_class: type[Data] = TextData
    """The kind of datamodule that the task reads."""

    offers: tuple[str, ...] = ()
    """The task's capabilities. A regularizer or probe applies only if all of its `needs` are listed here."""

    default_tokenizers = ("bpe", "bpe")
    """The tokenizer for raw text where none is named: in a script with spaces between words, and in one without."""

    run_folder: Path | None = None
    """The folder that `nextword fit` trains it in, which holds its config.yaml by the time of `setup`."""

    tokenizer: Tokenizer
    inventory: StateDict
    """What the task took from the training data besides the vocabulary, such as a tag set. Checkpoints store it."""

    def __init__(
        self,
        regularizers: list[Regularizer] | None = None,
        optimizer: OptimizerFactory = torch.optim.Adam,
        schedule: Schedule | None = None,
        adapters: list[Adapter] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """
        Args:
            regularizers: Methods that change training, such as dropout or a penalty. Append one with `+=NAME`.
            optimizer: A plugin, or one of torch's for dense gradients, such as SGD or AdamW.
            schedule: How the learning rate changes: Constant, Cosine, Step, Plateau or another plugin.
            adapters: Methods that `validate` and `test` apply, in order. Append one with `+=NAME`.
            groups: A learning rate and weight decay for each role (hidden, tables and rest), as in
                --model.groups.tables.lr 0.02.
        """
        super().__init__()
        # Keep the last of each class, so that appending GradientClipping to a config replaces the config's.
        self.regularizers = list({type(regularizer): regularizer for regularizer in regularizers or []}.values())
        self.adapters = list(adapters or [])
        self.make_optimizer = optimizer
        self.schedule = schedule or Constant()
        self.groups = groups
        self.meter = Meter()
        self.auxiliary = nn.ModuleDict()  # the regularizers' own modules. Only `fit` fills it
        # The state that the next training batch continues from. As a buffer, DDP would overwrite it with rank 0's.
        self.carried: State = None
        self._state_before_batch: State = None
        self.outcome = Results({})  # the results of the latest validation or test

    # What a subclass implements

    def build_modules(self) -> None:
        """Create the parameters. `self.tokenizer` and `self.inventory` are set by now."""
        raise NotImplementedError

    def predict(self, batch: Batch, state: State, weights: Weights | None = None) -> Prediction:
        """Run the model on a batch, starting from `state`. `weights` replace the parameters of the same names."""
        raise NotImplementedError

    def start(self, batch: Batch) -> State:
        """Return the initial state of a batch whose rows begin a new text."""
        return None

    def carry(self, state: State) -> State:
        """Return the part of `state` that is passed on to the next segment."""
        return None

    def idle_options(self, command: str) -> dict[str, str]:
        """Map each option that has no effect in this command, such as "model.beams", to the reason."""
        return {}

    # Access to the weights, for regularizers

    def using(self, weights: Weights | None, function: Callable[..., T], *arguments: object) -> T:
        """Call `function` while `weights` replace the parameters of the same names."""
        if not weights:
            return function(*arguments)
        unknown = weights.keys() - dict(self.named_parameters(remove_duplicate=False)).keys()
        require(not unknown, f"A regularizer perturbs {', '.join(unknown)}, but the model has no such parameter.")
        replacements = {f"task.{name}": weight for name, weight in weights.items()}
        return torch.func.functional_call(_Caller(self), replacements, (function, *arguments))

    def recurrent_weights(self) -> Weights:
        """Return the hidden-to-hidden matrices of all backbones, by parameter name."""
        weights = {}
        for path, backbone in _backbones(self).items():
            for name, weight in backbone.recurrent_weights().items():
                weights[f"{path}.{name}"] = weight
        return weights

    def embeddings(self) -> Weights:
        """Return the trainable embedding tables, by parameter name. A tied table appears under its first name."""
        names: dict[Tensor, str] = {}
        for path, module in self.named_modules():
            if isinstance(module, nn.Embedding) and module.weight.requires_grad:
                names.setdefault(module.weight, f"{path}.weight")
        return {name: table for table, name in names.items()}

    # Building: `attach` joins the model to its data, and builds a new one through `begin` and `build`.
    # The commands call it before training. With a Trainer of your own, Lightning's `setup` does.

    def setup(self, stage: str) -> None:
        if stage != "predict":  # prediction is given batches, not a datamodule
            self.attach(self.data)
        if stage == "fit" and not self.auxiliary:
            self._build_regularizers()

    @torch.random.fork_rng(devices=[])
    def _build_regularizers(self) -> None:
        # Their own random numbers leave the run's as they are, and are the same on any number of devices.
        torch.default_generator.manual_seed(torch.initial_seed() ^ REGULARIZERS_SEED)
        for regularizer in self.regularizers:
            regularizer.build(cast("LanguageModel", self))
            if modules := owned(regularizer, self):
                self.auxiliary[type(regularizer).__name__] = modules

    def choose_data_options(self, data: Data) -> Config:
        """Settle the data's automatic options for this model, and return them for the run's config."""
        if not isinstance(data, TextData):
            return {}
        tokenizer = data.choose_tokenizer(*self.default_tokenizers)
        return {"tokenizer": tokenizer, "context": data.context, "end_documents": data.choose_ends()}

    def attach(self, data: Data) -> None:
        """Build the model if it is new, and make `data` use the model's tokenizer."""
        expected = self.data_class.__name__
        require(
            isinstance(data, self.data_class), f"{type(self).__name__} reads {expected}: give it --data {expected}."
        )
        if not self.built:
            self.choose_data_options(data)
            self.begin(data)
        data.tokenizer = self.tokenizer

    def begin(self, data: Any) -> None:
        """Build a new model for this training data, which is a `data_class`. Override it to pass an inventory."""
        self.build(data.tokenizer)

    def build(self, tokenizer: Tokenizer, inventory: StateDict | None = None) -> None:
        """Create the model for this vocabulary."""
        self.tokenizer = tokenizer
        self.inventory = inventory or {}
        self.build_modules()
        for regularizer in self.regularizers:
            self.check_compatible(regularizer)

    @property
    def built(self) -> bool:
        return hasattr(self, "tokenizer")

    @property
    def reads_lines(self) -> bool:
        """Whether it is a language model of the user's text, in one direction or in both."""
        return "lexicon" in self.offers and issubclass(self.data_class, TextData)

    @property
    def data(self) -> Any:
        """The Trainer's datamodule, which is a `data_class`."""
        data = getattr(self.trainer, "datamodule", None)
        require(data is not None, f"Give the Trainer a {self.data_class.__name__} as its datamodule.")
        return data

    def check_compatible(self, plugin: Regularizer | Probe) -> None:
        """Raise `UserError` if a regularizer or a probe does not apply to this task."""
        for need in plugin.needs:
            require(
                need in self.offers,
                f"{type(plugin).__name__} is for models that {NEEDS.get(need, need)}, "
                f"and {type(self).__name__} does not.",
            )
        plugin.check(cast("LanguageModel", self))

    def compile_parts(self) -> None:
        """Compile the innermost backbones in place, which keeps the parameters' names."""
        for backbone in _backbones(self).values():
            if len(_backbones(backbone)) == 1:  # it contains no other
                backbone.compile()

    def configure_model(self) -> None:
        """Shard the model, if the strategy is a sharded one."""
        if self.device_mesh is None or sharding.is_sharded(self):
            return
        units = []
        if not any(map(_joins_training_step, self.regularizers)):
            for backbone in reversed(_backbones(self).values()):  # inner ones first
                units += backbone.units()
        sharding.shard(self, units)

    def configure_optimizers(self) -> Any:
        return optimizer_for(self, self.make_optimizer, self.groups)

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != "fit":
            return []
        return [ResumeState(), self.schedule, *self.regularizers, self.meter]

    def on_save_checkpoint(self, checkpoint: StateDict) -> None:
        checkpoint["vocabulary"] = self.tokenizer.tokens
        checkpoint["tokenizer"] = self.tokenizer.settings()
        checkpoint["inventory"] = self.inventory
        weights = checkpoint["state_dict"]
        checkpoint["auxiliary"] = {name: weights.pop(name) for name in list(weights) if name.startswith(AUXILIARY)}

    def on_load_checkpoint(self, checkpoint: StateDict) -> None:
        require(
            checkpoint["vocabulary"] == self.tokenizer.tokens,
            "The checkpoint has another vocabulary than this model. Open it with nextword.load.",
        )
        if self.auxiliary:
            saved = checkpoint.get("auxiliary", {})
            require(
                saved.keys() == self.auxiliary.state_dict(prefix=AUXILIARY).keys(),
                f"The checkpoint lacks the weights of {' or '.join(self.auxiliary)}. Start a new run with --init_from.",
            )
            checkpoint["state_dict"] = checkpoint["state_dict"] | saved

    # Training

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # An optimizer such as L-BFGS repeats `training_step`, and each repeat must begin from the same state.
        self._state_before_batch = None if batch.fresh else self.carried
        self.meter.count(batch.shared_size)

    def training_step(self, batch: Batch) -> Tensor | None:
        task = cast("LanguageModel", self)  # or any other task that meets the regularizers' `needs`

        # Regularizers may replace weights, and then change the batch.
        weights: Weights = {}
        for regularizer in self.regularizers:
            perturbed = regularizer.perturb(task)
            twice = ", ".join(weights.keys() & perturbed)
            require(not twice, f"{type(regularizer).__name__} and an earlier regularizer both perturb {twice}.")
            weights |= perturbed
        self.carried = self.using(weights, self.start, batch) if batch.fresh else self._state_before_batch
        for regularizer in self.regularizers:  # which find the batch's initial state in `self.carried`
            if _overrides(regularizer, "prepare"):
                batch = replace(regularizer.prepare(task, batch), places_of=None)  # it may change the mask in place

        with added_losses(_backbones(self).values()) as penalties:
            output = self.predict(batch, self.carried, weights)
        self.carried = self.carry(output.state)  # for the next batch

        # The loss is the mean over the targets that count, plus the backbones' and the regularizers' penalties.
        loss = output.total / max(output.batch.size, 1)
        self.meter.note("loss", loss, output.batch.size)
        for regularizer in self.regularizers:
            penalty = regularizer.penalty(task, output)
            if penalty is not None:
                penalties[type(regularizer).__name__] = penalty
        for name, penalty in penalties.items():
            self.meter.note(f"penalty/{name}", penalty)
            loss = loss + penalty
        return loss * batch.weight

    def on_after_backward(self) -> None:
        if self.trainer.fit_loop.epoch_loop.batch_idx == 0:
            for regularizer in self.regularizers:
                require(
                    all(parameter.grad is None for parameter in owned(regularizer, self).parameters()),
                    f"{type(regularizer).__name__} has parameters that would never be trained. "
                    "It must keep them in modules that it creates in `__init__` or `build`.",
                )

    # Lightning calls the next three hooks after the callbacks', so the meter's clock leaves out saving and probing.

    def on_train_epoch_start(self) -> None:
        self.meter.start()

    def on_train_batch_end(self, outputs: object, batch: Batch, batch_idx: int) -> None:
        self.meter.start()

    def on_validation_end(self) -> None:
        self.meter.start()

    def report(self, prefix: str, values: Mapping[str, float]) -> None:
        """Send values to every logger as PREFIX/NAME, unrounded, at the current optimizer step."""
        metrics = {f"{prefix}/{name}": value for name, value in values.items()}
        for logger in self.loggers:
            logger.log_metrics({**metrics, "epoch": self.current_epoch}, self.global_step)

    # Evaluation. It runs in full float32, even within a `fit` whose training steps use TF32 or mixed precision.

    def evaluation(self, split: str) -> Evaluation:
        """Return the object that measures the model on "valid" or "test"."""
        return Perplexity(cast("LanguageModel", self), self.data, split, [] if self.fitting else self.adapters)

    @property
    def fitting(self) -> bool:
        """Whether a `fit` is in progress, which includes its validations."""
        trainer = self._trainer
        return trainer is not None and trainer.state.fn == "fit" and not trainer.state.finished

    @property
    def results(self) -> Record:
        """The figures of the latest validation or test."""
        return self.outcome.numbers

    def on_validation_epoch_start(self) -> None:
        self._start_evaluation("valid", self.trainer.val_dataloaders)

    def on_test_epoch_start(self) -> None:
        self._start_evaluation("test", self.trainer.test_dataloaders)

    @machine.float32()
    def validation_step(self, batch: Batch) -> None:
        mixed_precision = self.fitting and self.trainer.precision.endswith("-mixed")
        with torch.autocast(self.device.type, enabled=False) if mixed_precision else nullcontext():
            self._evaluation.update(batch)

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    @machine.float32()
    def _start_evaluation(self, split: str, batches: object) -> None:
        expected = self.data.split(split)
        require(
            getattr(batches, "split", expected) is expected,
            f"These batches are not the datamodule's {split} split. Give the Trainer a datamodule, not dataloaders.",
        )
        sharding.gather(self)
        self._evaluation = self.evaluation(split)

    @machine.float32()
    def _finish_evaluation(self, prefix: str) -> None:
        self.outcome = self._evaluation.finish()
        del self._evaluation
        sharding.release(self)
        if self.trainer.sanity_checking:
            return
        if self.fitting:
            self.report(prefix, self.results)
        # `self.log` serves callbacks such as EarlyStopping, and the return value of `trainer.test`.
        dtype = torch.float32 if self.device.type in machine.WITHOUT_FLOAT64 else torch.float64
        for name, value in self.results.items():
            exact = torch.tensor(value, dtype=dtype, device=self.device)
            self.log(f"{prefix}/{name}", exact, logger=False if self.fitting else None, sync_dist=True, reduce_fx="max")


def _backbones(model: nn.Module) -> dict[str, Backbone]:
    """Return the backbones in `model` by their paths, outer ones first."""
    return {path: module for path, module in model.named_modules() if isinstance(module, Backbone)}


def _joins_training_step(regularizer: Regularizer) -> bool:
    """Return whether a regularizer overrides a hook of `training_step`.

    It may then read any weight, or run the model more often in one process than in another. Either rules out gathering
    the layers one at a time.
    """
    return any(_overrides(regularizer, hook) for hook in ("perturb", "prepare", "penalty"))


def _overrides(regularizer: Regularizer, hook: str) -> bool:
    return getattr(type(regularizer), hook) is not getattr(Regularizer, hook)


class _Caller(nn.Module):
    """Lets `functional_call`, which only ever calls `forward`, call any method of a task."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, function: Callable[..., T], *arguments: object) -> T:
        return function(*arguments)
