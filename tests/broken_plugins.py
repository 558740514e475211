"""Plugins with one deliberate fault each. `BROKEN` says which check must catch it, and what it must name."""

import re
from dataclasses import replace
from itertools import count

import torch
from torch import nn
from torch.nn import functional as F

from nextword import (
    Adapter,
    Backbone,
    Encoder,
    Exporter,
    Findings,
    LanguageModel,
    Lexicon,
    Output,
    Probe,
    Regularizer,
    Schedule,
    TextData,
)
from nextword_plugins.importers.hf import HF
from nextword_plugins.lexicons.softmax import Softmax
from nextword_plugins.models.masked.pretrained import PretrainedMasked
from nextword_plugins.tasks.pairs.classifier import PairClassifier
from nextword_plugins.tasks.pairs.data import PairData
from nextword_plugins.tokenizers.char import Char

BROKEN = []


def caught_by(check, words="", **options):
    """`words` is a regular expression for the check's report. `options` go to `testing.check`."""

    def record(plugin):
        BROKEN.append((plugin, check, words, options))
        return plugin

    return record


# Backbones and lexicons


class Plain(Backbone):
    """A right one, which is quick. It adds the last input to this one, and its state also counts the tokens."""

    def __init__(self, width):
        super().__init__()
        self.mix = nn.Linear(width, width)

    def forward(self, x, state=None):
        last, seen = state or (torch.zeros_like(x[:, :1]), torch.zeros(len(x), 1, 1, dtype=torch.long))
        mixed = self.spoil(x, seen + torch.arange(x.size(1))[:, None]) + torch.cat([last, x[:, :-1]], 1)
        return Output(self.mix(mixed), (x[:, -1:].clone(), seen + x.size(1)))

    def spoil(self, x, positions):
        return x


def following(x):
    return F.pad(x[:, 1:], (0, 0, 0, 1))


@caught_by("trains", "TypeError")
class StateInAList(Plain):
    def forward(self, x, state=None):
        return Output(self.mix(x), [x])


@caught_by("reads a long text", "--length")
class HundredPositions(Plain):
    def spoil(self, x, positions):
        return x + torch.zeros(100)[positions]

    def carry(self, state):
        return None


@caught_by("reads a long text", "finite.*position 178")
class Overflows(Plain):
    def spoil(self, x, positions):
        return x + 0 * (positions / 2).exp()


@caught_by("causal", "position 1 .*position 0")
class Peeks(Plain):
    def spoil(self, x, positions):
        return x + following(x)


@caught_by("causal", "position 277")
class PeeksOnceAndFaintly(Plain):
    def spoil(self, x, positions):
        return x + 1e-3 * (positions == 277) * following(x)


@caught_by("causal", "position 255")
class PeeksOverABorder(Plain):
    def spoil(self, x, positions):
        return x + (positions % 256 == 255) * following(x)


@caught_by("causal", "position 575", length=600)
class PeeksVeryLate(Plain):
    def spoil(self, x, positions):
        return x + (positions == 575) * following(x)


@caught_by("causal in training", "position 130")
class PeeksOnceInTraining(Plain):
    def spoil(self, x, positions):
        return F.dropout(x, 0.2, self.training) + self.training * (positions == 130) * following(x)


@caught_by("causal in training", "position 0")
class NormalisesOverTime(Plain):
    def __init__(self, width):
        super().__init__(width)
        self.norm = nn.BatchNorm1d(width)

    def spoil(self, x, positions):
        return self.norm(x.mT).mT


@caught_by("cut invariant", "position 5")
class Forgets(Plain):
    def forward(self, x, state=None):
        return super().forward(x)


@caught_by("cut invariant", "position 256")
class ForgetsBetweenChunks(Plain):
    def forward(self, x, state=None):
        output = super().forward(x, state)
        if x.size(1) > 256:
            output.hidden = torch.cat([output.hidden[:, :256], super().forward(x[:, 256:]).hidden], 1)
        return output


@caught_by("cut invariant", "token by token")
class WrongStepAtABorder(Plain):
    def spoil(self, x, positions):
        return x + (x.size(1) == 1) * (positions == 128)


@caught_by("leaves its state and input", "position 1 .*state")
class CountsInPlace(Plain):
    def forward(self, x, state=None):
        output = super().forward(x, state)
        if state:
            state[1].add_(x.size(1))
        return output


@caught_by("leaves its state and input", "input")
class ScalesInPlace(Plain):
    def spoil(self, x, positions):
        return x.mul_(2)


