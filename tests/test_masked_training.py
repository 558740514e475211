"""Masked models and GPT-BERT that are trained from the start, against `transformers` reading their exports."""

import math
from pathlib import Path

import pytest
import torch

import nextword as library
from helpers import MASKED, assert_identical, ending, measure, mentions, nextword, read_table, refusal, slow, trainer
from nextword import Batch, TextData, registry
from nextword.data.tokenizers import Word
from nextword_plugins.models.masked import objective
from nextword_plugins.models.masked.task import continuations
from nextword_plugins.tokenizers.byte import Byte

LINES = ["the old owl sees a café", "a fox hunts"]
PIECES = "--data.tokenizer=bpe", "--data.vocabulary_size=270", "--data.segment=32", "--model.optimizer.lr=0.03"


def exported(run, auto_class, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(Path("modules").absolute()))
    monkeypatch.syspath_prepend(Path("modules").absolute())
    if not Path("folder").exists():
        nextword("export", "--ckpt_path", run, "--format=huggingface", "--output=folder")
    remote = run.name == "gpt-bert"
    model = getattr(transformers, auto_class).from_pretrained("folder", trust_remote_code=remote)
    return model, transformers.AutoTokenizer.from_pretrained("folder", trust_remote_code=remote)


def scores(run, *options):
    Path("lines.txt").write_text("\n".join(LINES), "utf-8")
    rows = read_table(nextword("score", "--ckpt_path", run, "--input=lines.txt", "--base=e", *options))
    return [sum(float(row["surprisal"]) for row in rows if row["line"] == line) for line in "12"]


@pytest.mark.parametrize(
    ("starter", "options"),
    [("masked", PIECES), ("gpt-bert", PIECES), slow("masked", ()), slow("gpt-bert", ("--model.lexicon.tied=false",))],
)
def test_the_export_gives_our_pseudo_log_likelihoods(starter, options, trained, monkeypatch):
    run = trained(starter, *options)
    model, tokenizer = exported(run, "AutoModelForMaskedLM", monkeypatch)

    @torch.no_grad()
    def by_hand(line, by_word):
        encoded = tokenizer(line + "\n" * (starter == "gpt-bert"), return_tensors="pt")
        ids, words, total = encoded.input_ids, encoded.word_ids(), 0
        for place in range(1, ids.size(1) - 1):
            masked = ids.clone()
            for later in range(place, ids.size(1) - 1 if by_word else place + 1):
                if words[later] == words[place]:
                    masked[0, later] = tokenizer.mask_token_id
            padded = torch.cat([masked, torch.full((1, 2), tokenizer.pad_token_id)], 1)
            logits = model(input_ids=padded, attention_mask=padded != tokenizer.pad_token_id).logits
            total -= logits[0, place].log_softmax(0)[ids[0, place]].item()
        return total

    by_token, by_word = ([by_hand(line, by_word) for line in LINES] for by_word in (False, True))
    assert scores(run, "--masking=token") == pytest.approx(by_token, abs=1e-4)
    assert scores(run) == pytest.approx(by_word, abs=1e-4)
    assert options != PIECES or abs(by_token[0] - by_word[0]) > 1e-3


@torch.no_grad()
def test_gpt_bert_is_also_a_causal_model(trained, monkeypatch):
    run = trained("gpt-bert", *PIECES)
    model, tokenizer = exported(run, "AutoModelForCausalLM", monkeypatch)

    def nll(line):
        ids = tokenizer(line + "\n", return_tensors="pt").input_ids
        return model(input_ids=ids, labels=ids).loss.item() * (ids.size(1) - 1)

    assert scores(run, "--masking=causal") == pytest.approx([*map(nll, LINES)], abs=1e-4)
    record = measure(run, "--model.masking=causal")
    lines = Path(library.load(run).data.path, "test.txt").read_text("utf-8").splitlines()
    assert math.log(record["perplexity"]) * record["tokens"] == pytest.approx(sum(map(nll, lines)), rel=1e-5)
    greedy = model.generate(**tokenizer("the", return_tensors="pt"), max_new_tokens=3, do_sample=False)
    assert library.load(run).generate("the", max_tokens=3, greedy=True) == tokenizer.decode(greedy[0, 1:]).rstrip("\n")


