"""The Geometry probe, on vectors whose shape is known, and word2vec files."""

import math
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from helpers import built_model, mentions, nextword, probe, refusal, shared, slow
from nextword import Model, UserError, load
from nextword.data.vectors import read_vectors, write_vectors
from nextword_plugins.probes import isotropy
from nextword_plugins.probes.geometry import Geometry
from nextword_plugins.probes.similarity import Space, read_ratings


def with_vectors(vectors):
    task = built_model(width=vectors.size(1), size=len(vectors))
    task.lexicon.embedding.weight.data = vectors
    return Model(task)


def test_a_cone_planted_among_the_rare_words():
    vectors = F.normalize(torch.randn(1000, 64))
    vectors[100:] = 0.6 * F.normalize(F.pad(vectors[100:, 1:], (1, 0))) + 0.8 * torch.eye(64)[0]
    found = with_vectors(vectors).probe(Geometry(tokens=0))
    _, frequent, rare = found.tables["word vectors"]
    assert (frequent["mean cosine"], frequent["positive pairs"]) == pytest.approx((0, 0.5), abs=0.02)
    assert (rare["mean cosine"], rare["positive pairs"]) == pytest.approx((0.64, 1), abs=0.002)
    assert rare["top singular share"] == pytest.approx(0.64, abs=0.002)
    assert rare["isotropy"] == pytest.approx(math.exp(-1.6), abs=0.002)
    assert frequent["isotropy"] > 0.9
    assert found.figures["cone"].axes[0].collections[0].get_offsets()[:900, 0].tolist() == pytest.approx(
        [0.8] * 900, 0.03
    )


def test_centring_takes_a_shift_away():
    vectors = torch.randn(200, 8)
    shifted, plain = with_vectors(vectors + 3), with_vectors(vectors - vectors.mean(0))
    assert shifted.probe(Geometry(tokens=0)).numbers["positive_pairs"] == 1
    expected = plain.probe(Geometry(tokens=0)).numbers
    assert shifted.probe(Geometry(tokens=0, centre=True)).numbers == pytest.approx(expected, abs=1e-4)


def test_tokens_that_training_lacks_form_a_band(trained):
    model = load(trained("lstm", "--data.tokenizer=byte"))
    unseen = sorted({*range(len(model.task.tokenizer))} - {*model.data.split("train").tokens.tolist()})
    model.task.lexicon.embedding.weight.data[unseen] = torch.eye(model.task.width)[0] * 7
    numbers = model.probe(Geometry(tokens=0, ranks="train")).numbers
    assert (numbers["unseen_mean_cosine"], numbers["unseen_mean_length"]) == pytest.approx((1, 7))


def test_against_the_whole_matrix_of_cosines():
    vectors = torch.randn(600, 5) + 0.3
    cosines = (F.normalize(vectors) @ F.normalize(vectors).T)[~torch.eye(600, dtype=torch.bool)].double()
    assert isotropy.mean_cosine(vectors) == pytest.approx(cosines.mean().item())
    assert isotropy.positive_share(vectors) == pytest.approx((cosines > 0).double().mean().item())
    torch.testing.assert_close(isotropy.spectrum(vectors)[0], torch.linalg.svdvals(vectors.double()))


def test_isotropy_by_hand_and_without_overflow():
    vectors = torch.tensor([[2.0, 0], [0, 1]])
    z = torch.tensor([2.0, 1, -2, -1]).exp() + 1
    expected = (z.min() / z.max()).item(), (z.std(correction=0) / z.mean()).item()
    assert isotropy.isotropy(vectors, isotropy.spectrum(vectors)[1]) == pytest.approx(expected)
    assert isotropy.isotropy(vectors * 1e4, isotropy.spectrum(vectors)[1]) == pytest.approx((0, 3**0.5))


def test_no_tensor_has_a_row_and_a_column_for_every_word():
    class Largest(TorchFunctionMode):
        size = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Largest() as largest:
        with_vectors(torch.randn(4000, 4)).probe(Geometry(tokens=0))
    assert 4000 * 4 <= largest.size < 4000**2 / 10


@pytest.mark.parametrize(
    ("degrees", "margin"),
    [([-60, 0, 1, 2, 3, 60], 0.5), ([0, 1, 2, 3, 170], math.cos(math.radians(85))), ([0, 120, 240], 0)],
)
def test_a_uniformly_negative_direction(degrees, margin):
    angles = torch.tensor(degrees).double().deg2rad()
    vectors = torch.stack([angles.cos(), angles.sin()], 1) * torch.arange(1, len(angles) + 1)[:, None]
    assert isotropy.negative_margin(vectors) == pytest.approx(margin, abs=1e-9)


