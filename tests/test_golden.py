"""ON-LSTM and Transformer-XL against the authors' programs; see golden/README.md."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from nextword_plugins.architectures.onlstm import ONLSTM
from nextword_plugins.architectures.transformer_xl import TransformerXL
from nextword_plugins.lexicons.adaptive import AdaptiveSoftmax
from nextword_plugins.lexicons.softmax import Softmax

pytestmark = [pytest.mark.golden, pytest.mark.parametrize("reference", [True, False], ids=["reference", "fast"])]

FOLDER = Path(os.environ.get("NEXTWORD_GOLDEN") or Path(__file__).parent / "golden").absolute()
CONFIGS = json.loads((FOLDER / "configs.json").read_text())


class Arrays:
    """One file, which remembers the arrays that no test has looked at yet."""

    def __init__(self, name):
        self.arrays = dict(np.load(FOLDER / f"{name}.npz", allow_pickle=False))
        self.unused = set(self.arrays)

    def __getitem__(self, name):
        self.unused.discard(name)
        return torch.tensor(self.arrays[name])

    def expect(self, name, ours):
        torch.testing.assert_close(ours, self[name], rtol=0, atol=1e-9, msg=lambda text: f"{name}: {text}")

    def load(self, parameters):
        """`parameters` maps the authors' names to those of our parameters that, stacked, make up each."""
        for name, parts in parameters.items():
            theirs = in_our_order(name, self[f"param.{name}"])
            for part, value in zip(parts, theirs.split([len(part) for part in parts]), strict=True):
                part.detach().copy_(value.view_as(part))

    def expect_gradients(self, parameters):
        for name, parts in parameters.items():
            gradients = [torch.zeros_like(part) if part.grad is None else part.grad for part in parts]
            self.expect(f"grad.param.{name}", in_our_order(name, torch.cat(gradients)))


def in_our_order(name, value):
    return value.flip(0) if name.startswith("crit.cluster_") else value  # the authors' gates run backwards


def onlstm(config, reference, prefix=""):
    width, *hidden = config["layer_sizes"]
    model = ONLSTM(width, config["chunk_size"], config["weight_drop"], reference, hidden=hidden).double().eval()
    names = {"ih.0.weight": "weight_ih", "ih.0.bias": "bias_ih", "hh.weight": "weight_hh", "hh.bias": "bias_hh"}
    return model, {
        f"{prefix}cells.{index}.{theirs}": [getattr(layer, ours)]
        for index, layer in enumerate(model.layers)
        for theirs, ours in names.items()
    }


@pytest.mark.parametrize("name", [n for n, c in CONFIGS.items() if "layer_sizes" in c and "n_token" not in c])
def test_onlstm_layers(name, reference):
    golden, (model, parameters) = Arrays(name), onlstm(CONFIGS[name], reference)
    golden.load(parameters)
    layers = range(len(model.layers))
    inputs = {key: golden[key].requires_grad_() for key in ["x", *(f"{s}0.{i}" for i in layers for s in "hc")]}
    for index, layer in enumerate(model.layers):
        layer.register_forward_hook(lambda _, __, out, i=index: golden.expect(f"out.{i}", out.hidden.transpose(0, 1)))

    output = model(inputs["x"].transpose(0, 1), tuple((inputs[f"h0.{i}"], inputs[f"c0.{i}"]) for i in layers))
    golden.expect("dist_forget", output.extras["distances"].permute(2, 1, 0))
    golden.expect("dist_input", output.extras["input_distances"].permute(2, 1, 0))
    loss = (golden["w_out"] * output.hidden.transpose(0, 1)).sum()
    for index, (h, c) in enumerate(output.state):
        golden.expect(f"hT.{index}", h)
        golden.expect(f"cT.{index}", c)
        loss = loss + (golden[f"w_c.{index}"] * c).sum()
    golden.expect("loss", loss)

    loss.backward()
    golden.expect_gradients(parameters)
    for key, value in inputs.items():
        golden.expect(f"grad.{key}", value.grad)
    assert not golden.unused


@pytest.mark.parametrize("name", [n for n, c in CONFIGS.items() if "layer_sizes" in c and "n_token" in c])
def test_onlstm_language_model(name, reference):
    config, golden = CONFIGS[name], Arrays(name)
    model, parameters = onlstm(config, reference, "rnn.")
    lexicon = Softmax(config["n_token"], config["layer_sizes"][0], config["layer_sizes"][-1]).double()
    golden.load(parameters | {"encoder.weight": [lexicon.embedding.weight], "decoder.bias": [lexicon.bias]})
    golden.expect("param.decoder.weight", lexicon.word_vectors())
    for index in [key.removeprefix("ids.") for key in golden.arrays if key.startswith("ids.")]:
        ids = golden[f"ids.{index}"]
        output = model(lexicon.embed(ids[None]))
        golden.expect(f"dist_forget.{index}", output.extras["distances"][0].T)
        golden.expect(f"nll.{index}", lexicon.nll(output.hidden[0, :-1], ids[1:]))
    assert not golden.unused


