"""From a stop at any moment, the next natural command finishes the run as if it had not stopped."""

import os
import random
import shutil
import signal
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback

from helpers import (
    TASKS,
    TINY,
    assert_identical,
    ending,
    finish,
    measure,
    mentions,
    nextword,
    quick,
    read_table,
    refusal,
    slow,
    start,
    wait_until,
    weights,
    write_examples,
)
from nextword.runs import checkpoint

HOOKS = [
    name for name in vars(Callback) if name.startswith("on_") and name not in ("on_exception", "on_load_checkpoint")
]
SLURM = {"NTASKS": "1", "JOB_ID": "7", "PROCID": "0", "LOCALID": "0", "NODEID": "0", "JOB_NAME": "job"}
SLURM = {f"SLURM_{name}": value for name, value in SLURM.items()}


def callback(name, **settings):
    return f"--trainer.callbacks+={{class_path: {name}, init_args: {settings}}}"


SHORT = [*TINY["lstm"], "--trainer.limit_train_batches=4", "--trainer.max_epochs=3"]
CASES = {
    "cut short": [*SHORT, "--trainer.max_steps=6", "--model.schedule=Plateau", "--save_at_tokens=[40, 192]"],
    "early stopping": [
        *SHORT,
        "--trainer.max_epochs=9",
        callback("EarlyStopping", monitor="val/nll", min_delta=9, patience=2),
    ],
    "stopping at a validation": [
        *SHORT,
        "--trainer.val_check_interval=2",
        callback("EarlyStopping", monitor="val/nll", min_delta=9, patience=2),
    ],
    "stock callbacks": [
        *SHORT,
        "--trainer.callbacks+={class_path: GradientAccumulationScheduler, init_args: {scheduling: {1: 2}}}",
        callback("ModelCheckpoint", monitor="val/nll", dirpath="kept"),
        "--trainer.callbacks+=LearningRateMonitor",
    ],
    "no validation": [*SHORT, "--trainer.limit_val_batches=0"],
    "counts": TINY["kneser-ney"],
    "tagger": [
        *TASKS["tagger"],
        "--trainer.max_epochs=2",
        "--trainer.accumulate_grad_batches=2",
        "--trainer.val_check_interval=3",
    ],
}


class Cut(BaseException):
    """Nothing handles it, as nothing handles `kill -9`."""


class Fuse(Callback):
    """Counts hooks and checkpoint writes, and blows at one of them."""

    left = -1

    def burn(*_, **__):
        Fuse.left -= 1
        if Fuse.left == 0:
            raise Cut


for hook in HOOKS:
    setattr(Fuse, hook, Fuse.burn)


def outcome(run):
    rows = read_table(Path(run, "metrics.csv").read_text(), ",")
    last = checkpoint.read(Path(run, "last.ckpt"))
    files = {path.name: weights(path) for path in Path(run).glob("*.ckpt")}
    validations = [(int(row["step"]), float(row["val/nll"])) for row in rows if row.get("val/nll")]
    return last.global_step, last.finished, files, validations


@pytest.mark.parametrize("case", quick(CASES, "cut short", "counts"))
def test_stops_at_random_hooks(case, corpus, request, monkeypatch):
    write = checkpoint.write
    monkeypatch.setattr(checkpoint, "write", lambda *given: (write(*given), Fuse.burn()))
    data = write_examples("data", case) if case in TASKS else corpus
    options = [*CASES[case], f"--data.path={data}", "--save_minutes=0", f"--trainer.callbacks+={__name__}.Fuse"]
    Fuse.left = -1
    nextword("fit", *options, "--run_dir=whole")
    moments, draw = -1 - Fuse.left, random.Random(0)
    chosen = [moments - draw.randrange(12), *draw.sample(range(1, moments), 2)]
    for moment in range(1, moments + 1) if request.config.getoption("thorough") else chosen:
        Fuse.left = moment
        with pytest.raises(Cut):
            nextword("fit", *options, "--run_dir=broken")
        done = Path("broken/last.ckpt").exists() and checkpoint.read(Path("broken/last.ckpt")).finished
        again = [*options, "--run_dir=broken"] if moment % 2 and not done else ["--ckpt_path=broken"]
        nextword("fit", *again, "--trust_checkpoint")
        assert_identical(outcome("broken"), outcome("whole"))
        shutil.rmtree("broken")