@caught_by("leaves its state and input", "second|twice")
class SharesABuffer(Plain):
    def forward(self, x, state=None):
        output = super().forward(x, state)
        if state and not torch.is_grad_enabled():
            self.spare = getattr(self, "spare", {})
            buffer = self.spare.setdefault((len(x), state[1][0].item()), output.state[0])
            output.state = buffer.copy_(output.state[0]), output.state[1]
        return output


@caught_by("rows independent", "other rows", length=24)
class MixesRows(Plain):
    def spoil(self, x, positions):
        return x - x.mean(0)


@caught_by("rows independent", "batch-first", length=24)
class TimeMajorState(Backbone):
    def __init__(self, width):
        super().__init__()
        self.gru = nn.GRU(width, width, batch_first=True)

    def forward(self, x, state=None):
        return Output(*self.gru(x, state))


@caught_by("padding ignored", r"\b4\b", length=24)
class ReadsPadding(Plain):
    def spoil(self, x, positions):
        return x * x.size(1)


@caught_by("mask narrows the loss", "narrower", length=24)
class BlanksUncountedInputs(LanguageModel):
    def __init__(self):
        super().__init__(Plain, width=10)

    def predict(self, batch, state, weights=None):
        return super().predict(replace(batch, inputs=batch.inputs * batch.mask), state, weights)


@caught_by("trains", "balance", length=24)
class DetachedBalance(Plain):
    def spoil(self, x, positions):
        self.add_loss("balance", x.detach().square().mean())
        return x


@caught_by("carry ends the gradient", "detach", length=24)
class KeepsGraph(Plain):
    def carry(self, state):
        return super().carry(state) if self.training else state


@caught_by("gradients reach every parameter", "backbone.unused", length=24)
class DeadWeight(Plain):
    def __init__(self, width):
        super().__init__(width)
        self.unused = nn.Parameter(torch.ones(1))


@caught_by("gradients reach every parameter", "finite")
class MasksAnOverflow(Plain):
    def spoil(self, x, positions):
        return x.where(positions >= 0, x * (positions / 2).exp())


@caught_by("survives save and load", length=24)
class Unsaved(Plain):
    def __init__(self, width):
        super().__init__(width)
        self.offset = torch.randn(width)

    def spoil(self, x, positions):
        return x + self.offset


@caught_by("probabilities sum to one", "normali", length=24)
class RawScores(Softmax):
    def log_probs(self, hidden):
        return hidden @ self.word_vectors().T + self.bias


@caught_by("probabilities sum to one", "`logits`", length=24)
class LogitsWithoutBias(Softmax):
    def logits(self, hidden):
        return hidden @ self.word_vectors().T

    def log_probs(self, hidden):
        return (self.logits(hidden) + self.bias).log_softmax(-1)


@caught_by("probabilities sum to one", "`losses`", length=24)
class FlatteringLosses(Softmax):
    def losses(self, hidden, targets):
        nll = 0.999 * self.nll(hidden, targets)
        return nll, nll.sum()

    nll = Lexicon.nll


# Regularizers


def swaps_in(part):
    """A regularizer can break whatever a part of the model can."""

    def check(self, task):
        if issubclass(part, Backbone):
            task.backbone = part(task.width)
        else:
            task.lexicon = part(len(task.tokenizer), task.width, task.width)

    return type(f"SwapsIn{part.__name__}", (Regularizer,), {"check": check})


for part, check, words, _ in BROKEN.copy():
    if part in (StateInAList, Peeks, NormalisesOverTime, Forgets, CountsInPlace, MixesRows, ReadsPadding, KeepsGraph,
                DeadWeight, Unsaved, RawScores):  # fmt: skip
        caught_by(check, words)(swaps_in(part))


@caught_by("hooks leave the weights and targets", "weights")
class OverwritesWeights(Regularizer):
    def perturb(self, task):
        task.lexicon.embedding.weight.data.mul_(0.9)
        return {}


@caught_by("hooks leave the weights and targets", "targets")
class EasierTargets(Regularizer):
    def prepare(self, task, batch):
        return replace(batch, targets=batch.inputs)


@caught_by("hooks leave the weights and targets", "padding")
class CountsPadding(Regularizer):
    def prepare(self, task, batch):
        return replace(batch, mask=torch.ones_like(batch.mask))


@caught_by("mask narrows the loss", "total")
class SumsEveryTarget(Regularizer):
    def check(self, task):
        def predict(batch, *arguments, original=task.predict):
            output = original(batch, *arguments)
            return replace(output, total=output.total * batch.mask.numel() / batch.size)

        task.predict = predict


