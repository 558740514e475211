"""What is typed beats what is shipped or stored, and the defaults follow the rest of the run."""

import math
import os
from pathlib import Path

import pytest
import torch
import yaml

from helpers import TINY, built_model, ending, mentions, nextword, read_table, refusal, slow
from nextword import load
from nextword.config import configs
from nextword.config.options import flattened, options_of
from nextword.runs.jobs import job
from nextword.training.loggers import wandb_logger

STARTER = ["--config=lstm", "--model.width=4", "--data.tokenizer=word", "--data.batch_size=4", "--data.segment=8"]


def resolved(*arguments):
    with job("fit", options_of(arguments)) as cli:
        return flattened(cli.resolved)


def length(*arguments):
    config = resolved(*arguments)
    return config.get("tokens"), config.get("trainer.max_epochs", -1), config["trainer.max_steps"]


def rates(run):
    rows = read_table(Path(run, "metrics.csv").read_text(), ",")
    return [float(row["train/lr"]) / 0.008 for row in rows if row["train/lr"]]


def test_an_option_or_an_own_config_beats_a_shipped_config_wherever_it_stands():
    Path("mine.yaml").write_text("model: {init_args: {width: 12, regularizers+: [CosReg]}}\ntrainer: {max_epochs: 7}")
    early = resolved("--trainer.max_epochs=9", "--config=mine.yaml", "--model.width=16", "--config=gru")
    assert (early["trainer.max_epochs"], early["model.width"], early["model.backbone"]) == (7, 16, "GRU")
    assert [each["class_path"] for each in early["model.regularizers"]] == ["GradientClipping", "CosReg"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--tokens=20k --config=lstm", (20_000, -1, -1)),
        ("--config=ptb/zaremba-small --trainer.max_steps=5", (None, -1, 5)),
        ("--config=enwik8/transformer-xl-base --trainer.max_epochs=2", (None, 2, -1)),
        slow("--trainer.max_steps=5 --trainer.max_epochs=4", (None, 4, 5)),
        slow("--tokens=20k --trainer.max_epochs=2", (None, 2, -1)),
    ],
)
def test_a_typed_length_replaces_the_shipped_one(arguments, expected):
    assert length(*arguments.split()) == expected


@pytest.mark.parametrize(("typed", "warmup"), [([], 2), slow(["--model.schedule.warmup=30"], 30)])
def test_the_schedule_spans_a_typed_length_and_only_a_starters_warm_up_is_shortened(typed, warmup, corpus, capsys):
    options = ["--data.path", corpus, "--trainer.max_steps=8", "--trainer.log_every_n_steps=1", *typed]
    nextword("fit", *STARTER, *options, "--run_dir=run")
    expected = [(step + 1) / warmup if step < warmup else (1 + math.cos(math.pi * step / 8)) / 2 for step in range(8)]
    assert rates("run") == pytest.approx(expected)
    assert "Warning" not in capsys.readouterr().err


def test_steps_typed_on_a_resume_pause_the_run_or_lengthen_it(trained):
    run = trained("lstm")
    steps = ending(run)[0]
    assert length("--ckpt_path", run, f"--trainer.max_steps={steps - 1}") == (None, 1, steps - 1)
    assert length("--ckpt_path", run, f"--trainer.max_steps={steps + 1}") == (None, -1, steps + 1)


def test_a_swapped_class_has_its_own_defaults_and_what_was_typed():
    config = resolved("--model.backbone.layers=3", "--model.backbone=GRU", "--model.optimizer=Adagrad")
    assert (config["model.backbone.layers"], config["model.backbone.dropout"]) == (3, 0)
    for name, default in torch.optim.Adagrad([torch.zeros(1)]).defaults.items():
        assert config.get(f"model.optimizer.{name}") == default


def test_a_language_models_config_gives_a_task_its_backbone_in_either_order():
    config = resolved("--config=llama", "--config=tagger")
    assert config == resolved("--config=tagger", "--config=llama")
    assert (config["model.backbone"], config["model.optimizer.lr"]) == ("Llama", 0.006)


def test_typing_a_default_or_a_stored_value_is_the_same_experiment(trained):
    run = trained("lstm")
    same = ["--data.tokenizer=word", "--data.min_count=2", "--seed_everything=1", "--trainer.max_epochs=1"]
    assert resolved("--ckpt_path", run, *same) == resolved("--ckpt_path", run)
    assert "--data.min_count" in refusal("fit", "--ckpt_path", run, "--data.min_count=1")
    nextword("test", "--ckpt_path", run, "--output=out", *same, "--model.optimizer.lr=8e-3", "--trainer.max_steps=-1")


