"""The LightningModule that owns the only training step."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor
from torch.optim import Optimizer

from nextword.continuity import Continuity
from nextword.contracts import Adapter, Prediction, Regularizer, State
from nextword.data.batches import Batch
from nextword.data.module import TextData
from nextword.data.tokenizers import Tokenizer
from nextword.errors import UserError, require
from nextword.evaluation import Pass, token_losses
from nextword.meter import Meter
from nextword.metrics import Likelihood
from nextword.schedules import Constant, Schedule

OptimizerFactory = Callable[[Iterable], Optimizer]


class Task(LightningModule):
    """Trains and evaluates whatever `predict` computes. Subclasses fill in the first four methods."""

    tokenizer: Tokenizer

    def __init__(
        self,
        regularizers: list[Regularizer] | None = None,
        optimizer: OptimizerFactory = torch.optim.Adam,
        schedule: Schedule | None = None,
        adapters: list[Adapter] | None = None,
    ) -> None:
        """
        Args:
            regularizers: What shapes training besides the loss. Append one with `+=NAME`.
            optimizer: Any torch optimizer.
            schedule: How the learning rate changes: Constant, Cosine, Step or Plateau.
            adapters: Methods that `validate` and `test` apply, in order. Append one with `+=NAME`.
        """
        super().__init__()
        # One of each class, and the later wins: appending GradientClipping to a starter replaces the starter's.
        self.regularizers: list[Any] = list({type(each): each for each in regularizers or []}.values())
        self.adapters: list[Any] = list(adapters or [])
        self.make_optimizer, self.schedule = optimizer, schedule or Constant()
        self.meter = Meter()
        self.carried: State = None  # not a buffer: DDP would overwrite it with the first process's
        self.results: dict[str, Any] = {}  # of the latest validation or test
        self.lines = torch.zeros(2, 0)  # its loss and its number of tokens, line by line
        self.calibrations: list[dict[str, Any]] = []  # what each adapter fitted
        self._loaded = {"epoch": 0, "global_step": 0}  # Lightning restores these for `fit` alone

    def build_modules(self) -> None:
        """Create the parameters, now that `self.tokenizer` is known."""
        raise NotImplementedError

    def start(self, batch: Batch) -> State:
        """The state in which the batch's rows begin."""
        raise NotImplementedError

    def predict(self, batch: Batch, state: State, weights: dict[str, Tensor] | None = None) -> Prediction:
        """Score a batch from `state`, reading it with `weights` in place of the parameters of those names."""
        raise NotImplementedError

    def carry(self, state: State) -> State:
        """What survives the end of a segment."""
        raise NotImplementedError

    # Building

    @property
    def built(self) -> bool:
        return hasattr(self, "tokenizer")

    def choose_tokenizer(self, data: TextData) -> Tokenizer:
        """The vocabulary of a new model: the training text's, unless the model brings its own."""
        return data.tokenizer

    def compile_parts(self) -> None:
        """Run what gains from it through `torch.compile`, keeping the parameters' names."""

    def export(self, path: Path) -> None:
        """Write the model in a format that other tools read."""
        raise UserError(f"{type(self).__name__} has no format to export to.")

    def build(self, tokenizer: Tokenizer) -> None:
        """Create the model for this vocabulary. A Trainer calls this if you have not."""
        self.tokenizer = tokenizer
        self.build_modules()
        for regularizer in self.regularizers:
            regularizer.check(self)

    @property
    def data(self) -> TextData:
        data = getattr(self.trainer, "datamodule", None)
        assert isinstance(data, TextData), "Give the Trainer a nextword.TextData as its datamodule."
        return data

    def setup(self, stage: str) -> None:
        if not self.built:
            self.build(self.choose_tokenizer(self.data))
        self.data.tokenizer = self.tokenizer

    def configure_optimizers(self) -> Any:
        return self.make_optimizer([parameter for parameter in self.parameters() if parameter.requires_grad])

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != TrainerFn.FITTING:
            return []
        return [Continuity(), self.schedule, *self.regularizers, self.meter]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vocabulary"], checkpoint["tokenizer"] = self.tokenizer.tokens, self.tokenizer.settings()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require(
            checkpoint["vocabulary"] == self.tokenizer.tokens,
            "The checkpoint has another vocabulary than this model. Open it with nextword.load.",
        )
        self._loaded = {name: checkpoint[name] for name in self._loaded}

    # Training

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._initial = None if batch.fresh else self.carried
        self.meter.count(batch.size)

    def training_step(self, batch: Batch) -> Tensor | None:
        # An optimizer such as L-BFGS takes this step several times, each from the same state.
        self.carried = self.start(batch) if batch.fresh else self._initial
        for regularizer in self.regularizers:
            batch = regularizer.prepare(self, batch)
        weights: dict[str, Tensor] = {}
        for regularizer in self.regularizers:
            perturbed = regularizer.perturb(self)
            require(not weights.keys() & perturbed, f"Two regularizers perturb {', '.join(perturbed)}.")
            weights |= perturbed

        output = self.predict(batch, self.carried, weights)
        self.carried = self.carry(output.state)

        loss = output.total / max(batch.size, 1)
        self.meter.note("loss", loss, batch.size)
        for regularizer in self.regularizers:
            if (penalty := regularizer.penalty(self, output)) is not None:
                self.meter.note(f"penalty/{type(regularizer).__name__}", penalty)
                loss = loss + penalty
        return loss * batch.weight

    def report(self, prefix: str, values: Mapping[str, float]) -> None:
        """Send values to every logger, unrounded, at the current optimizer step."""
        named = {f"{prefix}/{name}": value for name, value in values.items()}
        for logger in self.loggers:
            epoch = self.current_epoch or self._loaded["epoch"]
            logger.log_metrics({**named, "epoch": epoch}, self.global_step or self._loaded["global_step"])

    # Evaluation

    def on_validation_epoch_start(self) -> None:
        self._begin_pass("valid")

    def on_test_epoch_start(self) -> None:
        self._begin_pass("test")

    def validation_step(self, batch: Batch) -> None:
        reading, likelihood = self._pass
        likelihood.update(reading.score(batch), batch)

    def test_step(self, batch: Batch) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._end_pass("val")

    def on_test_epoch_end(self) -> None:
        self._end_pass("test")

    def _begin_pass(self, split: str) -> None:
        adapters = [] if self.trainer.state.fn == TrainerFn.FITTING else self.adapters
        self.calibrations = [
            adapter.calibrate(self, self.data, partial(token_losses, self, self.data, "valid", adapters[:index]))
            for index, adapter in enumerate(adapters)
        ]
        # In a tuple the metric is no submodule, so no change of the model's dtype reaches it.
        likelihood = Likelihood(self.data.split(split), self.tokenizer.unk).to(self.device)
        self._pass = Pass(self, self.data, split, adapters), likelihood

    def _end_pass(self, prefix: str) -> None:
        reading, likelihood = self._pass
        del self._pass
        reading.close()
        totals = dict(likelihood.compute())
        self.lines = totals.pop("lines").cpu().view(2, -1)
        self.results = {name: value.item() for name, value in totals.items()}
        if not self.trainer.sanity_checking:
            self.report(prefix, self.results)
            for name, value in totals.items():  # for callbacks such as EarlyStopping
                self.log(f"{prefix}/{name}", value.double(), logger=False, sync_dist=True, reduce_fx="max")