@caught_by("gradients reach its own parameters", "UnusedHead")
class UnusedHead(Regularizer):
    def build(self, task):
        self.head = nn.Linear(2, 2)


@caught_by("trains", "LateHead.*`build`")
class LateHead(Regularizer):
    def on_train_start(self, trainer, task):
        self.head = nn.Linear(task.width, 1)

    def penalty(self, task, output):
        return self.head(output.hidden).square().mean()


@caught_by("penalty has a gradient")
class DetachedPenalty(Regularizer):
    def penalty(self, task, output):
        return output.hidden.detach().square().mean()


# Adapters


@caught_by("adapts a text", "finite.*position 0")
class EmptyCache(Adapter):
    def adapt(self, task, output):
        return output.nll - output.batch.positions.log()


@caught_by("adapted probabilities are causal and sum to one", "position 16 .*sum")
class Flatters(Adapter):
    def adapt(self, task, output):
        return output.nll * 0.9


@caught_by("adapted probabilities are causal and sum to one", "position 298 .*earlier")
class LooksAheadLate(Adapter):
    def adapt(self, task, output):
        return output.nll.where(output.batch.positions < 256, output.nll.roll(-1, 1))


@caught_by("leaves the model as it was", length=24)
class KeepsLearning(Adapter):
    def adapt(self, task, output):
        task.lexicon.bias.add_(1)
        return output.nll


# Probes


@caught_by("trains", "NoSuchModel")
class WantsAnUnknownModel(Probe):
    example_model = "NoSuchModel"

    def measure(self, task, data):
        return Findings({"one": 1})


@caught_by("finds the same plain data each time", "second|again|else")
class CountsItsCalls(Probe):
    calls = count()

    def measure(self, task, data):
        return Findings({"calls": next(self.calls)})


@caught_by("leaves the weights and gradients", "gradients")
class LeavesGradients(Probe):
    def measure(self, task, data):
        with torch.enable_grad():
            task.lexicon.bias.sum().backward()
        return Findings({"one": 1})


# Tasks and their data


@caught_by("trains", "KeyError")
class NoInventory(PairClassifier):
    def begin(self, data):
        self.build(data.tokenizer)


@caught_by("no output depends on the batch", "loss")
class CentresTheBatch(PairClassifier):
    def read(self, sentences):
        vectors = super().read(sentences)
        return vectors - vectors.mean(0)


@caught_by("answers without the right answers", "answer")
class Cheats(PairClassifier):
    def answer(self, batch):
        return [(self.inventory["labels"][sum(row)], 1.0) for row in batch.targets.tolist()]


@caught_by("gradients reach every parameter", "embedding.weight")
class DetachesItsReading(PairClassifier):
    def read(self, sentences):
        return super().read(sentences).detach()


@caught_by("survives save and load", "hold|sav")
class UnsavedOffset(PairClassifier):
    def build_modules(self):
        super().build_modules()
        self.offset = torch.randn(self.width)

    def read(self, sentences):
        return super().read(sentences) + self.offset


@caught_by("reads its example", "answer")
class DropsAnswers(PairData):
    def read(self, path):
        return (example._replace(target=None) for example in super().read(path))


@caught_by("reads the same each time", "second|twice")
class Shuffles(PairData):
    def read(self, path):
        examples = list(super().read(path))
        return [examples[index] for index in torch.randperm(len(examples))]


@caught_by("names each examples line", "line")
class LosesLines(PairData):
    def read(self, path):
        return (example._replace(lines=[1]) for example in super().read(path))


# Encoders


class Pointwise(Encoder):
    """A right one."""

    def __init__(self, width):
        super().__init__()
        self.mix, self.output_width = nn.Linear(width, width), width

    def forward(self, x, mask):
        return self.mix(x)


@caught_by("gives its output width", "output_width")
class TooWide(Pointwise):
    def forward(self, x, mask):
        return self.mix(x).repeat(1, 1, 2)


@caught_by("reads a long row", "--length")
class HundredPlaces(Pointwise):
    def forward(self, x, mask):
        return self.mix(x + torch.zeros(100, 1)[: x.size(1)])


@caught_by("ignores padding and other rows", "201 .*position 200")
class ReadsPaddingLate(Pointwise):
    def forward(self, x, mask):
        return self.mix(x + (torch.arange(x.size(1)) >= 64)[:, None] * following(x))


@caught_by("ignores padding and other rows", "summary")
class SumsUpPadding(Pointwise):
    def summary(self, hidden, mask):
        return hidden.mean(1)