def test_neighbours_and_spearman_by_hand():
    angles = torch.tensor([0.0, 10, 30, 80]).deg2rad()
    space = Space(["a", "b", "c", "d"], torch.stack([angles.cos(), angles.sin()], 1))
    assert space.neighbours(2) == ["b", "a", "d"]
    Path("rated.txt").write_text("# a note\nA\tb\t9\nb\tc\t2\na\tc\t5\na\td\t1\na\tzebra\t3\n")
    assert space.agreement(read_ratings("rated.txt")) == pytest.approx((1 - 6 * 2 / (4 * 15), 4 / 5))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("official.txt", "word1\tword2\tPOS\tSimLex999\tconc\r\ncafé\tbar\tN\t7.5\t1\r\nowl\then\tN\t3\t2"),
        ("semicolons.csv", "My ratings;;\n\nWord 1;Word 2;Mean\ncafe\u0301;bar;7,5\n;;\nowl;hen;3\n"),
        ("wide.csv", "Ratings of 2020\ncafé,bar,７．５\nowl,hen,3\n"),
        ("spaces.txt", "café bar 7.5\nowl  hen 3\n"),
    ],
)
def test_ratings_as_people_save_them(name, text):
    Path(name).write_text(text, "utf-16", newline="")
    assert read_ratings(name) == [("café", "bar", 7.5), ("owl", "hen", 3)]


@pytest.mark.parametrize("row", ["owl,hen,n/a", "owl,hen,", "Total,,9"])
def test_a_row_without_a_rating_is_not_taken_for_a_header(row):
    Path("rated.csv").write_text(f"first,second,score\n{row}\nsea,lake,6\n")
    with pytest.raises(UserError, match="line 2"):
        read_ratings("rated.csv")


def test_the_public_ratings_are_read_whole():
    assert [len(read_ratings(shared("wordsim") / name)) for name in ("wordsim353.tsv", "simlex999.txt")] == [353, 999]


@pytest.mark.parametrize("arguments", [(), slow(("--data.tokenizer=char",)), ("--data.tokenizer=bpe",)])
@pytest.mark.usefixtures("no_pictures")
def test_exported_vectors_stand_beside_the_run(trained, arguments):
    run = trained("lstm", *arguments)
    nextword("export", "--ckpt_path", run, "--output=theirs.vec.gz")
    words, vectors = read_vectors("theirs.vec.gz")
    assert len(set(words)) == len(words)
    assert vectors.equal(load(run).task.lexicon.word_vectors())
    rows = probe(run, "Geometry", "--probe.vectors=theirs.vec.gz")["tables"]["word vectors"]
    ours, theirs = ([row["mean cosine"] for row in rows if row["vectors"] == name] for name in ("this run", "theirs"))
    assert ours == theirs != []


@given(st.lists(st.tuples(st.text("aé#1\u00a0今", min_size=1), st.integers(-999, 999)), min_size=1))
def test_vectors_read_back(tmp_path_factory, rows):
    words, vectors = [word for word, _ in rows], torch.tensor([[value / 7, 1.0] for _, value in rows])
    write_vectors(path := tmp_path_factory.mktemp("vectors") / "v.txt", words, vectors)
    assert (read_vectors(path)[0], read_vectors(path)[1].tolist()) == (words, vectors.tolist())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a 1 2\nb 1\n", "line 2"),
        ("a 1 2\nb 0.5 1 2\n", "line 2"),
        ("a 1 nan\n", "line 1"),
        ("3 2\na 1 2\n", r"\b3\b.*\b1\b"),
    ],
)
def test_damaged_vectors(text, message):
    Path("v.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_vectors("v.txt")


@pytest.mark.usefixtures("no_pictures")
def test_without_its_text_a_checkpoint_still_shows_its_vectors(trained):
    found = probe(trained("lstm"), "Geometry", "--data.path=gone")
    assert "mean_cosine" in found["numbers"]
    assert "gone" in found["notes"][0]


def test_counts_have_no_geometry(trained):
    assert mentions(refusal("probe", "--ckpt_path", trained("kneser-ney"), "--probe=Geometry"), "Geometry", "KneserNey")
