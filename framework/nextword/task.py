"""The LightningModule that owns the only training step."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn
from torch.func import functional_call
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
from nextword.training.groups import Groups, optimizer_for
from nextword.training.meter import Meter
from nextword.training.resume import ResumeState

if TYPE_CHECKING:
    from nextword.language_model import LanguageModel

OptimizerFactory = Callable[[Iterable], Optimizer]
T = TypeVar("T")
NEEDS = {"lexicon": "predict words", "text": "read running text", "source": "translate"}


class Task(LightningModule):
    """Trains and evaluates whatever `predict` computes. Subclasses fill in `build_modules` and `predict`."""

    data_class: type[Data] = TextData
    """What it reads."""

    offers: tuple[str, ...] = ()
    """Which `needs` of regularizers and probes it meets."""

    tokenizer: Tokenizer
    inventory: dict[str, Any]
    """What it has taken from the training data besides the vocabulary, such as a tag set. It is saved as it is."""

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
            regularizers: What shapes training besides the loss. Append one with `+=NAME`.
            optimizer: A plugin, or one of torch's for dense gradients, such as SGD or AdamW.
            schedule: How the learning rate changes: Constant, Cosine, Step, Plateau or another plugin.
            adapters: Methods that `validate` and `test` apply, in order. Append one with `+=NAME`.
            groups: A rate and a decay by role, as in --model.groups.tables.lr 0.02: hidden, tables and rest.
        """
        super().__init__()
        # One of each class, and the later wins: appending GradientClipping to a starter replaces the starter's.
        self.regularizers = list({type(each): each for each in regularizers or []}.values())
        self.adapters = list(adapters or [])
        self.make_optimizer, self.schedule, self.groups = optimizer, schedule or Constant(), groups
        self.meter = Meter()
        self.carried: State = None  # not a buffer: DDP would overwrite it with the first process's
        self.outcome = Results({})  # of the latest validation or test

    def build_modules(self) -> None:
        """Create the parameters, now that `self.tokenizer` and `self.inventory` are known."""
        raise NotImplementedError

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        """Score a batch from `state`, reading it with `weights` in place of the parameters of those names."""
        raise NotImplementedError

    def start(self, batch: Batch) -> State:
        """The state in which the batch's rows begin."""
        return None

    def carry(self, state: State) -> State:
        """What survives the end of a segment."""
        return None

    def using(self, weights: dict[str, Tensor] | None, function: Callable[..., T], *arguments: Any) -> T:
        """Call `function` while `weights` stand in for the parameters of those names."""
        if not weights:
            return function(*arguments)
        named = {f"task.{name}": weight for name, weight in weights.items()}
        return functional_call(_Caller(self), named, (function, *arguments))

    def recurrent_weights(self) -> dict[str, Tensor]:
        """The hidden-to-hidden matrices of all its backbones, by parameter name."""
        backbones = {path: module for path, module in self.named_modules() if isinstance(module, Backbone)}
        return {f"{path}.{name}": w for path, each in backbones.items() for name, w in each.recurrent_weights().items()}

    def embeddings(self) -> dict[str, Tensor]:
        """The learned tables in which it looks tokens up, by parameter name."""
        tables: dict[Tensor, str] = {}  # each under its first name
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding) and module.weight.requires_grad:
                tables.setdefault(module.weight, f"{name}.weight")
        return {name: table for table, name in tables.items()}

    # Building

    @property
    def built(self) -> bool:
        return hasattr(self, "tokenizer")

    def begin(self, data: Any) -> None:
        """Build a new model for this training data. A Trainer calls this if the model is not built."""
        self.build(data.tokenizer)

    def compile_parts(self) -> None:
        """Run the innermost backbones through `torch.compile`, keeping the parameters' names."""
        for module in self.modules():
            if sum(isinstance(part, Backbone) for part in module.modules()) == 1 and isinstance(module, Backbone):
                module.compile()

    def build(self, tokenizer: Tokenizer, inventory: dict[str, Any] | None = None) -> None:
        """Create the model for this vocabulary."""
        self.tokenizer, self.inventory = tokenizer, inventory or {}
        self.build_modules()
        for regularizer in self.regularizers:
            self.check_compatible(regularizer)

    def idle_options(self, command: str) -> dict[str, str]:
        """The options that do nothing for it in this command, such as "model.beams", each with the reason."""
        return {}

    def check_compatible(self, plugin: Regularizer | Probe) -> None:
        """Refuse a regularizer or a probe that means nothing here."""
        for need in plugin.needs:
            name, own = type(plugin).__name__, type(self).__name__
            require(need in self.offers, f"{name} is for models that {NEEDS.get(need, need)}, and {own} does not.")
        plugin.check(cast("LanguageModel", self))

    def attach(self, data: Data) -> None:
        """Have `data` give batches in this model's ids, and first build the model if it is new."""
        kind = self.data_class.__name__
        require(isinstance(data, self.data_class), f"{type(self).__name__} reads {kind}: give it --data {kind}.")
        if not self.built:
            self.begin(data)
        data.tokenizer = self.tokenizer

    @property
    def data(self) -> Any:
        """The Trainer's datamodule, which is a `data_class`."""
        data = getattr(self.trainer, "datamodule", None)
        require(data is not None, f"Give the Trainer a {self.data_class.__name__} as its datamodule.")
        return data

    def setup(self, stage: str) -> None:
        if stage != "predict":  # which is given batches, and no datamodule
            self.attach(self.data)

    def configure_model(self) -> None:
        if self.device_mesh is not None and not sharding.is_sharded(self):
            # A regularizer with one of these may read any weight, or run the model more often in one process.
            hooks = [(each, name) for each in self.regularizers for name in ("perturb", "prepare", "penalty")]
            apart = all(getattr(type(each), name) is getattr(Regularizer, name) for each, name in hooks)
            backbones = [module for module in self.modules() if isinstance(module, Backbone)][::-1]  # inner ones first
            sharding.shard(self, [unit for backbone in backbones if apart for unit in backbone.units()])

    def configure_optimizers(self) -> Any:
        return optimizer_for(self, self.make_optimizer, self.groups)

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != TrainerFn.FITTING:
            return []
        return [ResumeState(), self.schedule, *self.regularizers, self.meter]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vocabulary"], checkpoint["tokenizer"] = self.tokenizer.tokens, self.tokenizer.settings()
        checkpoint["inventory"] = self.inventory

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require(
            checkpoint["vocabulary"] == self.tokenizer.tokens,
            "The checkpoint has another vocabulary than this model. Open it with nextword.load.",
        )

    # Training

    # Lightning calls these three after its callbacks, so the clock leaves out their saving and probing.

    def on_train_epoch_start(self) -> None:
        self.meter.start()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        self.meter.start()

    def on_validation_end(self) -> None:
        self.meter.start()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._initial = None if batch.fresh else self.carried
        self.meter.count(batch.shared_size)

    def training_step(self, batch: Batch) -> Tensor | None:
        task = cast("LanguageModel", self)  # or whatever else meets the regularizers' `needs`
        weights: dict[str, Tensor] = {}
        for regularizer in self.regularizers:
            perturbed = regularizer.perturb(task)
            require(not weights.keys() & perturbed, f"Two regularizers perturb {', '.join(perturbed)}.")
            weights |= perturbed
        # An optimizer such as L-BFGS takes this step several times, each from the same state.
        self.carried = self.using(weights, self.start, batch) if batch.fresh else self._initial
        for regularizer in self.regularizers:
            batch = regularizer.prepare(task, batch)

        output = self.predict(batch, self.carried, weights)
        self.carried = self.carry(output.state)

        loss = output.total / max(batch.size, 1)
        self.meter.note("loss", loss, batch.size)
        for regularizer in self.regularizers:
            if (penalty := regularizer.penalty(task, output)) is not None:
                self.meter.note(f"penalty/{type(regularizer).__name__}", penalty)
                loss = loss + penalty
        return loss * batch.weight

    def report(self, prefix: str, values: Mapping[str, float]) -> None:
        """Send values to every logger, unrounded, at the current optimizer step."""
        named = {f"{prefix}/{name}": value for name, value in values.items()}
        for logger in self.loggers:
            logger.log_metrics({**named, "epoch": self.current_epoch}, self.global_step)

    # Evaluation

    def evaluation(self, split: str) -> Evaluation:
        """What measures the model on "valid" or "test"."""
        return Perplexity(cast("LanguageModel", self), self.data, split, [] if self.fitting else self.adapters)

    @property
    def fitting(self) -> bool:
        trainer = self._trainer
        return trainer is not None and trainer.state.fn == TrainerFn.FITTING and not trainer.state.finished

    @property
    def results(self) -> dict[str, Any]:
        """The figures of the latest validation or test."""
        return self.outcome.numbers

    def on_validation_epoch_start(self) -> None:
        self._begin("valid")

    def on_test_epoch_start(self) -> None:
        self._begin("test")

    def validation_step(self, batch: Batch) -> None:
        self._update(batch)

    def test_step(self, batch: Batch) -> None:
        self._update(batch)

    def on_validation_epoch_end(self) -> None:
        self._finish("val")

    def on_test_epoch_end(self) -> None:
        self._finish("test")

    @machine.float32()
    def _begin(self, split: str) -> None:
        batches = self.trainer.test_dataloaders if split == "test" else self.trainer.val_dataloaders
        own = getattr(batches, "split", self.data.split(split)) is self.data.split(split)
        require(
            own,
            f"These batches are not the datamodule's {split} split. Give the Trainer a datamodule, not dataloaders.",
        )
        sharding.gather(self)
        self._evaluation = self.evaluation(split)

    @machine.float32()  # within `fit` too, whose steps may use TF32
    def _update(self, batch: Batch) -> None:
        mixed = self.fitting and self.trainer.precision.endswith("-mixed")  # which is for the steps of training
        with torch.autocast(self.device.type, enabled=False) if mixed else nullcontext():
            self._evaluation.update(batch)

    @machine.float32()
    def _finish(self, prefix: str) -> None:
        self.outcome = self._evaluation.finish()
        del self._evaluation
        sharding.release(self)
        if self.trainer.sanity_checking:
            return
        if self.fitting:
            self.report(prefix, self.results)
        for name, value in self.results.items():  # for callbacks such as EarlyStopping, and what `trainer.test` returns
            exact = torch.tensor(value, dtype=torch.float64, device=self.device)
            self.log(f"{prefix}/{name}", exact, logger=False if self.fitting else None, sync_dist=True, reduce_fx="max")


class _Caller(nn.Module):
    """`functional_call` calls `forward` and no other method."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)
