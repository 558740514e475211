import itertools
import math
from pathlib import Path

import pytest
import torch

from helpers import BACKBONES, TINY, alternating, built_model, mentions, nextword, refusal
from nextword import Model, UserError, load
from nextword.decoding import Cursor, Sampler, beam_search, sample

PROBS = torch.tensor([0.1, 0.5, 0.15, 0.25])


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        (Sampler(), PROBS),
        (Sampler(temperature=0), [0, 1, 0, 0]),
        (Sampler(temperature=1e-30), [0, 1, 0, 0]),
        (Sampler(temperature=0.5), PROBS**2 / (PROBS**2).sum()),
        (Sampler(top_k=2), [0, 2 / 3, 0, 1 / 3]),
        (Sampler(top_k=99), PROBS),
        (Sampler(top_p=0.8), [0, 5 / 9, 1.5 / 9, 2.5 / 9]),
        (Sampler(top_p=0.01), [0, 1, 0, 0]),
    ],
)
def test_sampling_frequencies(sampler, expected):
    found, expected = (sampler(PROBS.log().expand(20_000, 4)).bincount(minlength=4) / 20_000, torch.as_tensor(expected))
    assert found.tolist() == pytest.approx(expected.tolist(), abs=0.012)
    assert (found == 0).equal(expected == 0)


def test_generation_draws_from_the_vocabulary_not_the_hidden_units():
    model = built_model(width=4, size=20)
    model.lexicon.bias.data[17] = 30
    assert Model(model).generate(max_tokens=3) == "w17 w17 w17"


@pytest.mark.parametrize(("backbone", "length_penalty"), alternating(BACKBONES, [0, 1]))
def test_a_wide_beam_equals_exhaustive_search(backbone, length_penalty):
    model, prompt = built_model(backbone, size=4, init_range=0.7), [3, 1]
    scored = []
    for length in 1, 2, 3:
        for path in itertools.product(range(4), repeat=length):
            if 3 not in path[:-1] and (path[-1] == 3 or length == 3):
                hidden = Cursor(model, 3).read(torch.tensor([[*prompt, *path[:-1]]]))[0, 1:]
                scored.append(
                    (-model.lexicon.nll(hidden, torch.tensor(path)).sum().item() / length**length_penalty, list(path))
                )
    found = beam_search(Cursor(model, 3), torch.tensor(prompt), 3, 64, stop=3, length_penalty=length_penalty)
    assert [hypothesis.tokens for hypothesis in found] == [path for _, path in sorted(scored, reverse=True)]
    assert found[0].score == pytest.approx(max(scored)[0], abs=1e-5)


def test_search_goes_on_past_the_first_finished_hypotheses():
    class Table:  # tokens: end, a, b
        def next_log_probs(self, tokens):
            return torch.tensor([[0.3, 0.7, 0], [0.2, 0, 0.8], [1, 0, 0]])[tokens[:, -1]].log()

        def select(self, rows):
            pass

    best = beam_search(Table(), torch.tensor([0]), 10, 2, stop=0)[0]
    assert (best.tokens, math.exp(best.score)) == ([1, 2, 0], pytest.approx(0.56))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_greedy_decoding_follows_the_model_past_its_context(backbone):
    model = built_model(backbone, init_range=0.7)
    (drawn,) = sample(Cursor(model, 6), torch.tensor([[11, 2]]), 40, Sampler(0))
    hidden = Cursor(model, 6).read(torch.tensor([[11, 2, *drawn[:-1]]]))
    assert model.lexicon.log_probs(hidden)[0, 1:].argmax(-1).tolist() == drawn
    assert beam_search(Cursor(model, 6), torch.tensor([11, 2]), 40, 1)[0].tokens == drawn