def test_a_masked_model_tests_as_it_scores_and_is_never_causal(trained, corpus):
    run = trained("masked", *PIECES)
    text = (corpus / "test.txt").read_text("utf-8")
    total = sum(row.surprisal for row in library.load(run).score(text, base=math.e))
    assert measure(run)["pseudo_log_likelihood"] == pytest.approx(-total / len(text.split()), rel=1e-5)
    assert "causal" in refusal("test", "--ckpt_path", run, "--model.masking=causal")
    assert "masked" in refusal("generate", "--ckpt_path", run)
    assert mentions(refusal("fit", *MASKED["masked"], "--model.backbone=LSTM"), "Llama", "LSTM")
    assert library.load(run).embed(LINES)["vectors"].shape == (2, 16)


def test_gpt_bert_trains_causal_rows_as_a_llama_and_never_shows_a_masked_row_its_targets(corpus, monkeypatch):
    monkeypatch.setattr(objective, "MASKED", 1)
    monkeypatch.setattr(objective, "RANDOM", 0)
    task, rows = registry.load("GPTBERT")(width=16, causal_share=0.5), {"causal": 0, "masked": 0}

    class Watch(library.Regularizer):
        @torch.no_grad()
        def penalty(self, task, output):
            counts, targets = output.batch.mask, output.batch.targets
            causal = task.lexicon.nll(task.step(output.batch.inputs).hidden, targets)
            for row, length in enumerate((original.mask.sum(1)).tolist()):
                if counts[row].sum() == length and targets[row, length - 1] == task.tokenizer.eos:
                    expected, kind = causal[row], "causal"
                elif counts[row].any() and targets[row, length - 1] == task.tokenizer.eos:
                    shown = targets[row, :length].masked_fill(counts[row, :length], len(task.tokenizer))
                    ids = torch.cat([output.batch.inputs[row, :1], shown])[None]
                    expected = task.lexicon.nll(task.backbone.last_layer(ids)[0, :-1], targets[row, :length])
                    kind = "masked"
                else:
                    continue
                chosen = counts[row, :length]
                torch.testing.assert_close(output.nll[row, :length][chosen], expected[:length][chosen])
                rows[kind] += 1

        def on_train_batch_start(self, trainer, task, batch, index):
            nonlocal original
            original = batch

    original, task.regularizers = None, [Watch()]
    trainer().fit(task, TextData(corpus, "word", "sentence", batch_size=4, segment=12))
    assert min(rows.values()) >= 5


@pytest.mark.parametrize("name", ["MaskedLM", "GPTBERT"])
def test_a_narrower_mask_takes_targets_out_and_leaves_the_rows_whole(name, corpus):
    class Narrows(library.Regularizer):
        def __init__(self, kept):
            self.kept = kept

        def prepare(self, task, batch):
            batch.mask[:, self.kept :] = False
            return batch

        def penalty(self, task, output):
            self.nll = output.nll

    losses = []
    for narrows in Narrows(99), Narrows(2):
        torch.manual_seed(0)
        task = registry.load(name)(width=16, mask_rate=0.9, regularizers=[narrows])
        trainer(max_steps=1, limit_val_batches=0).fit(task, TextData(corpus, "word", "sentence", segment=12))
        losses.append(narrows.nll)
    assert losses[1].any() and losses[0][:, 2:].any() and not losses[1][:, 2:].any()
    torch.testing.assert_close(losses[1][:, :2], losses[0][:, :2])


def test_spans_are_masked_whole_and_at_the_rate():
    batch = Batch.of([[1] * 500] * 100, 0)
    inputs, chosen = objective.corrupted(batch, batch.mask, 0.2, mask=9, vocabulary=9, span=3)
    assert chosen.float().mean() == pytest.approx(0.2, abs=0.01)
    assert (inputs[chosen] == 9).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (inputs[~chosen] == 1).all()
    # Half of the tokens end a span of mean length 2, and only then is the next one chosen by itself.
    assert chosen[:, 1:][chosen[:, :-1]].float().mean() == pytest.approx(0.5 + 0.5 * 0.2, abs=0.02)


def test_a_word_is_a_run_of_letters_or_one_unspaced_character():
    found = continuations(Byte.learn(lambda: ["a"], None, None), "aé, b猫在")
    assert found == [False, True, True, False, False, True, False, True, True, False, True, True]
    assert continuations(Word(["\n", "<unk>", "a"]), "a rare a") == [False] * 3


@pytest.mark.parametrize("starter", [slow("masked"), "gpt-bert"])
def test_it_resumes_exactly(starter, corpus, trained):
    nextword("fit", *MASKED[starter], "--data.path", corpus, "--run_dir=broken", "--trainer.max_steps=3")
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=-1")
    assert_identical(ending("broken"), ending(trained(starter)))
