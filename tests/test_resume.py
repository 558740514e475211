"""A run that is stopped and resumed ends with the very weights of one that was not."""

import shutil
from pathlib import Path

import pytest
import torch

from helpers import (
    TASKS,
    TINY,
    assert_identical,
    ending,
    measure,
    mentions,
    nextword,
    on_two,
    quick,
    read_table,
    refusal,
    slow,
    weights,
    write_corpus,
    write_examples,
)
from nextword.runs import checkpoint
from nextword.runs.saver import Saver

AVERAGED = ["--model.regularizers+=NTASGD", "--model.regularizers.patience=0", "--model.optimizer.lr=0.5"]
AVERAGED += ["--model.regularizers.restart_epoch=1"]  # in case validation never stalls
ROLL_INS = ["--model.regularizers+=ScheduledSampling", "--model.regularizers.k=3", "--model.regularizers+=DAgger"]
KIT = ["--model.regularizers+=WeightDrop", "--model.regularizers+=VariableBPTT", *ROLL_INS, *AVERAGED]
EXAMPLES = ["--trainer.accumulate_grad_batches=2", "--trainer.val_check_interval=4", *AVERAGED]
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
    "tagger": [*TASKS["tagger"], *EXAMPLES],
    "translation": [*TASKS["translation"], *EXAMPLES, *ROLL_INS],
    "logic": [*TASKS["logic"], *EXAMPLES, "--model.dropout=0.2"],
}


@pytest.fixture
def stride(request):
    """`make test` resumes from every fourth step."""
    return 1 if request.config.getoption("thorough") else 4


def validations(run):
    return [
        (row["step"], row["val/nll"]) for row in read_table(Path(run, "metrics.csv").read_text(), ",") if row["val/nll"]
    ]


@pytest.mark.parametrize("case", quick(CASES, "kit", "translation"))
def test_from_every_step(case, stride, corpus, monkeypatch):
    def save_and_keep(self, trainer, task):
        save(self, trainer, task)
        kept = Path(f"from-{trainer.global_step}")
        kept.mkdir()
        for file in Path("whole").iterdir():
            (kept / file.name).write_bytes(file.read_bytes())

    save, corpus = Saver._save_last, write_examples("data", case) if case in TASKS else corpus
    with monkeypatch.context() as patch:
        patch.setattr(Saver, "_save_last", save_and_keep)
        options = ["--data.batch_size=8", "--trainer.max_epochs=3", "--save_minutes=0"]
        nextword("fit", *CASES[case], *options, "--data.path", corpus, "--run_dir=whole")
    steps = ending("whole")[0]
    assert steps >= 6
    for step in range(1, steps, stride):
        nextword("fit", "--ckpt_path", f"from-{step}/last.ckpt", "--save_minutes=10")
        assert_identical(ending(f"from-{step}"), ending("whole"))
        assert_identical(weights(f"from-{step}/best.ckpt"), weights("whole/best.ckpt"))
        assert validations(f"from-{step}") == validations("whole")
    if AVERAGED[0] in CASES[case]:
        assert torch.load("whole/last.ckpt", weights_only=True)["callbacks"]["NTASGD"]["count"] > 1


@pytest.mark.parametrize("case", [slow("plain"), "plateau"])
def test_eight_steps_equal_three_and_five(case, corpus):
    for run, steps in ("whole", 8), ("broken", 3):
        nextword("fit", *CASES[case], "--data.path", corpus, "--run_dir", run, "--trainer.max_steps", steps)
    assert Path("broken/best.ckpt").exists()
    nextword("fit", "--ckpt_path", "broken/last.ckpt", "--trainer.max_steps=8")
    assert_identical(ending("broken"), ending("whole"))


@pytest.mark.parametrize("case", ["kit", slow("tagger"), slow("translation"), slow("logic")])
@pytest.mark.thorough
def test_from_every_step_on_two_processes(case, stride, corpus):
    data = write_examples("data", case) if case in TASKS else corpus
    options = [*CASES[case], "--data.path", data, "--data.batch_size=4", "--trainer.max_epochs=2"]
    options += [
        "--trainer.accumulate_grad_batches=2",
        "--trainer.val_check_interval=2" if case == "kit" else "--wandb=disabled",
    ]
    on_two("fit", *options, "--run_dir=plain")
    total = checkpoint.read(Path("plain/last.ckpt")).training_tokens
    on_two("fit", *options, "--run_dir=whole", f"--save_at_tokens={[*range(10, total, 15), total]}")
    stops = {torch.load(path, weights_only=True)["global_step"]: path for path in Path("whole").glob("tokens-*")}
    steps, *_, (first, second) = ending("whole")
    assert sorted(stops) == list(range(1, steps + 1))
    assert not first[1].equal(second[1])  # each has dropout masks of its own
    for step in range(1, steps, stride):
        on_two("fit", "--ckpt_path", stops[step], f"--run_dir=from-{step}", "--save_at_tokens=[]")
        assert_identical(ending(f"from-{step}"), ending("whole"))


