"""Training from Python makes the run that the command makes, and leaves the caller's process alone."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from helpers import TINY, assert_identical, ending, measure, new_model, read_table, trainer, weights, write_corpus
from nextword import Run, TextData, UserError, fit

SETTINGS = {"data.batch_size": 4, "data.segment": 8, "trainer.max_epochs": 1, "model.width": 20}
SETTINGS |= {"data.tokenizer": "word", "model.schedule.warmup": 2, "run_dir": "run"}


@pytest.fixture
def settings(corpus):
    return SETTINGS | {"data.path": corpus}


class Interrupts(Callback):
    armed = False

    def on_train_batch_start(self, trainer, *_):
        if Interrupts.armed and trainer.global_step == 3:
            Interrupts.armed = False
            os.kill(os.getpid(), signal.SIGINT)


def test_it_gives_the_commands_weights_and_figures_twice(settings, trained):
    for folder in "one", "two":
        run = fit("lstm", settings | {"run_dir": folder})
        assert run.folder == Path(folder).absolute()
        assert_identical(ending(folder), ending(trained("lstm")))
    tested = run.test()
    assert tested == json.loads((run.folder / "test.json").read_text())
    assert tested["perplexity"] == measure(trained("lstm"))["perplexity"]
    assert run.validate({"data.streams": 2})["protocol"]["streams"] == 2
    assert run.load().score("the owl") == Run(trained("lstm")).load().score("the owl")


def test_the_callers_process_is_left_as_it_was(settings):
    def state():
        loggers = map(logging.getLogger, ["", "nextword", "lightning.pytorch", "lightning.fabric"])
        return (
            [signal.getsignal(number) for number in signal.valid_signals()],
            [(logger.level, logger.propagate, [*logger.handlers]) for logger in loggers],
            torch.get_rng_state().tolist(),
            torch.tensor(1e-39).mul(1).item(),
            dict(os.environ),
        )

    torch.set_flush_denormal(False)
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        before = state()
        fit("lstm", settings).test()
        with pytest.raises(UserError, match=r"--model.optimizer.lr"):
            fit("lstm", settings | {"run_dir": "other", "model.optimizer.lr": 1e30})
        assert state() == before
    finally:
        signal.signal(signal.SIGINT, previous)


def test_it_works_among_a_notebooks_arguments_and_in_a_thread(settings, trained, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["ipykernel_launcher.py", "-f", "kernel.json", "--help"])
    worker = threading.Thread(target=fit, args=("lstm", settings))
    worker.start()
    worker.join()
    assert_identical(weights("run/last.ckpt"), weights(trained("lstm") / "last.ckpt"))


@pytest.mark.parametrize("config", ["lstm", "kneser-ney"])
def test_asked_again_it_returns_the_finished_run_untouched(config, corpus):
    arguments = [*TINY[config], f"--data.path={corpus}", "--run_dir=run"]
    folder = fit(settings=arguments).folder
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}
    again = fit(settings=arguments)
    assert again.finished
    assert again.resume().folder == folder
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()} == before


def test_a_run_of_other_settings_or_other_text_is_never_handed_out(settings):
    settings |= {"data.path": write_corpus("mine")}
    fit("lstm", settings)
    with pytest.raises(UserError, match=r"model\.width.*--run_dir"):
        fit("lstm", settings | {"model.width": 10})
    write_corpus("mine", train="the owl sees a fox\n" * 30)
    with pytest.raises(UserError, match="training text"):
        fit("lstm", settings)


@pytest.mark.parametrize("again", [fit, lambda *_: Run("run", trust=True).resume()], ids=["fit", "resume"])
def test_an_interrupted_run_goes_on(again, settings, trained):
    settings |= {"trainer.callbacks": [{"class_path": f"{__name__}.Interrupts"}]}
    Interrupts.armed = True
    with pytest.raises(KeyboardInterrupt):
        fit("lstm", settings)
    assert (ending("run")[0], Run("run").finished) == (4, False)
    assert again("lstm", settings).finished
    assert_identical(ending("run"), ending(trained("lstm")))


def test_a_finished_run_trains_on_with_a_larger_budget(settings):
    steps = ending(fit("lstm", settings).folder)[0]
    assert ending(Run("run").resume({"trainer.max_epochs": 2}).folder)[0] == 2 * steps


def test_a_folder_without_a_run_is_named():
    with pytest.raises(UserError, match=r"nowhere.*config.yaml"):
        Run("nowhere")


@pytest.mark.thorough
def test_the_callers_wandb_run_stays_open(settings):
    script = f"""
import nextword, wandb
mine = wandb.init(mode="offline")
nextword.fit("lstm", {settings | {"data.path": str(settings["data.path"]), "wandb": "offline"}!r})
assert wandb.run is mine
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=200)


def test_another_splits_batches_are_refused(corpus):
    model, data, own = new_model(), TextData(corpus), trainer()
    own.fit(model, data)
    with pytest.raises(UserError, match=r"test split.*dataloaders"):
        own.test(model, dataloaders=data.val_dataloader())


def test_your_own_trainer_returns_the_figures_and_logs_them_once(corpus):
    from lightning.pytorch.loggers import CSVLogger

    model, data, own = new_model(), TextData(corpus), trainer(logger=CSVLogger("logs", version=0))
    own.fit(model, data)
    for prefix, method in ("val", own.validate), ("test", own.test):
        (figures,) = method(model, data, verbose=False)
        assert figures == {f"{prefix}/{name}": value for name, value in model.results.items()}
    rows = read_table(Path("logs/lightning_logs/version_0/metrics.csv").read_text(), ",")
    assert [float(row["test/nll"]) for row in rows if row["test/nll"]] == [figures["test/nll"]]
