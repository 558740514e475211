"""An ensemble against its members, each measured alone."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import nextword as library
from helpers import (
    assert_identical,
    finish,
    measure,
    mentions,
    nextword,
    refusal,
    start,
    wait_until,
    weights,
    write_corpus,
)
from nextword.decoding import Cursor
from nextword.runs import checkpoint, folder

SETTINGS = "--model.settings={model.width: 20, model.schedule.warmup: 2, data.batch_size: 4, data.segment: 8, %s}"
SHARES = [0.5, 0.3, 0.2]
TRAINS = ["fit", "--config=ensemble", "--model.configs=[lstm]", "--model.copies=2", "--data.tokenizer=word"]


@pytest.fixture(scope="module")
def members(trained):
    """They differ in their state, their segment and the type of their vectors."""
    return [trained("pointer"), trained("transformer-xl", "--data.segment=5"), trained("kneser-ney", "--model.order=1")]


@pytest.fixture(scope="module")
def ensemble(members, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    copies = [shutil.copytree(run, folder / run.name) for run in members]
    runs = [f"--model.runs+={run}" for run in copies]
    nextword("fit", "--model=Ensemble", *runs, "--data.path", corpus, "--run_dir", folder / "run")
    for run in copies:  # it must not need them again
        shutil.rmtree(run)
    saved = checkpoint.read(folder / "run/best.ckpt")  # on so little text one member gets all the weight
    saved.state_dict["lexicon.weights"] = torch.tensor(SHARES)
    checkpoint.write(folder / "run/best.ckpt", saved)
    return folder / "run"


def test_it_tests_as_the_interpolation_of_its_members_whatever_its_segment(ensemble, members):
    mixed = ["--model.adapters+=Interpolation", f"--model.adapters.runs=[{members[1]}, {members[2]}]"]
    expected = measure(members[0], *mixed, f"--model.adapters.weights={SHARES}")["nll"]
    for segment in 35, 3:
        assert measure(ensemble, f"--data.segment={segment}")["nll"] == pytest.approx(expected, rel=1e-5)
    fitted = measure(members[0], *mixed, "--data.streams=10")["protocol"]["adapters"][0]["weights"]
    assert weights(ensemble / "last.ckpt")["lexicon.weights"].tolist() == pytest.approx(fitted, abs=1e-5)


def test_its_record_counts_every_member(ensemble, members):
    record, alone = measure(ensemble), [measure(run) for run in members]
    assert record["parameters"] == sum(each["parameters"] for each in alone)
    for cost in "tokens", "flops":
        assert record["training"][cost] == pytest.approx(sum(each["training"][cost] or 0 for each in alone))
    assert record["training"]["seconds"] > sum(each["training"]["seconds"] for each in alone)


def test_an_interpolations_record_counts_every_run(members):
    record = measure(members[0], "--model.adapters+=Interpolation", f"--model.adapters.runs=[{members[1]}]")
    for size in "parameters", "parameters_without_embeddings":
        assert record[size] == measure(members[0])[size] + measure(members[1])[size]


@torch.no_grad()
def test_it_scores_and_generates_from_the_mixture(ensemble, members):
    model, alone = library.load(ensemble), [library.load(run) for run in members]
    shares = model.task.lexicon.weights.double()
    line = "the old owl sees a red hen"
    surprisals = torch.tensor([[row.surprisal for row in each.score(line)] for each in alone]).double()
    expected = -(shares @ 2**-surprisals).log2()
    assert [row.surprisal for row in model.score(line)] == pytest.approx(expected.tolist(), rel=1e-4)

    tokenizer = model.task.tokenizer
    tokens = [tokenizer.bos, *tokenizer.encode("the").tolist()]
    for _ in range(7):
        cursors = [Cursor.at_start(each.task, each.segment, 1) for each in alone]
        probs = shares @ torch.cat([cursor.next_log_probs(torch.tensor([tokens])).double().exp() for cursor in cursors])
        tokens.append(int(probs.argmax()))
    assert model.generate("the", max_tokens=7, greedy=True, allow_unknown=True) == tokenizer.decode(tokens[1:])
    assert model.generate("the", max_tokens=4, beams=3).startswith("the")


def test_its_vectors_are_its_neural_members_side_by_side(ensemble, members):
    for layer in 0, -1:
        joined, *alone = (
            library.load(run).embed("the owl sees", layer=layer)["vectors"] for run in [ensemble, *members[:2]]
        )
        torch.testing.assert_close(torch.tensor(joined), torch.cat([*map(torch.tensor, alone)], 1))


def test_adapters_apply_to_it(ensemble):
    plain = measure(ensemble)["nll"]
    cache = ["--model.adapters+=NeuralCache", "--model.adapters.window=5"]
    for adapter in ["--model.adapters+=Temperature"], ["--model.adapters+=DynamicEvaluation"], cache:
        assert 1e-6 < abs(measure(ensemble, *adapter)["nll"] - plain) < 0.5


def test_what_cannot_be_joined_or_obeyed_is_refused(ensemble, members, trained, corpus):
    fit = ["fit", "--model=Ensemble", f"--model.runs+={members[0]}", "--data.path", corpus, "--run_dir=run"]
    assert "two members" in refusal(*fit)
    other = trained("lstm", "--data.tokenizer=char")
    assert mentions(refusal(*fit, f"--model.runs+={other}"), str(other), "vocabulary")
    other = write_corpus("other", valid="the owl sees\n")
    assert mentions(refusal(*fit, f"--model.runs+={members[1]}", "--data.path", other), str(members[0]), "--data.path")
    assert "next token" in refusal(*fit, f"--model.runs+={trained('masked')}")
    assert mentions(refusal(*TRAINS, "--tokens=1k"), "--tokens", "--model.settings")
    assert "--model.runs" in refusal("fit", "--init_from", ensemble)
    Path("mine.yaml").write_text("extends: lstm\ndata: {init_args: {path: book.txt}}\n")
    assert mentions(refusal(*TRAINS, "--model.configs=[mine.yaml]"), "--data.path", "book.txt")
    assert not Path("run/config.yaml").exists()


def test_one_command_trains_its_members_as_ordinary_runs(corpus, trained):
    nextword(*TRAINS, SETTINGS % "trainer.max_epochs: 1", "--model.jobs=2", "--data.path", corpus, "--run_dir=run")
    assert_identical(weights("run/members/1/best.ckpt"), weights(trained("lstm") / "best.ckpt"))
    assert checkpoint.read(Path("run/members/2/best.ckpt")).config["seed_everything"] == 1001
    figures = json.loads(nextword("validate", "--ckpt_path=run", "--data.streams=10"))
    alone = [measure(f"run/members/{number}", "--data.streams=10", command="validate")["nll"] for number in (1, 2)]
    assert figures["nll"] <= min(alone) + 1e-5 < max(alone)


def test_a_later_members_mistake_is_found_before_any_is_trained(corpus):
    options = ["--model.configs=[lstm, kneser-ney]", "--model.settings={model.width: 8}", "--data.path", corpus]
    assert mentions(refusal(*TRAINS, *options, "--run_dir=run"), "member 2", "width")
    assert not Path("run").exists()


def test_a_masked_run_is_never_interpolated_and_a_gpt_bert_is_read_causally(trained):
    mixed = ["--model.adapters+=Interpolation", "--model.adapters.weights=[0, 1]", "--data.context=sentence"]
    assert "next token" in refusal(
        "test", "--ckpt_path", trained("lstm"), *mixed, f"--model.adapters.runs+={trained('masked')}"
    )
    found = measure(trained("lstm"), *mixed, f"--model.adapters.runs+={trained('gpt-bert')}")["nll"]
    assert found == pytest.approx(measure(trained("gpt-bert"), "--model.masking=causal")["nll"])


@pytest.mark.thorough
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_ensemble_resumes_its_members(stop, corpus):

    options = [*TRAINS, SETTINGS % "trainer.max_epochs: 40", "--data.path", corpus]
    running = start(*options, "--run_dir=broken")
    wait_until(Path("broken/members/2/last.ckpt").exists, running)
    first = Path("broken/members/1/last.ckpt").read_bytes()
    os.kill(running.pid, stop)
    finish(running, 128 + stop if stop == signal.SIGTERM else -stop)
    while folder.in_use(Path("broken/members/2")):
        time.sleep(0.1)
    assert not library.Run("broken/members/2").finished
    nextword("fit", "--ckpt_path=broken")
    nextword(*options, "--run_dir=whole", "--model.jobs=2")
    assert Path("broken/members/1/last.ckpt").read_bytes() == first
    assert_identical(weights("broken/best.ckpt"), weights("whole/best.ckpt"))
