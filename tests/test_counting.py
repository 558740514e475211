"""Kneser-Ney at scale: the bounded estimator, pruning, streamed ARPA files and the quick ways to score."""

import errno
import json
import math
import random
import signal
from collections import Counter
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import finish, measure, mentions, nextword, refusal, shared, slow, start, wait_until, write_corpus
from nextword import UserError, load
from nextword.data import text as text_module
from nextword.data.tokenizers import EOD, Word
from nextword.runs import checkpoint
from nextword_plugins import resident
from nextword_plugins.kernels import arpa_lines
from nextword_plugins.models import backoff, kneser_ney, ngrams
from nextword_plugins.models.arpa import parsing, reader, writer
from nextword_plugins.models.backoff import Backoff
from nextword_plugins.models.counting import reference, storage
from nextword_plugins.models.counting.bounded import Estimator
from nextword_plugins.models.counting.problem import Problem
from nextword_plugins.models.counting.vocabulary import without_rare_words

FIT = ["fit", "--config=kneser-ney"]


def zipf_text(lines, seed=0, words=300):
    draw = random.Random(seed)
    names, shares = [f"w{n}" for n in range(words)], [n**-1.3 for n in range(1, words + 1)]
    return "".join(" ".join(draw.choices(names, shares, k=draw.randint(1, 9))) + "\n" for _ in range(lines))


def estimated(text, thresholds, memory=None, documents=False):
    """The model and its tokenizer, by the reference or else within this many bytes."""
    tokenizer = Word.learn(lambda: [text], None, 1)
    tokens = tokenizer.encode(text)
    if documents:
        tokenizer = tokenizer.with_end_of_document()
        tokens = np.insert(tokens, np.flatnonzero(tokens == tokenizer.eos)[::2] + 1, tokenizer.eod)
    renumbering = None
    if thresholds[0]:
        tokenizer, renumbering = without_rare_words(tokenizer, tokens, thresholds[0])
    model = Backoff(tokenizer, len(thresholds))
    problem = Problem(tokens, len(tokenizer), model.line_ends, thresholds, renumbering)
    if memory:
        for order, columns in enumerate(Estimator(problem, memory, Path()).run(), 1):
            model.adopt(order, columns)
    else:
        reference.estimate(problem, model.tables)
    return model, tokenizer


def windows(model, tokens):
    inputs = torch.cat([tokens.new_full((len(model.tables),), model.eos), tokens[:-1]])
    return model.embed(inputs)[:, 0].unfold(0, len(model.tables), 1)


@pytest.fixture
def large(monkeypatch):
    """Treats every text and model as a large one."""
    monkeypatch.setattr(kneser_ney, "SHORT_TEXT", 0)
    monkeypatch.setattr(backoff, "LARGE", 1)
    monkeypatch.setattr(checkpoint, "LARGE", 1)
    monkeypatch.setattr(writer, "MANY_NGRAMS", 0)
    monkeypatch.setattr(writer, "CHUNK", 100)
    monkeypatch.setattr(ngrams, "MANY_ROWS", 1)
    monkeypatch.setattr(ngrams, "MANY_SEARCHES", 1)


@given(
    lines=st.lists(st.lists(st.sampled_from("aaabbcde"), max_size=7), min_size=1, max_size=25),
    ending=st.sampled_from(["", "a b"]),
    thresholds=st.lists(st.sampled_from([0, 0, 1, 2]), min_size=1, max_size=5).map(sorted),
    memory=st.sampled_from([200, 3000, 10**7]),
    documents=st.booleans(),
)
def test_the_bounded_estimator_equals_the_reference(lines, ending, thresholds, memory, documents):
    text = "".join(" ".join(line) + "\n" for line in lines) + ending
    expected, _ = estimated(text, thresholds, None, documents)
    found, _ = estimated(text, thresholds, memory, documents)
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("thresholds", [[0, 0, 0, 0], [0, 1, 1, 3], [2, 2, 2]])
def test_pruning_keeps_the_frequent_ngrams_and_all_the_probability(thresholds):
    text = zipf_text(1500)
    model, tokenizer = estimated(text, thresholds, 40_000)
    torch.testing.assert_close(model.state_dict(), estimated(text, thresholds)[0].state_dict(), atol=1e-5, rtol=0)
    lines = [("<s>", *line.split(), "</s>") for line in text.splitlines()]
    for order, threshold in enumerate(thresholds, 1):
        counts = Counter(chain.from_iterable(zip(*(line[i:] for i in range(order)), strict=False) for line in lines))
        assert len(model.tables[order - 1]) == sum(n > threshold for n in counts.values()) + (order == 1)  # <unk>
    tokens = torch.from_numpy(tokenizer.encode(zipf_text(20, 1))).long()
    totals = model.log_probs(windows(model, tokens)).exp().sum(1)
    torch.testing.assert_close(totals, torch.ones_like(totals), atol=1e-5, rtol=0)


