"""Masked models: pseudo-log-likelihood, fine-tuning and refusals, against transformers and published figures."""

import json
import math
from itertools import chain
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import nextword as library
from helpers import measure, mentions, nextword, read_table, refusal, sentences, slow, weights
from masked_models import pseudo_nll, write_masked
from nextword import Batch, UserError

LINES = ["the owl sees a hen", "The Zebra's café,  no!", "a [MASK] <mask> moon", "owl"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    return {name: (f"hf:{folder / name}", *write_masked(folder / name, name)) for name in ("bert", "roberta")}


@pytest.mark.parametrize("masking", ["word", "token"])
@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_scores_equal_one_masked_copy_at_a_time(models, family, masking):
    name, model, tokenizer = models[family]
    ours = library.load(name, {"model.masking": masking})
    expected = [pseudo_nll(model, tokenizer, line, masking) for line in LINES]
    tokens = ours.score(LINES, base=math.e, unit="token")
    assert [row.surprisal for row in tokens] == pytest.approx(list(chain(*expected)), abs=1e-4)
    words = ours.score(LINES, base=math.e)
    assert [row.word for row in words] == " ".join(LINES).split()
    totals = [sum(row.surprisal for row in words if row.line == number) for number in range(1, len(LINES) + 1)]
    assert totals == pytest.approx(list(map(sum, expected)), abs=1e-4)
    assert expected != [
        pseudo_nll(model, tokenizer, line, {"word": "token", "token": "word"}[masking]) for line in LINES
    ]


def test_a_line_longer_than_the_window_is_read_around_each_token(models):
    name, model, tokenizer = models["bert"]
    words = ["a", "the"] * 20 + ["a"] * 10
    assert len(tokenizer.tokenize(" ".join(words))) == 50
    rows = library.load(name).score(" ".join(words), base=math.e)
    for place, start in (0, 0), (25, 10), (49, 20):
        expected = pseudo_nll(model, tokenizer, " ".join(words[start : start + 30]))[place - start]
        assert rows[place].surprisal == pytest.approx(expected, abs=1e-4)


def test_the_command_labels_its_scores(models, trained):
    name, model, tokenizer = models["bert"]
    Path("lines.txt").write_text(LINES[1])
    score = "score", "--input=lines.txt", "--totals=true", "--base=e"
    (row,) = read_table(nextword(*score, "--ckpt_path", name, "--masking=token"))
    assert float(row["surprisal"]) == pytest.approx(sum(pseudo_nll(model, tokenizer, LINES[1], "token")), abs=1e-4)
    assert (row["words"], row["scored_by"]) == ("4", "pseudo-log-likelihood by token")
    causal, masked = read_table(nextword(*score, "--models", trained("kneser-ney"), name, "--masking=token"))
    assert "pseudo" not in causal["model"] and row["scored_by"] in masked["model"]
    assert masked["surprisal"] == row["surprisal"]
    assert "--masking" in refusal(*score, "--ckpt_path", trained("kneser-ney"), "--masking=token")


@pytest.mark.usefixtures("no_pictures")
def test_minimal_pairs(models):
    name, model, tokenizer = models["roberta"]
    pairs = [("the owl sees a hen", "the owl see a hen"), ("a fox hunts", "fox a hunts the Zebra")]
    Path("pairs.tsv").write_text("".join(f"{good}\t{bad}\n" for good, bad in pairs))
    nextword("probe", "--ckpt_path", name, "--probe=MinimalPairs", "--probe.path=pairs.tsv", "--output=out")
    rows = read_table(Path("out/MinimalPairs/pairs.tsv").read_text())
    found = [float(row[side]) * math.log(2) for row in rows for side in ("good_surprisal", "bad_surprisal")]
    assert found == pytest.approx([sum(pseudo_nll(model, tokenizer, text)) for text in sum(pairs, ())], abs=1e-4)
    assert all("pseudo-log-likelihood" in row["scored_by"] for row in rows)
    for masking in [], ["--model.masking=token"]:
        nextword("probe", "--ckpt_path", name, "--probe=MinimalPairs", "--probe.path=pairs.tsv", *masking)
    assert len(list(Path("runs").rglob("*.json"))) == 2
    by_token = library.registry.load("MinimalPairs")("pairs.tsv", per_token=True)
    first, _ = library.load(name).probe(by_token).sheets["pairs"]
    assert first["good_surprisal"] * math.log(2) == pytest.approx(
        fmean(pseudo_nll(model, tokenizer, pairs[0][0])), abs=1e-4
    )


@pytest.mark.usefixtures("no_pictures")
def test_syntaxgym(models):
    name, model, tokenizer = models["bert"]
    findings = library.load(name).probe(library.registry.load("SyntaxGym").example(Path()))
    found = [row["surprisal"] * math.log(2) for row in findings.sheets["regions"]]
    assert found == pytest.approx([sum(pseudo_nll(model, tokenizer, text)) for text in ("a b", "a c d")], abs=1e-4)
    assert "pseudo-log-likelihood" in findings.notes[-1]


def test_the_harness_scores_a_continuation_within_its_context(models):
    from nextword_plugins.commands.harness.masked import MaskedHarnessLM

    name, model, tokenizer = models["roberta"]
    harness = MaskedHarnessLM(library.load(name).task)
    requests = [("the owl", " sees a hen"), ("the owl ", "sees a hen"), ("", " the owl sees a hen")]
    found = [value for value, _ in harness.loglikelihood([SimpleNamespace(args=each) for each in requests])]
    whole = pseudo_nll(model, tokenizer, "the owl sees a hen")
    tail = whole[len(tokenizer.tokenize("the owl")) :]
    assert found == pytest.approx([-sum(tail), -sum(tail), -sum(whole)], abs=1e-4)
    for method in harness.loglikelihood_rolling, harness.generate_until:
        with pytest.raises(UserError):
            method([])


def test_what_needs_a_causal_model_is_refused(models):
    name = models["bert"][0]
    Path("lines.txt").write_text(LINES[0])
    assert "masked" in refusal("generate", "--ckpt_path", name)
    assert "chat" in refusal("score", "--ckpt_path", name, "--input=lines.txt", "--chat=true", "--prompt=a")
    assert "carry" in refusal("score", "--ckpt_path", name, "--input=lines.txt", "--carry=true")
    assert "top" in refusal("score", "--ckpt_path", name, "--input=lines.txt", "--measures=top")
    assert "Context" in refusal("probe", "--ckpt_path", name, "--probe=Context")
    assert "Adapters" in refusal("test", "--ckpt_path", name, "--model.adapters+=NeuralCache")
    assert "ScheduledSampling" in refusal("fit", "--init_from", name, "--model.regularizers+=ScheduledSampling")


def test_test_gives_a_pseudo_log_likelihood_that_is_not_ranked_against_a_perplexity(models):
    name, model, tokenizer = models["bert"]
    lines = [line for line in sentences(30, 3) if len(tokenizer.tokenize(line)) < 30]
    Path("text").mkdir()
    for split, text in ("train", sentences(30, 1)), ("valid", sentences(5, 2)), ("test", lines):
        Path(f"text/{split}.txt").write_text("\n".join(text))
    nextword("import", name, "--data.path=text", "--run_dir=bert")
    nextword("test", "--ckpt_path=bert")
    record = json.loads(Path("bert/test.json").read_bytes())
    losses = [loss for line in lines for loss in pseudo_nll(model, tokenizer, line)]
    assert record["pseudo_log_likelihood"] == pytest.approx(-sum(losses) / len(" ".join(lines).split()), abs=1e-4)
    assert record["pseudo_perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)
    assert record["protocol"]["complete"] and "perplexity" not in record
    assert "pseudo" in nextword("compare", "bert")
    nextword("fit", "--config=kneser-ney", "--data.path=text", "--run_dir=kn")
    nextword("test", "--ckpt_path=kn")
    assert mentions(refusal("compare", "bert", "kn"), "perplexity", "pseudo_log_likelihood")


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_the_objective_is_that_of_transformers(models, family):
    name, model, tokenizer = models[family]
    task = library.load(name, {"model.mask_rate": 0.4}).task
    rows = [[*task.tokenizer.encode(line).tolist(), task.tokenizer.eos] for line in LINES[:2]]
    batch = Batch.of(rows, task.tokenizer.bos)
    output = task.predict(batch, None)
    chosen = output.batch.mask[:, : batch.mask.size(1) - 1]
    assert 0 < chosen.sum() < batch.size - 2

    padded = tokenizer(LINES[:2], padding=True, return_tensors="pt")
    chosen = torch.nn.functional.pad(chosen, (1, 1))
    labels = padded.input_ids.masked_fill(~chosen, -100)
    masked = padded.input_ids.masked_fill(chosen, tokenizer.mask_token_id)
    expected = model(input_ids=masked, attention_mask=padded.attention_mask, labels=labels).loss
    loss = output.total / output.batch.size
    torch.testing.assert_close(loss, expected)
    tables = task.lexicon.word_vectors(), model.get_input_embeddings().weight
    gradients = [torch.autograd.grad(value, table) for value, table in zip((loss, expected), tables, strict=True)]
    torch.testing.assert_close(*gradients)


def test_training_masks_as_devlin_et_al_do():
    from nextword_plugins.models.masked.objective import corrupted, masked_by_position

    torch.manual_seed(0)
    batch = Batch.of([[5] * 1000] * 100, 0)
    inputs, chosen = corrupted(batch, batch.mask, 0.15, 1, 10_000)
    assert (inputs[~chosen] == 5).all() and chosen.float().mean() == pytest.approx(0.15, abs=0.005)
    shares = [(inputs[chosen] == token).float().mean().item() for token in (1, 5)]
    assert shares == pytest.approx([0.8, 0.1], abs=0.01)
    _, fixed = masked_by_position(batch, batch.mask, 0.15, 1)
    assert fixed.float().mean() == pytest.approx(0.15, abs=0.005)
    assert (fixed[:, 1:] & fixed[:, :-1]).float().mean() == pytest.approx(0.15**2, abs=0.003)


def test_fine_tuning_lowers_the_loss_and_resumes_exactly(models, corpus):
    start = "fit", "--init_from", models["bert"][0], "--data.path", corpus, "--model.optimizer.lr=0.01"
    options = *start, "--model.regularizers+=CosReg", "--data.batch_size=2", "--trainer.max_epochs=2"
    nextword(*options, "--run_dir=whole")
    nextword(*options, "--run_dir=stopped", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=stopped", "--trainer.max_steps=-1")
    torch.testing.assert_close(weights("stopped/last.ckpt"), weights("whole/last.ckpt"), rtol=0, atol=0)
    before = measure(models["bert"][0], "--data.path", corpus)
    assert measure("whole")["pseudo_log_likelihood"] > before["pseudo_log_likelihood"] + 1


@pytest.mark.parametrize("family", ["bert", slow("roberta")])
def test_a_fine_tuned_model_exports_to_transformers(models, corpus, family):
    options = "--data.path", corpus, "--model.optimizer.lr=0.01", "--trainer.max_steps=2"
    lora = ["--model.regularizers+=LoRA"] * (family == "roberta")
    nextword("fit", "--init_from", models[family][0], *options, *lora, "--run_dir=run")
    nextword("export", "--ckpt_path=run", "--format=huggingface", "--output=folder")
    exported = AutoModelForMaskedLM.from_pretrained("folder"), AutoTokenizer.from_pretrained("folder")
    found = [row.surprisal for row in library.load("run").score(LINES[1], base=math.e, unit="token")]
    assert found == pytest.approx(pseudo_nll(*exported, LINES[1]), abs=1e-4)
    assert exported[1]("the owl", "a hen") == models[family][2]("the owl", "a hen")
    assert found != pytest.approx(pseudo_nll(*models[family][1:], LINES[1]), abs=1e-2)


@pytest.mark.thorough
def test_a_bfloat16_model_is_stored_so_and_computes_in_float32():
    model, tokenizer = write_masked("model")
    model.bfloat16().save_pretrained("model")
    nextword("import", "model", "--run_dir=run")
    assert {weight.dtype for weight in weights("run/best.ckpt").values() if weight.dim() > 1} == {torch.bfloat16}
    found = [row.surprisal for row in library.load("run").score(LINES[0], base=math.e, unit="token")]
    assert found == pytest.approx(pseudo_nll(model.float(), tokenizer, LINES[0]), abs=1e-4)


@pytest.mark.thorough
def test_bert_gives_the_published_scores():
    from nextword_plugins.hub import Source

    try:
        Source("google-bert/bert-base-cased").file("model.safetensors")
    except UserError:
        pytest.skip("needs the hub")
    hello = [6.1267, 5.5018, 0.7825]
    for masking, third in ("token", 0.0003), ("word", 10.2802):
        bert = library.load("hf:google-bert/bert-base-cased", {"model.masking": masking})
        rows = bert.score(["Hello world!", "The owl hooted."], base=math.e, unit="token")
        assert [row.surprisal for row in rows] == pytest.approx([*hello, 1.0307, 4.7254, third, 0.014, 0.017], abs=1e-4)
