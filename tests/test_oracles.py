"""Each modern architecture equals another library's, on weights that are far from where they start."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional as F

from helpers import ROOT, plugin
from nextword_plugins.kernels import matrix_memory

T = 83


def shaken(module):
    for parameter in module.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    return module.eval()


def fill(module, weights):
    module.load_state_dict({name: value.detach() for name, value in weights.items()})
    return module.eval()


def assert_agree(ours, theirs, width):
    """In outputs and in the input's gradient. Ours also reads in pieces."""
    x, direction = torch.randn(2, T, width, requires_grad=True), torch.randn(2, T, width)
    expected, state, pieces = theirs(x), None, []
    for piece in x.split([30, 2, 1, 50], 1):
        output = ours(piece, state)
        state, pieces = output.state, [*pieces, output.hidden]
    assert expected.std() > 0.02
    for found in ours(x).hidden, torch.cat(pieces, 1):
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
        gradients = [torch.autograd.grad(y, x, direction, retain_graph=True)[0] for y in (found, expected)]
        torch.testing.assert_close(*gradients, atol=1e-4 * gradients[1].abs().max(), rtol=0)


def body(model):
    return lambda x: model(inputs_embeds=x, use_cache=False).last_hidden_state


def stacked(*layers):
    return torch.cat([layer.weight for layer in layers])