@caught_by("leaves its input", "in place")
class MasksInPlace(Pointwise):
    def forward(self, x, mask):
        return self.mix(x.masked_fill_(~mask[..., None], 0))


@caught_by("gradients reach all of it", "mix.bias")
class NoBias(Pointwise):
    def forward(self, x, mask):
        return x @ self.mix.weight


# Tokenizers


@caught_by("learns a vocabulary", "outside")
class CountsFromOne(Char):
    def encode(self, text):
        return super().encode(text) + 1


@caught_by("marks each lines end")
class DropsLineEnds(Char):
    def split(self, text):
        return text.replace("\n", "")


@caught_by("reads word by word as it reads the whole")
class SpansWords(Char):
    def split(self, text):
        return re.findall(r"\n|..?", text)


@caught_by("decodes what it encodes")
class Shouts(Char):
    def decode(self, ids):
        return super().decode(ids).upper()


@caught_by("offsets cover the text in order")
class OffByOne(Char):
    def offsets(self, text):
        return [(start + 1, end + 1) for start, end in super().offsets(text)]


@caught_by("comes back from its settings", longest=2)
class ForgetsItsSetting(Char):
    def __init__(self, tokens, lowercase=False, longest=1):
        super().__init__(tokens, lowercase)
        self.longest = longest

    def split(self, text):
        return re.findall(rf"\s|\S{{1,{self.longest}}}", text)


# Exporters


@caught_by("writes something", "writ")
class WritesElsewhere(Exporter):
    def write(self, model, path):
        path.with_name("other").write_text("weights")


@caught_by("leaves the model that it writes")
class ExportsInPlace(Exporter):
    def write(self, model, path):
        torch.save(model.task.lexicon.word_vectors().mul_(2), path)


# Optimizers and schedules


class Descent(torch.optim.Optimizer):
    """A right one."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self, closure):
        loss = closure()
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.detach().sub_(parameter.grad, alpha=self.rate(group))
        return loss

    def rate(self, group):
        return group["lr"]


@caught_by("lowers the loss")
class Climbs(Descent):
    def rate(self, group):
        return -group["lr"]


@caught_by("obeys each groups rate")
class KeepsItsOwnRate(Descent):
    def rate(self, group):
        return self.defaults["lr"]


@caught_by("resumes exactly")
class CountsOutsideItsState(Descent):
    calls = 0

    def rate(self, group):
        self.calls += 1
        return group["lr"] / self.calls**0.1


@caught_by("gives usable rates")
class FallsBelowZero(Schedule):
    def decay(self, trainer):
        return 1 - trainer.global_step / 3


@caught_by("touches the rate alone")
class AlsoDecays(Schedule):
    def decay(self, trainer):
        trainer.optimizers[0].param_groups[0]["weight_decay"] += 0.01
        return 1


@caught_by("resumes exactly")
class CountsItsOwnSteps(Schedule):
    steps = 0

    def decay(self, trainer):
        self.steps += 1
        return 1 / self.steps


# Masked models


@caught_by("trains", "shape")
class CannotPredict(PretrainedMasked):
    def predict(self, batch, state, weights=None):
        raise ValueError("the wrong shape")


@caught_by("never sees the token that it predicts", "changes with that token")
class ForgetsToMask(PretrainedMasked):
    def masked_states(self, texts, skipped=None):
        return [self.backbone.last_layer(torch.tensor([self.tokenizer.encode(text).tolist()]))[0] for text in texts]


@caught_by("no output depends on the batch", "other lines")
class CountsItsLines(PretrainedMasked):
    def masked_states(self, texts, skipped=None):
        return [states * len(texts) for states in super().masked_states(texts)]


# Corpora


@caught_by("makes each token a target once", "valid")
class DropsAStream(TextData):
    def evaluation_batches(self, name, *arguments):
        batches = super().evaluation_batches(name, *arguments)
        return replace(batches, groups=[group._replace(lengths=group.lengths - 1) for group in batches.groups])


@caught_by("reads the token before each target")
class ReadsItsTargets(TextData):
    def training_batches(self, *arguments):
        return [replace(batch, inputs=batch.targets) for batch in super().training_batches(*arguments)]


# Importers


@caught_by("imports its example", "original")
class LosesAWeight(HF):
    def read(self, source):
        imported = super().read(source)
        imported.state_dict["backbone.model.ln_f.weight"].zero_()
        return imported


@caught_by("knows a version again")
class AlwaysNew(HF):
    versions = count()

    def version(self, source):
        return str(next(self.versions))
