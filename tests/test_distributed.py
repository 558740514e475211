"""Two CPU processes against one."""

import json
from pathlib import Path

import pytest
import torch

from helpers import TINY, assert_identical, measure, nextword, process, weights

TWO = ["--trainer.devices=2", "--trainer.accelerator=cpu"]


def test_training_equals_one_process_on_the_same_global_batch(corpus):
    # The last cluster holds one rare word, so most batches never use it.
    lexicon = "--model.lexicon={class_path: AdaptiveSoftmax, init_args: {cutoffs: [5, 15]}}"
    options = [*TINY["lstm"], lexicon, "--model.backbone.dropout=0", "--model.optimizer=SGD", "--model.optimizer.lr=1"]
    options += ["--data.path", corpus, "--trainer.accumulate_grad_batches=2"]
    nextword("fit", *options, "--data.batch_size=6", "--run_dir=one")
    two = process("fit", *options, "--data.batch_size=3", *TWO).stdout.strip()
    assert list(Path("runs").iterdir()) == [Path(two)]
    torch.testing.assert_close(weights(f"{two}/last.ckpt"), weights("one/last.ckpt"), atol=1e-5, rtol=0)
    assert measure(two)["nll"] == pytest.approx(measure("one")["nll"], abs=1e-5)


def test_resume_is_exact(corpus):
    options = [*TINY["lstm"], "--data.path", corpus, *TWO, "--trainer.max_epochs=3", "--model.regularizers+=DAgger"]
    process("fit", *options, "--run_dir=whole")
    process("fit", *options, "--run_dir=broken", "--trainer.max_steps=7")
    process("fit", "--ckpt_path=broken/last.ckpt", "--trainer.max_steps=-1")
    assert_identical(weights("broken/last.ckpt"), weights("whole/last.ckpt"))
    first, second = torch.load("whole/last.ckpt", weights_only=True)["processes"]
    assert not first["torch"].equal(second["torch"])


@pytest.mark.parametrize(("lines", "context"), [(5, "sentence"), (1, "sentence"), (5, "stream")])
def test_testing_repeats_no_sentence(lines, context, trained):
    Path("text.txt").write_text("".join(f"the {'old ' * number}owl\n" for number in range(lines)))
    options = ["--data.path=text.txt", "--data.context", context]
    one = measure(trained("lstm"), *options)
    two = json.loads(process("test", "--ckpt_path", trained("lstm"), "--output=two.json", *options, *TWO).stdout)
    assert two["tokens"] == one["tokens"] == sum(range(3, lines + 3))
    assert two["nll"] == pytest.approx(one["nll"], abs=1e-6)