# From lmplz -o 5 --prune and query at 4cb443e, with <unk> renamed in both texts.
LMPLZ = [
    slow("[0]", [10_002, 264_990, 586_558, 717_733, 737_952], 141.1862),
    ("[0, 1, 1]", [10_002, 88_482, 81_305, 43_110, 22_983], 158.4975),
    slow("[0, 0, 1, 2, 2]", [10_002, 264_990, 81_305, 15_771, 7_960], 149.1885),
]


@pytest.mark.parametrize(("prune", "counts", "perplexity"), LMPLZ)
def test_ptb_has_the_counts_and_the_perplexity_of_lmplz(prune, counts, perplexity):
    texts = {name: shared(f"ptb/ptb.{name}.txt").read_text() for name in ("train", "valid", "test")}
    corpus = write_corpus("ptb", **{name: text.replace("<unk>", "UNKWORD") for name, text in texts.items()})
    nextword(
        *FIT, "--data.path", corpus, "--data.min_count=1", "--model.prune", prune, "--model.memory=50M", "--run_dir=run"
    )
    assert [len(table) for table in load("run").task.lexicon.tables] == counts
    assert measure("run")["perplexity"] == pytest.approx(perplexity, rel=1e-5)


@pytest.mark.parametrize(
    ("option", "names"),
    [
        ("--model.prune=[1, 0]", ["prune", "decrease"]),
        ("--model.prune=[0, 0, 0, 0, 0, 1]", ["prune", 6, 5]),
        ("--model.memory=80%", ["memory", "80%"]),
        ("--model.memory=1k", ["memory", "50M"]),
        ("--model.temp_dir=nowhere", ["temp_dir", "nowhere"]),
    ],
)
def test_a_bad_option_is_named(option, names, corpus):
    assert mentions(refusal(*FIT, "--data.path", corpus, option), *names)


def test_a_vocabulary_that_cannot_shrink_is_not_pruned(corpus, trained):
    assert "byte" in refusal(*FIT, "--data.path", corpus, "--data.tokenizer=byte", "--model.prune=[1]")
    assert "prune" in refusal("fit", "--init_from", trained("kneser-ney"), "--model.prune=[1]")


def test_a_large_model_gives_the_figures_of_a_small_one_and_stays_on_disk(request):
    corpus = write_corpus("corpus", train=zipf_text(600), valid=zipf_text(30, 1), test=zipf_text(30, 2))
    options = [*FIT, "--data.path", corpus, "--model.prune=[1, 1, 2]"]
    nextword(*options, "--run_dir=small")
    expected = measure("small")["nll"]
    nextword("export", "--ckpt_path=small", "--output=small.arpa")
    request.getfixturevalue("large")
    nextword(*options, "--run_dir=large", "--model.memory=2GB")
    assert measure("large")["nll"] == pytest.approx(expected, abs=1e-6)
    nextword("export", "--ckpt_path=small", "--output=large.arpa")
    assert Path("large.arpa").read_bytes() == Path("small.arpa").read_bytes()
    assert Path("large/best.ckpt").samefile("large/last.ckpt")
    if Path("/proc/self/maps").exists():
        table = load("large").task.lexicon.tables[1]
        lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith("large/best.ckpt")]
        spans = [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]
        assert all(any(column.data_ptr() in span for span in spans) for column in table.state_dict().values())


@pytest.mark.usefixtures("large")
def test_a_large_checkpoint_is_verified_once_and_again_when_it_changes(trained, monkeypatch):
    path = Path("model.ckpt")
    content = (trained("kneser-ney") / "best.ckpt").read_bytes()
    path.write_bytes(content)
    first = checkpoint.read(path)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "_verified", None)
        assert checkpoint.read(path).sha256 == first.sha256
    place = content.index(first.state_dict["lexicon.tables.1.keys"].numpy().tobytes())
    del first
    path.write_bytes(content[:place] + b"\xff" + content[place + 1 :])
    with pytest.raises(UserError, match="damaged"):
        checkpoint.read(path)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("allowed", [0, 12])  # writes; the later failure is on the second thread
