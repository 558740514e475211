"""Muon, the schedule, the average, budgets in tokens, counted FLOPs, shifted streams and documents."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Callback
from torch import nn

from helpers import (
    MODERN,
    TINY,
    assert_identical,
    ending,
    measure,
    new_model,
    nextword,
    plugin,
    read_table,
    refusal,
    sentences,
    trainer,
)
from nextword import TextData, load
from nextword.data.documents import packed_groups
from nextword.training.groups import optimizer_for
from nextword_plugins.optimizers import muon


def logged(run, key):
    return [float(row[key]) for row in read_table(Path(run, "metrics.csv").read_text(), ",") if row[key]]


@pytest.mark.parametrize("shape", [(6, 6), (5, 20), (20, 5)])
def test_orthogonalizing_applies_the_polynomial_to_the_singular_values(shape):
    matrix = torch.randn(shape, dtype=torch.float64)
    u, s, v = torch.linalg.svd(matrix / matrix.norm(), full_matrices=False)
    for _ in range(5):
        s = 3.4445 * s - 4.775 * s**3 + 2.0315 * s**5
    torch.testing.assert_close(muon.orthogonalize(matrix), u * s @ v)


def test_muon_follows_torchs_on_hidden_matrices_and_adamw_on_the_rest():
    ours, theirs = (nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 32)) for _ in range(2))
    theirs.load_state_dict(start := {name: x.clone() for name, x in ours.state_dict().items()})
    optimizers = [
        optimizer_for(ours, plugin("Muon", lr=0.01), None),
        torch.optim.Muon([theirs[1].weight], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs[0].weight, theirs[1].bias], 0.01, (0.9, 0.99), weight_decay=0.1),
    ]
    for _ in range(4):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = other.grad = torch.randn_like(one)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close([ours[0].weight, ours[1].bias], [theirs[0].weight, theirs[1].bias])
    gap, moved = ((theirs[1].weight - other).norm() for other in (ours[1].weight, start["1.weight"]))
    assert gap < 0.05 * moved  # torch's always rounds to bfloat16


def test_coupled_adam_keeps_the_mean_output_vector_that_adam_moves():
    def drift(optimizer):
        torch.manual_seed(0)
        table = nn.Embedding(50, 4).double()
        before, optimizer = table.weight.mean(0), optimizer_for(table, plugin(optimizer, lr=0.01), None)
        for _ in range(20):  # only five of the words occur
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                (torch.randn(8, 4).double() + 1) @ table.weight.T, torch.arange(8) % 5
            ).backward()
            optimizer.step()
        return (table.weight.mean(0) - before).norm()

    assert drift("CoupledAdam") < 1e-12 and drift("Adam") > 0.1


def test_coupled_adam_is_adamw_outside_tables_and_where_all_rows_are_as_steep():
    ours, theirs = (nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 32)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizers = [optimizer_for(ours, plugin("CoupledAdam", lr=0.01, weight_decay=0.1), None)]
    optimizers.append(torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1))
    for _ in range(4):
        gradients = torch.randn(9, 16).sign() * torch.randn(16), torch.randn(32, 16), torch.randn(32)
        for one, other, gradient in zip(ours.parameters(), theirs.parameters(), gradients, strict=True):
            one.grad = other.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_budget_ends_the_run_and_the_schedule_spans_it(corpus):
    options = [*MODERN["mingru"], "--config=muon", "--data.path", corpus, "--trainer.log_every_n_steps=1"]
    options.append("--model.optimizer.lr=0.01")
    nextword("fit", *options, "--model.schedule.cooldown=0.5", "--tokens=0.6k", "--run_dir=run")
    tokens, rates = logged("run", "train/tokens"), logged("run", "train/lr")
    assert tokens[-2] < 600 <= tokens[-1]
    assert rates[0] < rates[1] <= rates[3] == rates[len(rates) // 2 - 1] == 0.01
    falls = np.diff(rates[-6:])
    assert falls == pytest.approx(falls[0]) and 0 < rates[-1] <= -1.01 * falls[0]
    nextword("fit", *options, "--model.schedule.cooldown=0.5", "--tokens=600", "--trainer.max_steps=9", "--run_dir=cut")
    nextword("fit", "--ckpt_path=cut", "--trainer.max_steps=-1")
    assert_identical(ending("cut"), ending("run"))
    assert "20M" in refusal("fit", *options, "--tokens=many")


def test_the_average_is_the_exponential_one_of_the_raw_weights(corpus):
    class Watch(Callback):
        def on_train_batch_end(self, trainer, task, *_):
            seen.append(task.lexicon.bias.detach().clone())

    seen, task = [], new_model(regularizers=[plugin("EMA", decay=0.75)()])
    trainer(callbacks=[Watch()], max_epochs=2).fit(task, TextData(corpus, batch_size=4, segment=8))
    expected = torch.stack(seen[:4]).mean(0)
    for weights in seen[4:]:
        expected = 0.75 * expected + 0.25 * weights
    torch.testing.assert_close(task.lexicon.bias, expected)


def test_a_run_records_its_costs_and_compare_shows_them(trained):
    run = trained("lstm")
    record = measure(run)
    V, tokens = record["protocol"]["vocabulary_size"], record["training"]["tokens"]
    assert record["parameters_without_embeddings"] == 8 * 20 * 20 + 8 * 20
    assert record["training"]["flops"] == pytest.approx(tokens * 6 * (8 * 20 * 20 + 20 * V))
    other = measure(trained("mingru"))
    for name, found in {"a": record, "b": other}.items():
        Path(f"{name}.json").write_text(json.dumps(found))
    first, _ = read_table(nextword("compare", "a.json", "b.json", "--format=csv", "--charts=charts"), ",")
    assert (float(first["training_tokens"]), float(first["training_flops"])) == (tokens, record["training"]["flops"])
    axes = ["training-FLOPs", "training-tokens", "non-embedding-parameters"]
    assert {path.stem for path in Path("charts").iterdir()} >= {f"test-loss-by-{axis}" for axis in axes}


def targets_of(data, seed, epoch):
    batches = data.training_batches(0, 1, seed)
    return [batches.load(entry) for entry in batches.plan(epoch)]


def test_shifted_streams_move_their_borders_and_still_hold_each_target_once(corpus):
    def rows(shift, seed, epoch):
        data = TextData(corpus, batch_size=3, segment=8, shift=shift)
        batches = targets_of(data, seed, epoch)
        pairs = Counter(
            pair for b in batches for pair in zip(b.real(b.inputs).tolist(), b.real(b.targets).tolist(), strict=True)
        )
        return str([batch.targets.tolist() for batch in batches]), pairs

    plain, shifted = ([rows(shift, *place) for place in [(1, 0), (1, 1), (2, 0)]] for shift in (None, True))
    assert len({layout for layout, _ in plain}) == 1
    assert len({layout for layout, _ in shifted}) == 3
    assert all(pairs == plain[0][1] for _, pairs in shifted)


@given(st.lists(st.integers(1, 300), min_size=1, max_size=40), st.integers(1, 6), st.integers(1, 20))
def test_packing_holds_each_token_once_and_no_row_crosses_a_border(lengths, rows, segment):
    borders = np.cumsum([0, *lengths])
    found = [
        row for group in packed_groups(borders[:-1], borders[-1], rows, segment) for row in zip(*group, strict=True)
    ]
    assert sorted(place for start, size in found for place in range(start, start + size)) == [*range(borders[-1])]
    assert not any(start < border < start + size for start, size in found for border in borders)


def test_packing_wastes_little():
    lengths = np.random.default_rng(0).lognormal(5, 1.2, 2000).astype(int) + 1
    groups = packed_groups(np.cumsum(lengths) - lengths, lengths.sum(), 16, 64)
    assert sum(len(group.lengths) * group.lengths.max() for group in groups) < 1.03 * lengths.sum()


def test_each_document_is_scored_as_if_it_stood_alone():
    documents = ["\n".join(sentences(1 + n % 4, n)) for n in range(30)]
    Path("data").mkdir()
    for name, own in {"train": documents[:20], "valid": documents[20:25], "test": documents[25:]}.items():
        Path(f"data/{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in own))
    nextword("fit", *TINY["lstm"], "--data.path=data", "--data.context=document", "--run_dir=run")
    together, alone = measure("run"), 0
    for text in documents[25:]:
        Path("one.txt").write_text(text + "\n")
        found = measure("run", "--data.path=one.txt")
        alone += found["nll"] * found["tokens"]
    assert together["nll"] * together["tokens"] == pytest.approx(alone, abs=1e-3)
    assert measure("run", "--data.context=stream")["nll"] != pytest.approx(together["nll"], abs=1e-5)
    data = load("run").data
    assert str([b.targets for b in targets_of(data, 1, 0)]) != str([b.targets for b in targets_of(data, 1, 1)])


def test_native_bf16_asks_the_device_and_validates_in_float32(corpus, monkeypatch):
    options = ["fit", *TINY["lstm"], "--data.path", corpus, "--data.fit_streams=1"]
    nextword(*options, "--run_dir=plain")
    for native in False, True:
        monkeypatch.setattr("nextword.runs.lightning_cli.has_bfloat16", lambda _, native=native: native)
        nextword(*options, "--native_bf16", f"--run_dir={native}")
        assert (logged(str(native), "train/loss") != logged("plain", "train/loss")) == native
        record = measure(str(native), command="validate")
        assert record["protocol"]["precision"] == "32-true"
        assert logged(str(native), "val/nll") == [pytest.approx(record["nll"], abs=1e-6)]
