"""What CUDA, Apple's MPS and Windows would do to nextword, by stand-ins that follow their rules."""

import builtins
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning.pytorch import Callback
from torch import nn

import helpers
import nextword as library
from helpers import TINY, new_model, nextword, on_two, read_table, refusal, trainer, weights
from nextword import TextData, machine
from nextword.errors import UserError
from nextword.training import meter
from nextword_plugins.architectures.recurrent import TorchLayer


def flatten_as_cudnn_does():
    def flatten(self):
        if all(type(weight) is nn.Parameter for weight in self._flat_weights):  # not while they are shards
            with torch.no_grad():
                for weight in self._flat_weights:
                    weight.set_(weight.clone())

    nn.RNNBase.flatten_parameters = flatten


def test_a_sharded_rnn_learns_where_cudnn_would_move_its_weights(corpus):
    options = [*TINY["lstm"], "--data.path", corpus, "--model.backbone.dropout=0"]
    options += ["--model.optimizer=SGD", "--model.optimizer.lr=1"]
    nextword("fit", *options, "--data.batch_size=6", "--run_dir=one")
    options += ["--data.batch_size=3", "--trainer.strategy=ModelParallelStrategy"]
    on_two("fit", *options, "--run_dir=two", prepare=flatten_as_cudnn_does)
    torch.testing.assert_close(weights("two/last.ckpt"), weights("one/last.ckpt"), atol=1e-5, rtol=0)


class OnCuda(torch.Tensor):
    device = torch.device("cuda")


@pytest.mark.parametrize(("asked", "used"), [(torch.bfloat16, torch.float32), (torch.float16, torch.float16)])
def test_cudnn_gets_float16_only_where_the_loss_is_scaled_for_it(asked, used):
    layer, seen = TorchLayer(nn.GRU(2, 2, batch_first=True)), []

    def as_cudnn(x, state):
        seen.extend(torch.float16 if torch.is_autocast_enabled("cuda") else each.dtype for each in (x, state))
        return x, state

    layer.cell.forward = as_cudnn
    before = torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", True)  # torch.autocast would turn itself off without a GPU
    torch.set_autocast_dtype("cuda", asked)
    try:
        layer(torch.zeros(1, 3, 2, dtype=asked).as_subclass(OnCuda), torch.zeros(1, 2, dtype=asked))
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
        torch.set_autocast_dtype("cuda", before)
    assert seen == [used, used]


def new_flags():
    cudnn, mkldnn = torch.backends.cudnn, torch.backends.mkldnn
    operations = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn
    return tuple(each.fp32_precision for each in operations)


def old_flags():
    """None for one that torch refuses to read, since the new ones contradict it."""
    found = []
    for read in torch.get_float32_matmul_precision, lambda: torch.backends.cudnn.allow_tf32:
        try:
            found.append(read())
        except RuntimeError:
            found.append(None)
    return tuple(found)


@pytest.fixture
def precisions():
    """The flags under which modules have run, by whether they were training. Afterwards torch's defaults are back."""
    seen = {True: set(), False: set()}

    def note(module, _):
        if isinstance(module, library.Backbone):
            matmul, *cudnn = new_flags()[:3]
            seen[module.training].add(
                (matmul, *(cudnn if torch.backends.cudnn.enabled else EXACT[1:3]), *new_flags()[3:])
            )

    with nn.modules.module.register_module_forward_pre_hook(note):
        yield seen
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = True
    for each in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        each.fp32_precision = "none"


EXACT = ("ieee",) * 6
CALLERS = {
    "defaults": lambda: None,
    "old": lambda: torch.set_float32_matmul_precision("medium"),
    "old cudnn": lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
    "new": lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
    "new rnn": lambda: setattr(torch.backends.cudnn.rnn, "fp32_precision", "ieee"),
    "new for all": lambda: setattr(torch.backends, "fp32_precision", "tf32"),
}


@pytest.mark.parametrize("caller", CALLERS)
def test_either_kind_of_flag_can_be_read_within_a_job_and_is_put_back(caller, precisions):
    CALLERS[caller]()
    before = old_flags(), new_flags()
    with pytest.raises(KeyError), machine.float32(tf32=True):
        with machine.float32():
            with torch.backends.cudnn.flags(enabled=False):  # as dynamic evaluation does
                pass
            assert (old_flags(), new_flags()) == (("highest", False), EXACT)
        assert (old_flags(), new_flags()) == (("high", True), ("tf32",) * 3 + ("ieee",) * 3)
        raise KeyError
    assert (old_flags(), new_flags()) == before


