"""A run that is stopped and resumed ends with the very weights of one that was not."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from helpers import TINY, assert_identical, measure, nextword, read_table, refusal, weights, write_corpus
from nextword.runs.saver import Saver

KIT = [
    "--model.regularizers+=WeightDrop",
    "--model.regularizers+=VariableBPTT",
    "--model.regularizers+=ScheduledSampling",
    "--model.regularizers.k=3",
    "--model.regularizers+=DAgger",
    "--model.regularizers+=NTASGD",
    "--model.regularizers.patience=0",
    "--model.optimizer.lr=0.5",
]
CASES = {
    "plain": TINY["lstm"],
    "kit": [*TINY["lstm"], *KIT, "--trainer.val_check_interval=2"],
    "plateau": [
        *TINY["transformer-xl"],
        "--model.schedule=Plateau",
        "--model.optimizer.lr=0.5",
        "--trainer.val_check_interval=2",
    ],
    "sentences": [*TINY["onlstm"], "--data.context=sentence", "--trainer.accumulate_grad_batches=2"],
    "rare validation": [*TINY["maxent"], "--trainer.check_val_every_n_epoch=2", "--trainer.limit_train_batches=2"],
}


def ending(run):
    """All that decides how a run would go on."""
    saved = torch.load(Path(run, "last.ckpt"), weights_only=True)
    own = saved["processes"][0]
    return (
        saved["global_step"],
        saved["state_dict"],
        saved["optimizer_states"][0]["state"],
        own["carried"],
        own["torch"],
    )


def validations(run):
    return [
        (row["step"], row["val/nll"]) for row in read_table(Path(run, "metrics.csv").read_text(), ",") if row["val/nll"]
    ]


@pytest.mark.parametrize("case", CASES)
def test_from_every_step(case, corpus, monkeypatch):
    def save_and_keep(self, trainer, task):
        save(self, trainer, task)
        kept = Path(f"from-{trainer.global_step}")
        kept.mkdir()
        for file in Path("whole").iterdir():
            (kept / file.name).write_bytes(file.read_bytes())

    save = Saver._save_last
    with monkeypatch.context() as patch:
        patch.setattr(Saver, "_save_last", save_and_keep)
        options = ["--data.batch_size=8", "--trainer.max_epochs=3", "--save_minutes=0"]
        nextword("fit", *CASES[case], *options, "--data.path", corpus, "--run_dir=whole")
    steps = ending("whole")[0]
    assert steps >= 6
    for step in range(1, steps):
        nextword("fit", "--ckpt_path", f"from-{step}/last.ckpt", "--save_minutes=10")
        assert_identical(ending(f"from-{step}"), ending("whole"))
        assert_identical(weights(f"from-{step}/best.ckpt"), weights("whole/best.ckpt"))
        assert validations(f"from-{step}") == validations("whole")
    if case == "kit":
        assert torch.load("whole/last.ckpt", weights_only=True)["callbacks"]["NTASGD"]["count"] > 1


@pytest.mark.parametrize("case", ["plain", "plateau"])
def test_eight_steps_equal_three_and_five(case, corpus):
    for run, steps in ("whole", 8), ("broken", 3):
        nextword("fit", *CASES[case], "--data.path", corpus, "--run_dir", run, "--trainer.max_steps", steps)
    assert Path("broken/best.ckpt").exists()
    nextword("fit", "--ckpt_path", "broken/last.ckpt", "--trainer.max_steps=8")
    assert_identical(ending("broken"), ending("whole"))


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_the_run_resumes(stop, corpus):
    options = [*TINY["lstm"], f"--data.path={corpus}", "--trainer.max_epochs=100000"]
    with subprocess.Popen([sys.executable, "-m", "nextword", "fit", *options, "--run_dir=broken"]) as running:
        while not Path("broken/last.ckpt").exists() and running.poll() is None:
            time.sleep(0.05)
        running.send_signal(stop)
    assert running.returncode == 128 + stop
    end = f"--trainer.max_steps={ending('broken')[0] + 5}"
    nextword("fit", "--ckpt_path=broken/last.ckpt", end)
    nextword("fit", *options, "--run_dir=whole", end)
    assert_identical(ending("broken"), ending("whole"))


def test_the_command_line_beats_the_stored_optimizer(corpus):
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_steps=3")
    before = weights("run/last.ckpt")
    nextword("fit", "--ckpt_path=run", "--trainer.max_steps=5", "--model.optimizer.lr=0")
    assert ending("run")[0] == 5
    assert_identical(weights("run/last.ckpt"), before)


def test_other_data_is_refused_and_nothing_is_lost(corpus):
    nextword("fit", *TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--trainer.max_steps=3")
    before = {file.name: file.read_bytes() for file in Path("run").iterdir()}
    other = write_corpus("other", train="the owl sees a fox\n" * 30)
    resume = ["fit", "--ckpt_path=run/last.ckpt", "--trainer.max_steps=6"]
    assert "another training text" in refusal(*resume, "--data.path", other)
    assert "another batch size" in refusal(*resume, "--data.batch_size=2")
    assert {file.name: file.read_bytes() for file in Path("run").iterdir()} == before


def test_going_on_from_an_earlier_checkpoint_makes_a_new_run(trained):
    run = trained("lstm")
    before = (run / "last.ckpt").read_bytes()
    new = nextword("fit", "--ckpt_path", run / "best.ckpt", "--trainer.max_epochs=2").strip()
    assert (run / "last.ckpt").read_bytes() == before
    assert ending(new)[0] == 2 * ending(run)[0]


def test_a_new_run_starts_from_old_weights_on_new_text(trained):
    run, other = (
        trained("lstm"),
        write_corpus("other", train="a moon finds the comet\n" * 40, valid="a moon finds the comet\n"),
    )
    start = ["fit", "--init_from", run / "best.ckpt", "--data.path", other]
    nextword(*start, "--run_dir=frozen", "--model.optimizer.lr=0")
    assert_identical(weights("frozen/last.ckpt"), weights(run / "best.ckpt"))
    nextword(*start, "--run_dir=tuned", "--trainer.max_epochs=3")
    assert float(validations("tuned")[-1][1]) < float(validations("frozen")[-1][1]) - 0.2
    assert "cannot change" in refusal(*start, "--data.tokenizer=char")


def test_a_copied_checkpoint_overwrites_nothing_around_it(trained):
    Path("last.ckpt").write_bytes((trained("lstm") / "last.ckpt").read_bytes())
    for name in "config.yaml", "metrics.csv":
        Path(name).write_text("mine")
    assert nextword("fit", "--ckpt_path=last.ckpt", "--trainer.max_epochs=2").startswith("runs")
    nextword("test", "--ckpt_path=last.ckpt")
    assert Path("config.yaml").read_text() == Path("metrics.csv").read_text() == "mine"


def test_a_run_that_goes_on_elsewhere_keeps_its_best_weights(trained):
    nextword("fit", "--ckpt_path", trained("lstm"), "--run_dir=new", "--trainer.max_epochs=2", "--model.optimizer.lr=9")
    assert_identical(weights("new/best.ckpt"), weights(trained("lstm") / "best.ckpt"))


def test_a_file_that_an_earlier_run_trained_on_keeps_its_held_out_part():
    Path("first.txt").write_text("the owl sees\n" * 100)
    Path("second.txt").write_text("the owl\n" * 100)
    nextword("fit", *TINY["lstm"], "--data.path=first.txt", "--run_dir=one")
    nextword("fit", "--init_from=one", "--config=one/config.yaml", "--data.path=second.txt", "--run_dir=two")
    assert [measure("two", f"--data.path={name}.txt")["tokens"] for name in ("first", "second")] == [20, 15]
