"""Every shipped config builds, and the published ones have the authors' sizes."""

import pytest
import torch

from helpers import OVERLAYS, ROOT, slow
from nextword import Supervised, Task
from nextword.config import configs
from nextword.config.parser import Parser, as_arguments
from nextword.data.base import Data
from nextword.data.tokenizers import Word

VOCABULARIES = {"wikitext-2": 33_278, "wikitext-103": 267_735, "enwik8": 204, "text8": 27, "lm1b": 793_471}
AUTHORS = {
    "ptb/onlstm": 25_232_180,
    "wikitext-103/transformer-xl-base": 151_107_538,
    "enwik8/transformer-xl-base": 41_055_436,
    "enwik8/transformer-xl-large": 277_231_820,
}
MILLIONS = {
    "ptb/zaremba-large": 66,
    "ptb/awd-lstm": 24,
    "ptb/awd-lstm-cosreg": 24,
    "ptb/transformer-xl": 24,
    "wikitext-2/awd-lstm": 34,
    "wikitext-103/transformer-xl-large": 285,
    "lm1b/transformer-xl-base": 358,
}


def parse(name, at_test=False):
    starter = configs.read("llama") if name in OVERLAYS else []
    parser, files = Parser(), [*starter, *configs.read(name)]
    parser.add_argument("--config", action="config")
    parser.add_subclass_arguments(Task, "model")
    parser.add_subclass_arguments(Data, "data")
    parts = [{key: file[key] for key in ("model", "data") if key in file} for file in files]
    options = [file["at_test"] for file in files if at_test and "at_test" in file]
    return parser.instantiate(
        parser.parse_args(as_arguments([{"data": "TextData"}, *parts], options[-1] if options else None))
    )


CONFIGS = [*configs.shipped(), *map(str, sorted(ROOT.glob("configs/studies/configs/*.yaml")))]
LARGE = ("enwik8/", "lm1b/", "text8/", "wikitext-103/")


@pytest.mark.parametrize("name", [slow(name) if name.startswith(LARGE) else name for name in CONFIGS])
def test_it_builds(name, tmp_path):
    parts = parse(name, at_test=True)
    model, size = parts.model, VOCABULARIES.get(str(parts.data.path), 10_000)
    if isinstance(model, Supervised):
        model.attach(model.data_class.example(tmp_path))
    else:
        # torch lists the functions that make tensors once, and may have done so while transformers had patched one.
        torch.utils._device._device_constructors.cache_clear()
        with torch.device("meta"):
            model.build(Word(["\n", *map(str, range(size - 1))]))
    count = sum(parameter.numel() for parameter in model.parameters())
    assert count >= size or all(member in CONFIGS for member in model.configs)  # an ensemble is empty until `fit`
    if name in AUTHORS:
        assert count == AUTHORS[name]
    if name in MILLIONS:
        assert round(count / 1e6) == MILLIONS[name]


def test_an_extending_recipe_keeps_what_it_does_not_change():
    parts = parse("wikitext-2/awd-lstm-cosreg")
    assert (parts.data.path, parts.data.batch_size, parts.data.segment) == ("wikitext-2", 80, 70)
    assert "CosReg" in [type(regularizer).__name__ for regularizer in parts.model.regularizers]
    assert parts.model.make_optimizer([torch.zeros(1)]).defaults["weight_decay"] == 1.2e-6
    assert [dropout.rate for dropout in parts.model.make_backbone(4).dropouts] == [0.65, 0.2, 0.2, 0.4]


@pytest.mark.parametrize(("corpus", "rate"), [("wikitext-103", 2.5e-4), ("lm1b", 1e-4)])
def test_the_large_recipes_start_as_the_authors_tensorflow_scripts_do(corpus, rate):
    model = parse(f"{corpus}/transformer-xl-large").model
    backbone = model.make_backbone(64, layers=2, inner=64)
    lexicon = model.make_lexicon(400, 256, 256, cutoffs=[100, 200])
    assert backbone.content_bias.shape[:2] == backbone.distance_bias.shape[:2] == (2, 16)
    spreads = [backbone.blocks[0].query.weight, backbone.content_bias, lexicon.tables[0].weight, lexicon.projections[0]]
    assert [each.std().item() for each in spreads] == pytest.approx([0.005, 0.005, 0.005, 0.01], rel=0.1)
    assert (model.make_optimizer([torch.zeros(1)]).defaults["lr"], model.schedule.floor) == (rate, 0.01)
