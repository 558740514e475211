"""Signals, kills, full disks and failing services, in real processes. Nothing may be lost."""

import errno
import os
import random
import re
import resource
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import (
    TINY,
    assert_identical,
    ending,
    finish,
    mentions,
    nextword,
    read_table,
    refusal,
    sentences,
    slow,
    start,
    start_two,
    wait_until,
    weights,
    write_corpus,
)
from nextword import Regularizer, TextData
from nextword.runs import checkpoint

ENDLESS = [*TINY["lstm"], "--trainer.max_epochs=100000"]


@pytest.fixture
def other_filesystem():
    """The environment for a temp folder on another filesystem than the run's, where there is one."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if Path("/dev/shm").is_dir() else None) as folder:
        yield {"TMPDIR": folder}


@pytest.fixture
def kills(request):
    return 50 if request.config.getoption("thorough") else 4


def written(path):
    return os.stat(path).st_mtime_ns if os.path.exists(path) else 0


def resumes_exactly(options, run="broken"):
    end = f"--trainer.max_steps={ending(run)[0] + 5}"
    nextword("fit", "--ckpt_path", run, end, "--save_minutes=10")
    nextword("fit", *options, "--run_dir=whole", end, "--save_minutes=10")
    assert_identical(ending(run), ending("whole"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, slow(signal.SIGINT), slow(signal.SIGHUP)])
def test_a_signal_saves_and_the_run_resumes(stop, corpus):
    options = [
        *ENDLESS,
        f"--data.path={corpus}",
        "--data.batch_size=1",
        "--data.segment=1",
        "--trainer.log_every_n_steps=1",
    ]
    heeding = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)  # even if the tests run under nohup
    running = start("fit", *options, "--run_dir=broken", prepare=heeding)
    wait_until(Path("broken/metrics.csv").exists, running)
    os.kill(running.pid, stop)
    assert "nextword fit --ckpt_path" in finish(running, 128 + stop)[1]
    resumes_exactly(options)


def test_a_signal_to_one_rank_stops_both(corpus):
    ranks = start_two("fit", *ENDLESS, "--data.path", corpus, "--run_dir=run")
    wait_until(Path("run/last.ckpt").exists, ranks[0])
    os.kill(ranks[1].pid, signal.SIGTERM)
    errors = [finish(running, 143, f"rank{rank}")[1] for rank, running in enumerate(ranks)]
    assert re.search(rf"step {ending('run')[0]}\b.*--ckpt_path", errors[0])


def die_at(size, then=None):
    """Be killed in the middle of the write that takes a file past this size."""
    signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    full_at(size)()
    if then:
        then()


def cut_short(folder, size):
    return any(path.is_file() and path.stat().st_size == size for path in Path(folder).rglob("*"))


def test_checkpoints_survive_kills_at_random_moments(kills, corpus, other_filesystem):
    options, draw = [*ENDLESS, f"--data.path={corpus}", "--model.width=128", "--save_minutes=0"], random.Random(0)
    for kill in range(kills):
        before, size = written("broken/last.ckpt"), draw.randrange(100_000, 1_000_000)
        arguments = ["--ckpt_path=broken"] if kill else [*options, "--run_dir=broken"]
        within_a_write = kill % 2
        running = start(
            "fit", *arguments, prepare=partial(die_at, size) if within_a_write else None, **other_filesystem
        )
        if not within_a_write:
            wait_until(lambda before=before: written("broken/last.ckpt") != before, running)
            time.sleep(draw.uniform(0, 0.05))
            running.kill()
        finish(running, -signal.SIGKILL)
        assert all(checkpoint.read(path).global_step for path in Path("broken").glob("*.ckpt"))
        assert not within_a_write or cut_short("broken", size)
    resumes_exactly(options)
    assert_identical(weights("broken/best.ckpt"), weights("whole/best.ckpt"))


def prepared(path="text.txt"):
    return [np.array(TextData(path).split(name).tokens) for name in ("train", "valid")]


@pytest.mark.thorough
def test_the_cache_survives_kills_at_random_moments(kills, monkeypatch, other_filesystem):
    Path("text.txt").write_text("\n".join(sentences(6000, 0)))
    began, expected, draw = time.monotonic(), prepared(), random.Random(0)
    seconds = time.monotonic() - began
    for kill in range(kills):
        monkeypatch.setenv("NEXTWORD_CACHE", f"cache-{kill}")
        if kill % 2:
            size = draw.randrange(10_000, 100_000)
            finish(start(prepare=partial(die_at, size, prepared), **other_filesystem), -signal.SIGKILL)
            assert cut_short(f"cache-{kill}", size)
        else:
            running = start(prepare=prepared, **other_filesystem)
            wait_until(Path(f"cache-{kill}").exists, running)
            time.sleep(draw.uniform(0, seconds))
            running.kill()
            running.join()
        assert all(map(np.array_equal, prepared(), expected))


def full_at(size):
    """A write past this size fails, as on a full disk."""
    return partial(_limit_files, size)


def _limit_files(size):
    sys.dont_write_bytecode = True  # Python would keep a truncated file
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_a_full_disk_keeps_the_checkpoints(corpus, other_filesystem):
    options = [*ENDLESS, f"--data.path={corpus}"]
    nextword("fit", *options, "--run_dir=broken", "--trainer.max_steps=9")
    before = {path: path.read_bytes() for path in Path("broken").glob("*.ckpt*")}
    running = start("fit", "--ckpt_path=broken", "--trainer.max_steps=99", prepare=full_at(30_000), **other_filesystem)
    assert mentions(finish(running, 2)[1].splitlines()[-1], ".ckpt", os.strerror(errno.EFBIG))
    assert {path: path.read_bytes() for path in Path("broken").glob("*.ckpt*")} == before
    resumes_exactly(options)


def test_a_full_disk_leaves_no_half_of_a_cache(monkeypatch):
    write_corpus("corpus", train="\n".join(sentences(3000, 0)))
    expected = prepared("corpus")
    monkeypatch.setenv("NEXTWORD_CACHE", "cache")
    running = start("fit", *TINY["lstm"], "--data.path=corpus", prepare=full_at(30_000))
    assert mentions(finish(running, 2)[1].splitlines()[-1], "cache", os.strerror(errno.EFBIG))
    assert all(map(np.array_equal, prepared("corpus"), expected))


@pytest.mark.thorough
@pytest.mark.parametrize(
    "command", ["export --format=huggingface", "export", "test", "probe --probe=Geometry --probe.tokens=0"]
)
def test_a_full_disk_gets_one_sentence_and_leaves_no_half_of_an_output(command, trained):
    run = trained("lstm")
    nextword("test", "--ckpt_path", run, "--output=fills-the-cache.json")
    size = 5000 if "probe" in command else 1000  # a probe prints its tables first, here into a file
    running = start(*command.split(), "--ckpt_path", run, "--output=to/out", prepare=full_at(size))
    assert mentions(finish(running, 2)[1].splitlines()[-1], "to/out", os.strerror(errno.EFBIG))
    assert not [path for path in Path("to").rglob("*") if path.is_file() and path.stat().st_size == size]


class Poison(Regularizer):
    """Spoils one update."""

    def penalty(self, task, output):
        return output.total * float("nan") if task.global_step == 11 else None


@pytest.mark.parametrize(("minutes", "names"), [(10, ["loss", "step 13"]), (0, ["weights", "step 12"])])
def test_a_run_that_diverges_stops_and_keeps_its_good_checkpoints(minutes, names, corpus):
    options = [*ENDLESS, "--data.path", corpus, f"--model.regularizers+={__name__}.Poison", f"--save_minutes={minutes}"]
    said = refusal("fit", *options, "--run_dir=run")
    assert mentions(said, *names)
    assert "--model.optimizer.lr" in said
    assert all(tensor.isfinite().all() for name in ("best", "last") for tensor in weights(f"run/{name}.ckpt").values())


@pytest.mark.thorough
def test_two_runs_share_a_cache_and_not_a_folder(monkeypatch):
    monkeypatch.setenv("NEXTWORD_CACHE", "cache")
    Path("text.txt").write_text("\n".join(sentences(20_000, 0)))
    options = ["fit", *TINY["lstm"], "--data.path=text.txt", "--trainer.max_steps=2", "--trainer.limit_val_batches=1"]
    for name, running in [(name, start(*options, "--run_dir", name, log=name)) for name in ("one", "two")]:
        finish(running, log=name)
    assert_identical(ending("one"), ending("two"))

    running = start("fit", "--ckpt_path=one", "--trainer.max_steps=-1", "--trainer.max_epochs=9999")
    try:
        wait_until(lambda: "max_steps: -1" in Path("one/config.yaml").read_text(), running)
        assert mentions(refusal("fit", "--ckpt_path=one"), "writing", " one", "--run_dir")
        assert mentions(refusal(*options, "--run_dir=one"), "writing", " one", "--run_dir")
        nextword("test", "--ckpt_path=one", "--trainer.limit_test_batches=1")
        assert "test/nll" not in Path("one/metrics.csv").read_text()
    finally:
        running.kill()
        running.join()
    nextword("fit", "--ckpt_path=one", "--trainer.max_steps=4")  # the kill has freed the lock


def break_wandb(name):
    import wandb

    def fail(*_, **__):
        raise wandb.errors.CommError("the service is down")

    setattr(wandb.Run if name == "log" else wandb, name, fail)


@pytest.mark.parametrize("name", [slow("init"), "log", slow("finish")])
def test_a_wandb_error_does_not_end_training(name, corpus, trained):
    options = [*TINY["lstm"], "--data.path", corpus, "--run_dir=run"]
    _, said = finish(start("fit", *options, prepare=partial(break_wandb, name), WANDB_MODE="offline"))
    assert said.count("the service is down") == 1
    assert_identical(ending("run"), ending(trained("lstm")))
    assert read_table(Path("run/metrics.csv").read_text(), ",")[-1]["val/nll"]


@pytest.mark.skipif(not Path("/proc/self/task").is_dir(), reason="finds a process's children through /proc")
@pytest.mark.thorough
def test_the_death_of_wandbs_process_does_not_end_training(corpus):
    options = [*TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_epochs=12"]
    running = start("fit", *options, WANDB_MODE="offline")
    wait_until(Path("run/last.ckpt").exists, running)
    children = "".join(path.read_text() for path in Path(f"/proc/{running.pid}/task").glob("*/children")).split()
    assert children
    for child in children:
        os.kill(int(child), signal.SIGKILL)
    running.join(200)
    assert running.exitcode == 0
    assert torch.load("run/last.ckpt", weights_only=True)["epoch"] == 11