def test_init_from_inherits_the_model_the_data_and_the_length_alone(trained):
    run = trained("lstm")
    saved = torch.load(run / "best.ckpt", weights_only=True)
    saved["config"] |= {"wandb": "online", "seed_everything": 5}
    saved["config"]["trainer"] |= {"logger": False, "callbacks": [{"class_path": "lightning.pytorch.callbacks.Timer"}]}
    torch.save(saved, "theirs.ckpt")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("WANDB_MODE")
        config = resolved("--init_from=theirs.ckpt")
    assert not config.keys() & {"wandb", "trainer.logger", "trainer.callbacks"}
    assert (config["model.width"], config["data.segment"], config["trainer.max_epochs"]) == (20, 8, 1)


def test_every_starter_that_trains_on_streams_shifts_them():
    for name in configs.shipped():
        settings = {key: value for file in configs.read(name) for key, value in flattened(file).items()}
        has_streams = "data" not in settings and settings.get("data.context") != "sentence"
        if "/" not in name and has_streams and name not in ("kneser-ney", "ensemble"):
            assert settings["data.shift"], name


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--config=llama --data.segment=512", 512),
        ("--config=hybrid --data.segment=512", 512),
        ("--config=transformer --data.segment=20", 20),
        slow("--config=llama --data.segment=512 --model.backbone.window=16", 16),
        slow("--config=llama", 128),
        slow("--model.backbone=Stack --data.segment=512", 512),
    ],
)
def test_attention_sees_a_whole_segment_unless_its_window_is_given(arguments, expected):
    with job("fit", options_of(arguments.split())) as cli:
        modules = cli.model.make_backbone(8).modules()
    assert {module.window for module in modules if hasattr(module, "window")} == {expected}


def test_a_transformer_slides_by_default_and_only_over_trained_positions():
    backbone = built_model("Transformer", settings={"window": 4, "init_std": 0.3}).backbone
    x = torch.randn(1, 6, 8)
    state = backbone.carry(backbone(x[:, :4]).state)
    torch.testing.assert_close(backbone(x[:, 4:], state).hidden, backbone(x[:, 2:]).hidden[:, 2:])
    assert mentions(refusal("fit", "--config=transformer", "--model.backbone.window=99"), "window", "--data.segment")
    stored = Path(__file__).with_name("checkpoints") / "format-1/transformer.ckpt"
    assert load(stored).task.backbone.stride is None


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--model.backbone.hidden=7"], "--model.backbone.hidden"),
        slow(["--model.backbone=AbsoluteXL", "--model.backbone.memory=0", "--model.backbone.clamp=3"], "clamp"),
    ],
)
def test_an_option_that_the_model_cannot_use_is_refused_unless_a_run_has_stored_it(options, named, corpus):
    assert named in refusal("fit", *TINY["lstm"], "--data.path", corpus, *options)
    Path("old").mkdir()
    with job("fit", options_of([*TINY["lstm"], "--data.path", corpus, *options])) as cli:
        Path("old/config.yaml").write_text(f"# run 1\n{yaml.safe_dump(cli.resolved)}")
    with job("fit", options_of(["--config=old/config.yaml"])) as cli:
        cli.prepare()


def test_a_group_without_parameters_is_refused(corpus):
    options = ["--config=maxent", "--data.path", corpus, "--model.groups.hidden.lr=1"]
    assert "--model.groups.hidden.lr" in refusal("fit", *options)


def slurm(tasks):
    variables = {"NTASKS": tasks, "NTASKS_PER_NODE": tasks, "JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()} | {"SLURM_JOB_NAME": "job"}


def test_slurms_tasks_are_the_processes_or_its_one_task_starts_them(monkeypatch):
    two = ["--trainer.accelerator=cpu", "--trainer.devices=2"]
    for name, value in slurm(1).items():
        monkeypatch.setenv(name, value)
    with job("fit", options_of(two)) as cli:
        trainer = cli.build_trainer()
    assert trainer.world_size == 2
    assert not trainer.strategy.cluster_environment.creates_processes_externally
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "2")
    monkeypatch.setenv("SLURM_NTASKS", "2")
    assert mentions(refusal("fit", *two, "--trainer.num_nodes=2"), "SLURM", "--nodes=2")


@pytest.mark.parametrize(("before", "after"), [((None, None), ("false", "1")), (("true", "0"), ("true", "0"))])
def test_telemetry_is_off_unless_the_user_sets_it(before, after, monkeypatch):
    names = "WANDB_ERROR_REPORTING", "HF_HUB_DISABLE_TELEMETRY"
    constants = pytest.importorskip("huggingface_hub.constants")
    from nextword_plugins.hub import Source

    def from_python():
        wandb_logger(Path(), "id", "online", None)  # which opens no connection until something is logged
        Source(".")
        assert constants.HF_HUB_DISABLE_TELEMETRY is (after[1] == "1")

    monkeypatch.setattr("nextword.training.loggers.has_wandb_key", lambda: True)
    monkeypatch.setattr("nextword.training.loggers.Wandb.experiment", None)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    others = {name: value for name, value in os.environ.items() if name not in names}
    for use in from_python, lambda: nextword("--version"):
        monkeypatch.setattr(os, "environ", others | {n: value for n, value in zip(names, before, strict=True) if value})
        use()
        assert tuple(map(os.environ.get, names)) == after