def test_checkpoints_at_counts_of_tokens(corpus):
    options = [*TINY["lstm"], "--data.path", corpus, "--run_dir=run", "--save_at_tokens=[33, 32, 160]"]
    said = refusal("fit", *options, "--save_at_tokens=[32, 65]", "--trainer.limit_train_batches=2")
    assert mentions(said, "--save_at_tokens", 64, 65) and not Path("run").exists()
    nextword("fit", *options, "--trainer.max_steps=3")
    assert "--save_at_tokens" in refusal("fit", "--ckpt_path=run", "--trainer.max_steps=-1", "--save_at_tokens=[50]")
    nextword("fit", "--ckpt_path=run", "--trainer.max_steps=-1")
    steps = {path.name: torch.load(path, weights_only=True)["global_step"] for path in Path("run").glob("tokens-*")}
    assert steps == {"tokens-32.ckpt": 1, "tokens-33.ckpt": 2, "tokens-160.ckpt": 5}  # a step is 4 × 8 tokens
    assert measure("run/tokens-32.ckpt")["nll"] > measure("run/tokens-160.ckpt")["nll"]


def test_another_device_count_keeps_the_global_batch_and_says_what_it_cannot_keep(corpus, capsys):
    options = [*TINY["lstm"], "--data.path", corpus, "--data.context=sentence", "--data.segment=12"]
    options += ["--model.backbone.dropout=0", "--trainer.max_epochs=2"]
    nextword("fit", *options, "--run_dir=whole")
    on_two("fit", *options, "--data.batch_size=2", "--run_dir=moved", "--trainer.max_steps=3")
    assert mentions(refusal("fit", "--ckpt_path=moved", "--trainer.devices=3"), "3 devices", "--init_from")
    nextword("fit", "--ckpt_path=moved", "--trainer.devices=1", "--trainer.max_steps=-1")
    assert mentions(capsys.readouterr().err, "Warning: ", "random", "state")
    torch.testing.assert_close(ending("moved")[:2], ending("whole")[:2], atol=1e-4, rtol=0)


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
    assert "training text" in refusal(*resume, "--data.path", other)
    assert "validation text" in refusal(*resume, "--data.path", write_corpus("third", valid="a fox\n"))
    assert "batch size" in refusal(*resume, "--data.batch_size=2")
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
    start = ["fit", "--init_from", run / "best.ckpt", "--data.path", other, "--data.allow_unknown=true"]
    nextword(*start, "--run_dir=frozen", "--model.optimizer.lr=0")
    assert_identical(weights("frozen/last.ckpt"), weights(run / "best.ckpt"))
    nextword(*start, "--run_dir=tuned", "--trainer.max_epochs=3")
    assert float(validations("tuned")[-1][1]) < float(validations("frozen")[-1][1]) - 0.2
    assert mentions(refusal(*start, "--data.tokenizer=char"), "--data.tokenizer", "vocabulary")


def test_a_copied_checkpoint_overwrites_nothing_around_it(trained, corpus):
    Path("last.ckpt").write_bytes((trained("lstm") / "last.ckpt").read_bytes())
    for name in "config.yaml", "metrics.csv":
        Path(name).write_text("mine")
    assert nextword("fit", "--ckpt_path=last.ckpt", "--data.path", corpus, "--trainer.max_epochs=2").startswith("runs")
    nextword("test", "--ckpt_path=last.ckpt", "--data.path", corpus)
    assert Path("config.yaml").read_text() == Path("metrics.csv").read_text() == "mine"


def test_a_run_that_goes_on_elsewhere_keeps_its_best_weights(trained):
    nextword("fit", "--ckpt_path", trained("lstm"), "--run_dir=new", "--trainer.max_epochs=2", "--model.optimizer.lr=9")
    assert_identical(weights("new/best.ckpt"), weights(trained("lstm") / "best.ckpt"))


def test_a_resume_that_validates_in_another_way_keeps_the_old_best_weights(trained):
    run = Path(shutil.copytree(trained("lstm"), "run"))
    nextword("fit", "--ckpt_path=run", "--trainer.max_epochs=2", "--trainer.limit_val_batches=1")
    (kept,) = run.glob("best-step-*.ckpt")
    assert_identical(weights(kept), weights(trained("lstm") / "best.ckpt"))
    assert checkpoint.read(run / "best.ckpt").best_cost == float(validations(run)[-1][1])


def test_a_file_that_an_earlier_run_trained_on_keeps_its_held_out_part():
    Path("first.txt").write_text("the owl sees\n" * 100)
    Path("second.txt").write_text("the owl\n" * 100)
    nextword("fit", *TINY["lstm"], "--data.path=first.txt", "--run_dir=one")
    nextword("fit", "--init_from=one", "--config=one/config.yaml", "--data.path=second.txt", "--run_dir=two")
    assert [measure("two", f"--data.path={name}.txt")["tokens"] for name in ("first", "second")] == [20, 15]