@pytest.mark.parametrize("kind", ["Llama", "Qwen3", "Mistral"])
def test_llama(kind):
    """Qwen3 is a Llama with QK-norm, and Mistral one with a sliding window."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"head_dim": 6, "num_hidden_layers": 2, "vocab_size": 5} | (
        {"sliding_window": 7} if kind == "Mistral" else {}
    )
    theirs = shaken(getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes)))
    weights = {"norm.weight": theirs.norm.weight}
    for index, block in enumerate(theirs.layers):
        a, f, attention = 2 * index, 2 * index + 1, block.self_attn
        weights |= {
            f"norms.{a}.weight": block.input_layernorm.weight,
            f"layers.{a}.project.weight": stacked(attention.q_proj, attention.k_proj, attention.v_proj),
            f"layers.{a}.merge.weight": attention.o_proj.weight,
            f"norms.{f}.weight": block.post_attention_layernorm.weight,
            f"layers.{f}.expand.weight": stacked(block.mlp.gate_proj, block.mlp.up_proj),
            f"layers.{f}.contract.weight": block.mlp.down_proj.weight,
        }
        if kind == "Qwen3":
            weights[f"layers.{a}.query_norm.weight"] = attention.q_norm.weight
            weights[f"layers.{a}.key_norm.weight"] = attention.k_norm.weight
    options = {"qk_norm": kind == "Qwen3", "window": sizes.get("sliding_window", T)}
    assert_agree(fill(plugin("Llama", key_heads=2, head_width=6, inner=48, **options)(32), weights), body(theirs), 32)


@pytest.mark.parametrize("reference", [False, True])
def test_mamba2(reference):
    sizes = {"num_heads": 4, "head_dim": 16, "state_size": 8, "n_groups": 1, "chunk_size": 8, "num_hidden_layers": 2}
    config = transformers.Mamba2Config(vocab_size=5, hidden_size=32, layer_norm_epsilon=1e-6, **sizes)
    theirs = shaken(transformers.Mamba2Model(config))
    weights = {"norm.weight": theirs.norm_f.weight}
    for index, block in enumerate(theirs.layers):
        mixer = block.mixer
        own = dict(
            zip(["gate.weight", "project.weight", "step.weight"], mixer.in_proj.weight.split([64, 80, 4]), strict=True)
        )
        own |= {"convolution.weight": mixer.conv1d.weight[:, 0].T, "convolution.bias": mixer.conv1d.bias}
        own |= {"decay.log_rate": mixer.A_log, "decay.bias": mixer.dt_bias, "skip": mixer.D}
        own |= {"norm.weight": mixer.norm.weight, "merge.weight": mixer.out_proj.weight}
        weights |= {f"norms.{index}.weight": block.norm.weight} | {f"layers.{index}.{k}": v for k, v in own.items()}
    assert_agree(fill(plugin("Mamba2", state_size=8, reference=reference)(32), weights), body(theirs), 32)


@pytest.mark.parametrize("reference", [False, True])
def test_gated_deltanet(reference):
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

    sizes = {f"linear_num_{name}_heads": 2 for name in ("key", "value")}
    sizes |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")}
    theirs = shaken(Qwen3NextGatedDeltaNet(transformers.Qwen3NextConfig(hidden_size=32, **sizes), 0))
    theirs.dt_bias.data -= 4  # or it would forget all at once
    q, k, v, z = theirs.in_proj_qkvz.weight.view(2, 4, 8, 32).transpose(0, 1).flatten(1, 2)  # stored head by head
    weights = {"project.weight": torch.cat([q, k, v]), "gate.weight": z, "merge.weight": theirs.out_proj.weight}
    weights |= {"rates.weight": theirs.in_proj_ba.weight[[0, 2, 1, 3]], "norm.weight": theirs.norm.weight}
    weights |= {"decay.log_rate": theirs.A_log, "decay.bias": theirs.dt_bias}
    weights |= {"convolution.weight": theirs.conv1d.weight[:, 0].T}
    assert_agree(
        fill(plugin("GatedDeltaNetLayer", heads=2, head_width=8, reference=reference)(32), weights), theirs, 32
    )


def test_gated_deltanet_with_negative_eigenvalues():
    sizes = {f"linear_num_{name}_heads": 2 for name in ("key", "value")} | {"linear_allow_neg_eigval": True}
    sizes |= {f"linear_{name}_head_dim": 8 for name in ("key", "value")}
    config = transformers.OlmoHybridConfig(hidden_size=32, num_attention_heads=4, **sizes)
    theirs = shaken(transformers.models.olmo_hybrid.modeling_olmo_hybrid.OlmoHybridGatedDeltaNet(config, 0))
    weights = {"project.weight": stacked(theirs.q_proj, theirs.k_proj, theirs.v_proj)}
    weights |= {"gate.weight": theirs.g_proj.weight, "merge.weight": theirs.o_proj.weight}
    weights |= {"rates.weight": stacked(theirs.b_proj, theirs.a_proj), "norm.weight": theirs.o_norm.weight}
    weights |= {"decay.log_rate": theirs.A_log, "decay.bias": theirs.dt_bias}
    weights |= {"convolution.weight": theirs.conv1d.weight[:, 0].T}
    ours = fill(plugin("GatedDeltaNetLayer", heads=2, head_width=8, negative_eigenvalues=True)(32), weights)
    ours.norm.eps = 1e-5
    assert_agree(ours, theirs, 32)


@pytest.mark.parametrize("reference", [False, True])
def test_mlstm(reference):
    config = transformers.xLSTMConfig(vocab_size=5, hidden_size=128, num_heads=2, num_hidden_layers=1, chunk_size=8)
    theirs = shaken(transformers.xLSTMModel(config))
    (block,) = theirs.blocks
    layer, ffn = block.mlstm_layer, block.ffn
    for small in layer.q, layer.k, layer.igate_preact, layer.fgate_preact:  # float32 cannot follow wilder gates
        small.weight.data /= 4
    weights = {
        "layers.0.project.weight": stacked(layer.q, layer.k, layer.v),
        "layers.0.output_gate.weight": layer.ogate_preact.weight,
        "layers.0.gates": stacked(layer.igate_preact, layer.fgate_preact),
        "layers.0.gate_bias": torch.cat([layer.igate_preact.bias, layer.fgate_preact.bias]),
        "layers.0.gain": layer.multihead_norm.weight,
        "layers.0.merge.weight": layer.out_proj.weight,
        "layers.1.expand.weight": stacked(ffn.proj_up_gate, ffn.proj_up),
        "layers.1.contract.weight": ffn.proj_down.weight,
        "norms.0.weight": block.norm_mlstm.weight,
        "norms.1.weight": block.norm_ffn.weight,
        "norm.weight": theirs.out_norm.weight,
    }
    ours = plugin("MLSTM", layers=1, heads=2, inner=ffn.up_proj_dim, reference=reference)(128)
    assert_agree(fill(ours, weights), body(theirs), 128)


@pytest.mark.parametrize("reference", [False, True])
def test_the_mlstm_block_of_2024_gives_its_authors_output_and_gradient(reference):
    golden = {name: torch.from_numpy(array) for name, array in np.load(ROOT / "tests/golden/xlstm.npz").items()}
    x, output, gradient = (golden.pop(name) for name in ("input", "output", "input_gradient"))
    layer = fill(plugin("XLSTMLayer", heads=2, chunk=4, reference=reference)(8), golden)
    first = layer(x.requires_grad_()[:, :6])
    ours = torch.cat([first.hidden, layer(x[:, 6:], first.state).hidden], 1)
    torch.testing.assert_close(ours, output, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(torch.autograd.grad(ours.square().sum(), x)[0], gradient, atol=1e-3, rtol=1e-3)


def test_the_mlstms_cell_equals_its_authors_kernel_in_float64():
    from mlstm_kernels.torch.chunkwise.native import mlstm_chunkwise__native_autograd

    q, k, v = torch.randn(3, 2, 2, 96, 8, dtype=torch.float64)
    i, f = 3 * torch.randn(2, 2, 2, 96, dtype=torch.float64)
    start = q.new_zeros(2, 2, 8, 9), q.new_zeros(2, 2)
    read, _, m = matrix_memory.chunked(q / 8**0.5, k, F.pad(v, (0, 1), value=1), i, F.logsigmoid(f), *start, 7)
    ours = read[..., :8] / (torch.maximum(read[..., 8:].abs(), (-m[..., None]).exp()) + 1e-6)
    torch.testing.assert_close(ours, mlstm_chunkwise__native_autograd(q, k, v, i, f, chunk_size=16), atol=1e-9, rtol=0)


@pytest.mark.parametrize("reference", [False, True])
def test_mingru(reference):
    from minGRU_pytorch import minGRU

    theirs = shaken(minGRU(16, expansion_factor=2))
    weights = {"project.weight": theirs.to_hidden_and_gate.weight, "merge.weight": theirs.to_out.weight}
    assert_agree(fill(plugin("MinGRULayer", expansion=2, reference=reference)(16), weights), theirs, 16)


@pytest.mark.parametrize("rounds", [0, 5])
def test_mogrifier(rounds):
    """That package gives all rounds one Q and one R, so ours are given the same, before torch's own cell."""
    from mogrifier import Mogrifier

    gating, cell = shaken(Mogrifier(16, iters=5)), nn.LSTMCell(16, 16)

    def theirs(inputs):
        h, c, hidden = torch.zeros(2, 16), torch.zeros(2, 16), []
        for x in inputs.unbind(1):
            x, h = gating(x, h) if rounds else (x, h)
            h, c = cell(x, (h, c))
            hidden.append(h)
        return torch.stack(hidden, 1)

    weights = {"weight_ih": cell.weight_ih, "weight_hh": cell.weight_hh, "bias": cell.bias_ih + cell.bias_hh}
    for index in range(rounds):
        weights |= (gating.R if index % 2 else gating.Q)[0].state_dict(prefix=f"rounds.{index}.")
    ours = plugin("Mogrifier", layers=1, rounds=rounds, capped=False)(16)
    assert_agree(fill(ours, {f"layers.0.{name}": value for name, value in weights.items()}), theirs, 16)


def test_a_capped_input_gate_keeps_the_mogrifiers_cell_within_one():
    cells = []
    for capped in True, False:
        ours = plugin("Mogrifier", layers=1, capped=capped)(8)
        ours.layers[0].bias.data.fill_(3)
        cells.append(ours(torch.randn(2, 40, 8)).state[0][1].abs().max())
    assert cells[0] <= 1 < 5 < cells[1]