def transformer_xl(config, reference):
    model = (
        TransformerXL(
            config["d_model"],
            layers=config["n_layer"],
            heads=config["n_head"],
            head_width=config["d_head"],
            inner=config["d_inner"],
            memory=config["mem_len"],
            same_length=config["same_length"],
            clamp=config["clamp_len"] if config["clamp_len"] > 0 else None,
            pre_norm=config["pre_lnorm"],
            reference=reference,
        )
        .double()
        .eval()
    )
    parameters = {"r_w_bias": [model.content_bias], "r_r_bias": [model.distance_bias]}
    for index, (block, distance_key) in enumerate(zip(model.blocks, model.distance_keys, strict=True)):
        modules = {
            "dec_attn.qkv_net": [block.query, block.key_value],
            "dec_attn.r_net": [distance_key],
            "dec_attn.o_net": [block.merge],
            "dec_attn.layer_norm": [block.norm1],
            "pos_ff.CoreNet.0": [block.expand],
            "pos_ff.CoreNet.3": [block.contract],
            "pos_ff.layer_norm": [block.norm2],
        }
        for theirs, ours in modules.items():
            for kind, _ in ours[0].named_parameters():
                parameters[f"layers.{index}.{theirs}.{kind}"] = [getattr(module, kind) for module in ours]
    return model, parameters


def adaptive_softmax(config):
    lexicon = AdaptiveSoftmax(
        config["n_token"],
        config["d_model"],
        config["d_model"],
        cutoffs=config["cutoffs"],
        divisor=config["div_val"],
        embedding_width=config["d_embed"],
        tied=config["tie_weight"],
        tied_projections=config["tie_projs"],
    ).double()
    parameters = {f"word_emb.emb_projs.{c}": [projection] for c, projection in enumerate(lexicon.projections)}
    parameters |= {f"crit.out_projs.{c}": [projection] for c, projection in lexicon.output_projections.items()}
    if config["cutoffs"]:
        parameters |= {"crit.cluster_weight": [lexicon.gates], "crit.cluster_bias": [lexicon.gate_bias]}
    for c, table in enumerate(lexicon.tables):
        index = 0 if config["div_val"] == 1 else c  # the authors then keep all clusters in one table
        parameters.setdefault(f"word_emb.emb_layers.{index}.weight", []).append(table.weight)
        parameters.setdefault(f"crit.out_layers.{index}.bias", []).append(lexicon.biases[c])
        if not config["tie_weight"]:
            parameters.setdefault(f"crit.out_layers.{index}.weight", []).append(lexicon.output_tables[c])
    return lexicon, parameters


@pytest.mark.parametrize("name", [n for n, c in CONFIGS.items() if "d_model" in c])
def test_transformer_xl(name, reference):
    config, golden = CONFIGS[name], Arrays(name)
    (model, parameters), (lexicon, more) = transformer_xl(config, reference), adaptive_softmax(config)
    parameters |= more
    golden.load(parameters)
    for alias, owner in config["tied"].items():
        golden.expect(f"param.{alias}", torch.cat(parameters[owner]))
    sines = model.sinusoids(torch.tensor([1]), torch.zeros(config["d_model"], dtype=torch.float64))
    golden.expect("param.pos_emb.inv_freq", sines[0, 0, : config["d_model"] // 2].asin())

    tokens, state, hidden = golden["tokens"].T, None, []
    for index, segment in enumerate(tokens[:, :-1].split(config["segments"], 1)):
        output = model(lexicon.embed(segment), state)
        hidden.append(output.hidden)
        state = model.carry(output.state)
        if config["mem_len"]:
            golden.expect(f"mem.{index}", torch.stack(state[0]).transpose(1, 2))
    hidden = torch.cat(hidden, 1)
    nll = lexicon.nll(hidden, tokens[:, 1:])
    golden.expect("hidden", hidden.transpose(0, 1))
    golden.expect("nll", nll.T)
    golden.expect("logprob_last", lexicon.log_probs(hidden[:, -1]))
    golden.expect("loss", nll.mean())

    nll.mean().backward()
    golden.expect_gradients(parameters)
    assert not golden.unused