def test_early_stopping_goes_on_when_the_budget_is_raised(corpus):
    options = [*CASES["early stopping"], "--model.schedule=Constant", "--data.path", corpus]
    nextword("fit", *options, "--run_dir=whole")
    nextword("fit", *options, "--run_dir=broken", "--trainer.max_epochs=1")
    nextword("fit", "--ckpt_path=broken", "--trainer.max_epochs=9")
    assert ending("whole")[0] == 12
    assert_identical(ending("broken"), ending("whole"))


def test_a_lost_best_checkpoint_is_replaced_by_the_last(trained):
    shutil.copytree(trained("lstm"), "run")
    Path("run/best.ckpt").unlink()
    nextword("fit", "--ckpt_path=run")
    assert_identical(weights("run/best.ckpt"), weights("run/last.ckpt"))


def test_a_false_start_gives_way_and_weights_never_do(corpus, trained):
    options = ["fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run"]
    assert "--model.optimizer.lr" in refusal(*options, "--model.optimizer.lr=1e30")
    nextword(*options)
    assert_identical(outcome("run"), outcome(trained("lstm")))
    assert mentions(refusal(*options), "finished", "--run_dir")
    for name in "last", "best":  # as someone does who is short of space
        Path(f"run/{name}.ckpt").unlink()
        assert mentions(refusal(*options), "already", "--run_dir")


@pytest.mark.thorough
@pytest.mark.parametrize("named", [slow(True), False], ids=["with a run_dir", "without"])
def test_slurms_requeue_signal_saves_and_the_same_command_goes_on(named, corpus, tmp_path):
    Path("scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    Path("scontrol").chmod(0o755)
    options = ["fit", *TINY["lstm"], f"--data.path={corpus}", "--trainer.max_epochs=12"]
    command = options + ["--run_dir=runs/own"] * named
    running = start(*command, **SLURM, PATH=f"{tmp_path}:{os.environ['PATH']}")
    wait_until(lambda: any(Path().glob("runs/*/last.ckpt")), running)
    os.kill(running.pid, signal.SIGUSR1)
    finish(running, 128 + signal.SIGUSR1)
    assert Path("asked").read_text() == "requeue 7\n"
    finish(start(*command, **SLURM, SLURM_RESTART_COUNT="1"))
    nextword(*options, "--run_dir=whole")
    (run,) = Path("runs").iterdir()
    assert_identical(ending(run), ending("whole"))
    assert not list(Path().rglob("hpc_*"))


def test_slurm_brings_no_other_weights_and_does_not_trouble_one_device(corpus, trained, monkeypatch):
    run = trained("lstm")
    expected = measure(run)["nll"]
    shutil.copy(trained("lstm", "--seed_everything=2") / "last.ckpt", "hpc_ckpt_1.ckpt")
    for name, value in (SLURM | {"SLURM_NTASKS": "4", "SLURM_PROCID": "3"}).items():
        monkeypatch.setenv(name, value)
    assert measure(run)["nll"] == expected
    assert nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run") == "run\n"
    assert_identical(outcome("run"), outcome(run))
    assert "ntasks-per-node" in refusal("fit", "--trainer.devices=4")


def test_only_slurms_first_task_talks(trained, monkeypatch, capsys):
    run = trained("lstm")
    for rank, talks in ("0", True), ("1", False):
        monkeypatch.setenv("SLURM_PROCID", rank)
        capsys.readouterr()
        measure(run)
        assert ("measured.json" in capsys.readouterr().err) == talks


def test_no_damaged_byte_gives_other_weights(trained):
    whole, draw, refused = (trained("lstm") / "best.ckpt").read_bytes(), random.Random(0), 0
    expected = torch.load(trained("lstm") / "best.ckpt", weights_only=True)
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[-1 - draw.randrange(draw.choice([len(whole), 3000]))] ^= 1 << draw.randrange(
            8
        )  # the index is at the end
        Path("damaged.ckpt").write_bytes(damaged)
        try:
            saved = checkpoint.read(Path("damaged.ckpt"))
        except ValueError as error:
            refused += "damaged" in str(error)
        else:
            assert saved.config == expected["config"]
            assert_identical(saved.state_dict, expected["state_dict"])
            assert_identical(saved.progress["optimizer_states"][0]["state"], expected["optimizer_states"][0]["state"])
    assert refused > 150
