"""The CRF against enumeration and pytorch-crf, and spans against seqeval."""

import math
from itertools import pairwise, product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nextword import UserError
from nextword_plugins.tasks.tagging.crf import CRF
from nextword_plugins.tasks.tagging.spans import Scheme

TAG_SETS = {
    "plain": ["NOUN", "VERB", "ADJ"],
    "BIO": ["O", "B-X", "I-X", "B-Y", "I-Y"],
    "BIOES": ["O", "B-X", "I-X", "E-X", "S-X"],
}


def crf_for(tags):
    scheme, ends = Scheme.of(tags), [*tags, None]
    crf = CRF(torch.tensor([[not scheme or scheme.may_follow(a, b) for b in ends] for a in ends])).double()
    torch.nn.init.normal_(crf.transitions)
    return crf


def well_formed(tags, name):
    """Independently of the scheme's rules: every tag but O lies in a span that seqeval finds."""
    from seqeval.scheme import IOB2, IOBES, Entities

    found = Entities([tags], IOBES if name == "BIOES" else IOB2).entities[0]
    return sum(span.end - span.start for span in found) == sum(tag != "O" for tag in tags)


@pytest.mark.parametrize("name", TAG_SETS)
def test_it_equals_enumeration(name):
    tags, lengths = TAG_SETS[name], [4, 1, 3]
    crf, edge = crf_for(tags), len(tags)
    emissions = (3 * torch.randn(3, 4, len(tags), dtype=torch.float64)).requires_grad_()
    gold, expected, best = torch.full((3, 4), -100), [], []
    for row, length in enumerate(lengths):
        scores = {}
        for path in product(range(len(tags)), repeat=length):
            if name == "plain" or well_formed([tags[tag] for tag in path], name):
                moves = sum(crf.transitions[pair] for pair in pairwise([edge, *path, edge]))
                scores[path] = moves + emissions[row, range(length), path].sum()
        chosen = list(scores)[len(scores) // 2]
        gold[row, :length] = torch.tensor(chosen)
        expected.append(torch.stack(list(scores.values())).logsumexp(0) - scores[chosen])
        best.append(list(max(scores, key=scores.get)))

    nll, inputs = crf.nll(emissions, gold, gold >= 0), [emissions, crf.transitions]
    torch.testing.assert_close(nll, torch.stack(expected))
    torch.testing.assert_close(torch.autograd.grad(nll.sum(), inputs), torch.autograd.grad(sum(expected), inputs))
    assert [path[:n] for path, n in zip(crf.viterbi(emissions, gold >= 0).tolist(), lengths, strict=True)] == best


def test_it_equals_pytorch_crf():
    import torchcrf

    ours, theirs = crf_for(list("acdfgh")), torchcrf.CRF(6, batch_first=True).double()
    theirs.transitions.data = ours.transitions[:-1, :-1]
    theirs.start_transitions.data, theirs.end_transitions.data = ours.transitions[-1, :-1], ours.transitions[:-1, -1]
    emissions, tags = torch.randn(5, 30, 6, dtype=torch.float64), torch.randint(6, (5, 30))
    mask = torch.arange(30) < torch.tensor([[30], [1], [17], [2], [29]])
    torch.testing.assert_close(ours.nll(emissions, tags, mask), -theirs(emissions, tags, mask, "none"))
    paths = [path[real].tolist() for path, real in zip(ours.viterbi(emissions, mask), mask, strict=True)]
    assert paths == theirs.decode(emissions, mask)


def test_padding_is_no_tag_and_a_mask_may_have_no_holes():
    crf, emissions, tags = CRF(torch.ones(4, 4, dtype=torch.bool)), torch.zeros(1, 3, 3), torch.tensor([[0, 2, -100]])
    assert crf.nll(emissions, tags, tags >= 0).item() == pytest.approx(2 * math.log(3))
    assert crf.nll(emissions.half(), tags, tags >= 0).item() == pytest.approx(2 * math.log(3))
    with pytest.raises(UserError, match="holes"):
        crf.nll(emissions, tags, torch.tensor([[True, False, True]]))


@pytest.mark.parametrize(("letters", "theirs"), [("BI", "IOB2"), ("BIES", "IOBES"), ("BILU", "BILOU")])
@given(data=st.data())
def test_span_scores_equal_seqevals_strict_mode(letters, theirs, data):
    import seqeval.scheme
    from seqeval.metrics import f1_score, precision_score, recall_score

    tag = st.sampled_from(["O", *(f"{letter}-{kind}" for letter in letters for kind in ("X", "long-name"))])
    word = st.one_of(st.tuples(tag, tag), tag.map(lambda same: (same, same)))
    sentences = data.draw(st.lists(st.lists(word, min_size=1, max_size=15), min_size=1, max_size=8))
    gold, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    ours = Scheme(letters).scores(gold, predicted)[None]
    for name, score in {"f1": f1_score, "precision": precision_score, "recall": recall_score}.items():
        expected = score(gold, predicted, mode="strict", scheme=getattr(seqeval.scheme, theirs), zero_division=0)
        assert ours[name] == pytest.approx(100 * expected)


def test_an_ill_formed_span_earns_nothing():
    assert Scheme("BI").scores([["B-X", "I-X"]], [["I-X", "I-X"]])[None]["f1"] == 0


@pytest.mark.parametrize(
    ("tags", "name"),
    [("NOUN VERB", None), ("IN I B-X", None), ("O", None), ("O I-X", "BIO"), ("B M E S", "BMES"), ("U-X", "BILOU")]
    + [(tags, None) for tags in ("E O", "S O", "I O", "B O", "B S", "I E", "L U")]
    + [("B I O", "BIO"), ("B E I O S", "BIOES"), ("B I L O U", "BILOU")],  # as stored taggers have them
)
def test_the_tags_say_their_scheme(tags, name):
    assert getattr(Scheme.of(tags.split()), "name", None) == name
