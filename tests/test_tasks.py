"""What tagging, translation and classification share with each other, and with language models."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import (
    BACKBONES,
    TASKS,
    alternating,
    measure,
    mentions,
    nextword,
    plugin,
    quick,
    read_table,
    refusal,
    slow,
    write_examples,
)
from nextword import registry, testing
from nextword.data.examples import ExampleBatches, Examples

GENERAL = ["WeightDrop", "EmbeddingDropout", "NTASGD", "GaussianPrior"]
FOR_WORDS = ["CosReg", "ScheduledSampling", "DAgger", "LabelSmoothing", "AR", "TAR"]


@pytest.mark.parametrize(("backbone", "task"), alternating(BACKBONES, ["Tagger", "Translator", "PairClassifier"]))
def test_every_backbone_serves_every_task(task, backbone):
    settings = {"beams": 2} if task == "Translator" else {}
    testing.assert_conforms(registry.load(task), 8, backbone=plugin(backbone, **BACKBONES[backbone]), **settings)


@pytest.mark.parametrize("config", [slow("tagger"), "translation"])
def test_an_encoder_can_replace_the_bidirectional_backbone(config, trained):
    result = measure(trained(config, "--model.encoder=TransformerEncoder", "--model.encoder.layers=1"))
    assert result["parameters"] != measure(trained(config))["parameters"]


@pytest.mark.parametrize("config", quick(TASKS, "tagger", "translation"))
def test_regularizers_work_unchanged_and_no_figure_depends_on_the_batch(config, trained):
    names = [*GENERAL[config.endswith("transformer") :], *(FOR_WORDS if "translation" in config else [])]
    added = [f"--model.regularizers+={name}" for name in names]
    run = trained(config, *added, "--trainer.max_epochs=2", "--trainer.precision=bf16-mixed")
    logged = read_table((run / "metrics.csv").read_text(), ",")[0]
    assert all(float(logged[f"train/penalty/{name}"]) for name in {*names} & {"GaussianPrior", "CosReg", "AR"})
    one, many = (measure(run, f"--data.batch_size={size}") for size in (1, 50))
    assert (one["tables"], one["examples"], one["protocol"]["complete"]) == (many["tables"], 11, True)
    assert one["nll"] == pytest.approx(many["nll"], rel=1e-5)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=60), st.integers(1, 9), st.integers(1, 3))
def test_each_epoch_shows_each_example_once_in_equally_many_batches(lengths, rows, processes):
    split = Examples([], [{"targets": np.arange(length), "source": np.arange(length % 7 + 1)} for length in lengths], 0)
    shards = [ExampleBatches(split, rows, rank, processes, seed=1) for rank in range(processes)]
    for epoch in range(3):
        batches = [shard.load(bucket) for shard in shards for bucket in shard.plan(epoch)]
        assert len(batches) == processes * len(shards[0])
        assert sorted(n for batch in batches for n in batch.real(batch.positions).tolist()) == list(range(sum(lengths)))


def test_the_best_checkpoint_is_the_one_with_the_best_headline(trained):
    run = trained("tagger", "--trainer.max_epochs=5", "--model.optimizer.lr=0.3")
    logged = [float(row["val/f1"]) for row in read_table((run / "metrics.csv").read_text(), ",") if row["val/f1"]]
    assert measure(run, command="validate")["f1"] == max(logged) > min(logged)


def test_pairings_that_mean_nothing_are_refused(trained):
    tagger, fit = trained("tagger"), ["fit", *TASKS["tagger"], "--data.path", write_examples("data", "tagger")]
    assert mentions(refusal(*fit, "--model.regularizers+=CosReg"), "CosReg", "Tagger")
    assert mentions(
        refusal("probe", "--ckpt_path", trained("translation"), "--probe=GradientFlow"), "GradientFlow", "Translator"
    )
    assert mentions(
        refusal("test", "--ckpt_path", tagger, "--model.adapters+=NeuralCache").lower(), "adapter", "tagger"
    )
    assert "TaggedData" in refusal("fit", "--model=Tagger", "--model.backbone=LSTM")
    assert "--data.path" in refusal("fit", "--config=tagger")
    for command in "score", "generate":
        assert "predict`" in refusal(command, "--ckpt_path", tagger)
    assert mentions(refusal("predict", "--ckpt_path", trained("lstm")), "score", "generate")
    for name, run in ("tagger", tagger), ("lstm", trained("lstm")):
        nextword("test", "--ckpt_path", run, f"--output={name}.json")
    assert "tasks" in refusal("compare", "tagger.json", "lstm.json")


@pytest.mark.parametrize("config", ["tagger", "translation", "logic"])
def test_an_empty_input_has_no_answers(config, trained):
    Path("empty.txt").touch()
    assert nextword("predict", "--ckpt_path", trained(config), "--input=empty.txt") == ""