@pytest.mark.parametrize("config", TINY)
def test_every_starter_generates(config, trained):
    model = load(trained(config))
    options = {"max_tokens": 30, "top_p": 0.9, "allow_unknown": False}
    text = model.generate("Zebras and the", seed=1, **options)
    assert text.startswith("Zebras and the")
    assert set(text.split()[3:]) <= set(model.task.tokenizer.tokens) - {"<unk>"}
    assert (
        text
        == model.generate("Zebras and the", seed=1, **options)
        != model.generate("Zebras and the", seed=2, **options)
    )
    assert len(set(model.generate_many(2, beams=3, max_tokens=5, single_line=True))) == 2


def test_the_command(trained):
    run = ["generate", "--ckpt_path", trained("kneser-ney"), "--prompt", "the owl"]
    assert nextword(*run, "--greedy=true") == nextword(*run, "--temperature=0") == nextword(*run, "--beams=1")
    assert nextword(*run, "--greedy") == nextword(*run, "--top_k=1")
    assert nextword(*run, "--seed=3") == load(trained("kneser-ney")).generate("the owl", seed=3) + "\n"
    assert nextword(*run) != nextword(*run)
    assert len(nextword(*run, "--count=4", "--single_line=true").splitlines()) == 4
    assert "\x1b" not in nextword(*run, "--prompt=\x1b[2J")
    assert "top_p" in refusal(*run, "--top_p=2")
    assert mentions(refusal(*run, "--beams=2", "--top_k=3").lower(), "beam", "top_k")


def parrot(kind, line):
    Path("text.txt").write_text(f"{line}\n" * 60, "utf-8")
    nextword("fit", "--config=kneser-ney", "--data.path=text.txt", "--data.tokenizer", kind, "--run_dir=run")
    return load("run")


@pytest.mark.parametrize("kind", ["word", "char", "byte", "bpe"])
def test_space_after_a_prompt_ends_its_word_and_stays_as_typed(kind):
    model = parrot(kind, "the owl hunts at night")
    for options in {"greedy": True, "single_line": True}, {"beams": 3, "single_line": True}:
        for gap in " ", "   ", "\t", "\u00a0":
            assert model.generate(f"the owl{gap}", **options) == f"the owl{gap}hunts at night"
        assert model.generate(" ", **options) == " the owl hunts at night"
        assert model.generate("the owl hunts at night\n ", **options).endswith("night\n the owl hunts at night")


@pytest.mark.parametrize("options", [{"greedy": True}, {"beams": 2}])
def test_the_word_before_a_typed_space_does_not_go_on(options):
    model = parrot("bpe", "the owl's nest")
    assert model.generate("the owl", max_tokens=1, **options) == "the owl'"
    assert "'" not in model.generate("the owl ", max_tokens=1, **options)


def test_a_sample_holds_whole_characters_only():
    model = parrot("byte", "今天下雨")
    assert [model.generate("今天", greedy=True, max_tokens=n) for n in (2, 4, 6)] == ["今天", "今天下", "今天下雨"]
    noise = "".join(model.generate_many(5, temperature=100, max_tokens=200, seed=0))
    assert len(noise) > 300 and "\ufffd" not in noise


def test_unk_is_drawn_only_if_it_is_allowed(trained):
    model = load(trained("kneser-ney", "--data.vocabulary_size=3"))
    assert "<unk>" in model.generate(seed=0, allow_unknown=True)
    for options in {"seed": 0}, {"greedy": True}, {"beams": 2}, {"temperature": float("inf")}, {"temperature": 1e-320}:
        assert "<unk>" not in model.generate(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"greedy": True, "temperature": 0.5},
        {"greedy": True, "top_k": 2},
        {"temperature": 0, "top_p": 0.5},
        {"greedy": True, "count": 2},
        {"length_penalty": 1.0},
        {"beams": 2, "length_penalty": 1e9},
        {"seed": 10**23},
        {"count": 10**23},
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(options):
    with pytest.raises(UserError, match=[*options][-1]):
        Model(built_model()).generate_many(**options)