def test_a_full_disk_gets_one_sentence_and_leaves_nothing(allowed, corpus, monkeypatch):
    writes = iter(range(allowed))

    class Full:
        def __init__(self, **options):
            self.file = open_file(**options)

        def __getattr__(self, name):
            return getattr(self.file, name)

        def write(self, data):
            if next(writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            return self.file.write(data)

    open_file = storage.tempfile.TemporaryFile
    monkeypatch.setattr(storage.tempfile, "TemporaryFile", Full)
    Path("scratch").mkdir()
    message = refusal(*FIT, "--data.path", corpus, "--run_dir=run", "--model.temp_dir=scratch")
    assert mentions(message, "scratch", "No space left", "temp_dir") and ". " not in message
    assert not Path("run").exists() and not list(Path("scratch").iterdir())


def wait_amid_counting():
    def pause(*_):
        Path("counting").touch()
        signal.pause()

    kneser_ney.SHORT_TEXT = 0
    Estimator._hand_up = pause


def test_a_kill_leaves_no_temporary_file_and_the_same_command_starts_again(corpus):
    Path("scratch").mkdir()
    command = [*FIT, "--data.path", corpus, "--run_dir=run", "--model.temp_dir=scratch"]
    running = start(*command, prepare=wait_amid_counting)
    wait_until(Path("counting").exists, running)
    running.kill()
    finish(running, -signal.SIGKILL)
    assert not list(Path("scratch").iterdir())
    nextword(*command)
    assert math.isfinite(measure("run")["nll"])


@pytest.mark.skipif(not resident.STATUS.exists(), reason="needs Linux")
def test_mapped_pages_are_released():
    tape = storage.Tape(Path(), np.int64)
    tape.append(np.arange(4_000_000))
    mapping = tape.mapping()
    limit = resident.Limit([mapping], 8_000_000)
    assert np.frombuffer(mapping, np.int64).sum() == 4_000_000 * 3_999_999 // 2
    wait_until(lambda: resident.resident_bytes() <= limit.most, limit)
    limit.stop()
    assert np.frombuffer(mapping, np.int64)[-1] == 3_999_999


@pytest.mark.parametrize("compiled", [False, True])
def test_a_text_is_scored_at_once_as_it_is_by_windows(compiled, request):
    model, tokenizer = estimated(zipf_text(500), [0, 0, 1, 1], documents=True)
    tokens = tokenizer.encode(zipf_text(60, 1, 400))
    tokens = torch.from_numpy(np.insert(tokens, np.flatnonzero(tokens == tokenizer.eos)[::3] + 1, tokenizer.eod)).long()
    expected = model.log_probs(windows(model, tokens))[range(len(tokens)), tokens]
    if compiled:
        request.getfixturevalue("large")
    torch.testing.assert_close(model.text_log_probs(tokens), expected)
    torch.testing.assert_close(-model.nll(windows(model, tokens), tokens), expected)


def test_lines_are_scored_as_score_and_kenlm_do(monkeypatch):
    monkeypatch.setattr(kneser_ney, "SCORED_AT_ONCE", 50)
    nextword(*FIT, "--data.path", write_corpus("corpus", train=zipf_text(400)), "--model.prune=[0, 1]", "--run_dir=run")
    model, lines = load("run"), zipf_text(25, 1, 500).splitlines(keepends=True)
    found = model.task.score_lines(lines)
    rows = model.score(lines, base=10, respell=False)
    assert found == pytest.approx(
        [-sum(row.surprisal for row in rows if row.line == n + 1) for n in range(25)], abs=1e-4
    )
    assert len(model.task.score_lines([])) == 0
    with pytest.raises(UserError, match="line feed"):
        model.task.score_lines(["w0\nw1"])
    model.export("model.arpa.xz")
    Path("model.arpa").write_text("\n".join(text_module.read_lines("model.arpa.xz")) + "\n")
    oracle = pytest.importorskip("kenlm").Model("model.arpa")
    assert model.task.score_lines([*lines, ""]) == pytest.approx(list(map(oracle.score, [*lines, ""])), abs=1e-4)


@given(st.lists(st.tuples(st.integers(-(10**10), 0), st.integers(-(10**9), 10**9)), min_size=1), st.integers(1, 2))
def test_compiled_lines_equal_the_plain_ones(numbers, width):
    names = ["é".encode(), b"owl", b"<s>"]
    values = np.array(numbers)[:, :width] / 1e8
    ids = np.random.default_rng(0).integers(3, size=(len(values), 2))
    found = arpa_lines.lines(np.frombuffer(b"".join(names), np.uint8), np.array([0, 2, 5, 8]), ids, values)
    assert found.tobytes() == writer.plain_lines(names, ids, values)
    assert [float(line.split()[0]) for line in found.tobytes().splitlines()] == pytest.approx(values[:, 0], abs=6e-8)


@pytest.mark.parametrize("name", ["model.arpa", "model.arpa.zst", slow("model.arpa.bz2")])
def test_a_shuffled_file_is_read_in_blocks_and_sorted_on_disk(name, monkeypatch):
    model, tokenizer = estimated(zipf_text(300), [0, 0, 0], documents=True)
    writer.write(Path(name), model, tokenizer)
    sections = [section.split("\n") for section in "\n".join(text_module.read_lines(name)).split("\n\n")]
    shuffled = [[first, *random.Random(0).sample(rest, len(rest))] for first, *rest in sections]
    Path("shuffled.arpa").write_text("\n\n".join(map("\n".join, shuffled)))
    monkeypatch.setattr(text_module, "BLOCK", 700)
    assert {*reader.read_tokenizer(Path("shuffled.arpa")).tokens} == {*tokenizer.tokens} > {EOD}
    back = Backoff(tokenizer, 3)
    reader.read(Path("shuffled.arpa"), None, back, tokenizer, 20_000, Path())
    back.tables[0].values["log_p"][-1] = model.tables[0].values["log_p"][-1]  # of <s>, which the file has as -99
    torch.testing.assert_close(back.state_dict(), model.state_dict(), atol=1e-6, rtol=0)


def test_arrow_parses_as_the_plain_parser_does_or_not_at_all():
    text = "-0.5\ta b\t-1e-3\n-inf\tc d\u00a0e\n0\t1 2\t0.25\n"
    quick, plain = parsing.parse_quickly(text, 2), parsing.parse(text, 2, Path(), 1)
    assert (quick.words.to_pylist(), quick.values.tolist()) == (plain.words.to_pylist(), plain.values.tolist())
    for odd in "-1 a b", "-1\ta  b", "-1\ta ", "1\ta b", "nan\ta b", "x\ta b", "-1\ta b\t0\t0", "":
        assert parsing.parse_quickly(text + odd + "\n-1\ta b", 2) is None


def test_a_line_number_is_counted_across_blocks(monkeypatch):
    model, tokenizer = estimated(zipf_text(40), [0, 0])
    writer.write(Path("model.arpa"), model, tokenizer)
    lines = Path("model.arpa").read_text().split("\n")
    lines[-9] = "often " + lines[-9]
    Path("model.arpa").write_text("\n".join(lines))
    monkeypatch.setattr(text_module, "BLOCK", 90)
    with pytest.raises(UserError, match=f"line {len(lines) - 8}:"):
        list(parsing.entries(Path("model.arpa"), None))


def test_records_are_counted_as_lines_if_they_are_not_ended():
    lines = zipf_text(300).splitlines()
    for name, own in {"train": lines, "valid": lines[:9], "test": zipf_text(20, 1).splitlines()}.items():
        for folder, suffix, spell in (
            ("plain", "txt", str),
            ("records", "jsonl", lambda line: json.dumps({"text": line})),
        ):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, f"{name}.{suffix}").write_text("".join(spell(line) + "\n" for line in own))
    nextword(*FIT, "--data.path=plain", "--run_dir=one")
    nextword(*FIT, "--data.path=records", "--data.end_documents=false", "--run_dir=other")
    assert measure("other")["nll"] == pytest.approx(measure("one")["nll"], abs=1e-6)


def test_a_model_from_an_arpa_file_is_tested_on_all_of_its_text():
    writer.write(Path("model.arpa"), *estimated(zipf_text(40), [0, 0]))
    Path("text.txt").write_text(text := zipf_text(60, 1))
    nextword(*FIT, "--model.arpa=model.arpa", "--data.path=text.txt", "--run_dir=run")
    for options in [], ["--data.verbatim=true"]:
        assert measure("run", *options)["tokens"] == len(text.split()) + 60