FIGURES = {
    "test": lambda run: helpers.measure(run("lstm"), "--model.adapters+=DynamicEvaluation"),
    "score": lambda run: nextword(
        "score", "--ckpt_path", run("lstm"), "--input", helpers.write_corpus("c") / "test.txt"
    ),
    "probe": lambda run: helpers.probe(run("lstm"), "GradientFlow", "--probe.distance=4"),
    "generate": lambda run: nextword("generate", "--ckpt_path", run("lstm"), "--max_tokens=2"),
    "Model.score": lambda run: library.load(run("lstm")).score("the owl"),
    "Model.predict": lambda run: library.load(run("tagger")).predict(["the owl"]),
}


@pytest.mark.parametrize("way", FIGURES)
@pytest.mark.usefixtures("no_pictures")
def test_no_figure_is_computed_in_tf32(way, trained, precisions):
    CALLERS["new"]()
    before = new_flags()
    FIGURES[way](trained)
    assert new_flags() == before
    assert precisions[False] == {EXACT}


@pytest.mark.usefixtures("no_pictures")
def test_fit_trains_in_tf32_and_validates_without(corpus, precisions, monkeypatch):
    with_gpu = SimpleNamespace(**vars(torch) | {"cuda": SimpleNamespace(is_available=lambda: True)})
    monkeypatch.setattr(machine, "torch", with_gpu)
    monkeypatch.setattr("nextword.runs.fitting.flops_per_token", lambda *_: None)  # whose pass only counts
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--trainer.val_check_interval=5", "--probes+=Geometry")
    assert precisions == {True: {("tf32",) * 3 + ("ieee",) * 3}, False: {EXACT}}


def test_the_speed_counts_the_waits_for_the_device_and_not_the_callbacks(corpus, monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def taking(seconds, function):
        def call(*args, **kwargs):
            clock.now += seconds
            return function(*args, **kwargs)

        return call

    class Slow(Callback):
        on_train_epoch_end = on_validation_end = staticmethod(taking(1000, lambda *_: None))

    monkeypatch.setattr(meter, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    model, fitter = new_model(), trainer(max_epochs=2, limit_train_batches=4, val_check_interval=2, callbacks=[Slow()])
    fitter.strategy.batch_to_device = taking(1, fitter.strategy.batch_to_device)
    flushing = fitter.strategy.reduce  # the meter's sums are the only matrix that is reduced
    fitter.strategy.reduce = lambda x, *a, **k: taking(10 * (x.dim() == 2), flushing)(x, *a, **k)
    fitter.fit(model, TextData(corpus, batch_size=2, segment=4))
    assert model.meter.seconds == 8 * 1 + 4 * 10
    assert model.meter.latest["tokens_per_second"] == 2 * 8 / (2 * 1 + 10)


@pytest.mark.parametrize("device", ["gpu", "hpu", "cuda:99"])
def test_load_refuses_a_device_that_is_not_there(device, trained):
    with pytest.raises(UserError, match="--device"):
        library.load(trained("lstm"), device=device)


@pytest.fixture
def held(monkeypatch):
    """Names that, as on Windows, cannot be written, replaced or deleted while some program has them open."""
    names = set()

    def guard(owner, method, target):
        original = getattr(owner, method)

        def call(*args, **kwargs):
            path = target(*args, **kwargs)
            if isinstance(path, str | Path) and Path(path).name in names and Path(path).exists():
                raise PermissionError(13, "The file is being used by another process", str(path))
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, method, call)

    guard(builtins, "open", lambda file, mode="r", *_, **__: None if mode.startswith("r") else file)
    guard(os, "replace", lambda source, target, **_: target)
    guard(Path, "unlink", lambda path, **_: path)
    return names


def test_a_run_goes_on_and_loses_no_row_while_a_spreadsheet_has_its_metrics(corpus, held, capsys):
    def rows(path):
        return [row | {"train/tokens_per_second": ""} for row in read_table(Path(path).read_text(), ",")]

    def train(run):
        options = [*TINY["lstm"], "--data.path", corpus, "--trainer.log_every_n_steps=2", "--run_dir", run]
        nextword("fit", *options)
        nextword("fit", "--ckpt_path", run, "--trainer.max_epochs=2")

    train("free")
    held.add("metrics.csv")
    train("run")
    assert 1 <= capsys.readouterr().err.count("metrics.new.csv") <= 3
    assert len(rows("run/metrics.csv")) == 1
    assert rows("run/metrics.new.csv") == rows("free/metrics.csv")
    held.clear()
    for run in "free", "run":
        nextword("test", "--ckpt_path", run)
    assert rows("run/metrics.csv") == rows("free/metrics.csv")
    assert not Path("run/metrics.new.csv").exists()


def test_a_failed_start_gives_its_own_reason_and_frees_the_folder_though_the_lock_stays(corpus, held):
    held.add(".lock")
    options = ["fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run"]
    assert "learning rate" in refusal(*options, "--model.optimizer.lr=-1")
    nextword(*options)
    assert Path("run/best.ckpt").exists()
