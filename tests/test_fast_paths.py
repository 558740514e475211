"""Each fast path against its plain reference, gradients too."""

import copy
import shutil
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import nextword_plugins.kernels
from helpers import BACKBONES, TINY, built_model, new_model, nextword, plugin, process, slow, weights
from nextword import Batch, diagnostics, registry
from nextword.config import catalogue
from nextword.contracts import lexicon as lexicon_contract
from nextword.data.tokenizers import Word
from nextword.decoding import Cursor
from nextword_plugins.architectures.onlstm import recurrence
from nextword_plugins.architectures.transformer_xl import attention
from nextword_plugins.kernels import cross_entropy, onlstm, products, relative_attention, window_attention
from nextword_plugins.kernels.append import append
from nextword_plugins.kernels.compiled import compiled
from nextword_plugins.kernels.dropout import dropout
from nextword_plugins.kernels.norm import rms_norm


def leaves(*shapes, dtype=torch.float64, scale=1.0):
    return [(torch.randn(shape, dtype=dtype) * scale).requires_grad_() for shape in shapes]


def assert_agree(fast, plain, inputs, **tolerance):
    """The outputs, and the gradients of one random mixture of them."""
    mixture = [torch.randn_like(output) for output in plain]
    found, expected = ([*outputs, *torch.autograd.grad(outputs, inputs, mixture)] for outputs in (fast, plain))
    torch.testing.assert_close(found, expected, **tolerance)


@given(rows=st.integers(0, 20), words=st.integers(1, 9), outputs=st.sampled_from([[0], [1], [0, 1]]))
def test_chunked_cross_entropy(rows, words, outputs):
    inputs, targets = leaves((rows, 3), (words, 3), (words,)), torch.randint(words, (rows,))
    nll = F.cross_entropy(F.linear(*inputs), targets, reduction="none")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cross_entropy, "CHUNK", 1)
        patch.setattr(cross_entropy, "MIN_ROWS", 4)
        patch.setattr(cross_entropy, "ROUND", 3)
        fast = cross_entropy.cross_entropy(*inputs, targets)
        assert_agree([fast[i] for i in outputs], [(nll, nll.sum())[i] for i in outputs], inputs)


@torch.no_grad()
def test_onednn_products():
    x, weight, bias = torch.randn(200, 6)[:, ::2], torch.randn(20_000, 3), torch.randn(20_000)
    torch.testing.assert_close(products.linear(x, weight, bias), F.linear(x, weight, bias))
    layer, few = products.Linear(600, 500).eval(), torch.randn(2, 3, 600)
    for _ in range(2):  # the packed copy must follow the weight
        layer.weight.mul_(2)
        torch.testing.assert_close(layer(few), F.linear(few, layer.weight, layer.bias))
    torch.testing.assert_close(copy.deepcopy(layer)(few[0, :1]), layer(few)[0, :1])
    for rows in 1, 200:
        torch.testing.assert_close(products.repeated_linear(weight, 99)(x[:rows]), x[:rows] @ weight.T)


def test_cross_entropy_under_autocast_and_with_a_huge_gap():
    inputs, targets = leaves((300, 8), (50, 8), (50,), dtype=torch.float32, scale=0.3), torch.randint(50, (300,))
    plain = F.cross_entropy(F.linear(*inputs), targets)
    with torch.autocast("cpu", torch.bfloat16):
        fast = cross_entropy.cross_entropy(*inputs, targets)[1] / 300
    assert_agree([fast], [plain], inputs, atol=1e-3, rtol=1e-2)
    gap = cross_entropy.cross_entropy(torch.zeros(1, 1), torch.zeros(2, 1), torch.tensor([800.0, 0]), torch.tensor([1]))
    assert gap[1] == 800


@pytest.mark.parametrize("lexicon", [plugin("Softmax"), plugin("AdaptiveSoftmax", divisor=2, zipf_bias=True)])
def test_a_lexicons_losses_and_its_chunks_agree_with_its_distribution(lexicon, monkeypatch):
    monkeypatch.setattr(lexicon_contract, "LOGITS", 50)
    part, (hidden,), targets = built_model(lexicon=lexicon).lexicon.double(), leaves((30, 8)), torch.arange(30) % 12
    inputs = [hidden, *(p for name, p in part.named_parameters() if not name.startswith("projections.0"))]
    for fast in part.losses(hidden, targets)[1], lexicon_contract.Lexicon.nll(part, hidden, targets).sum():
        assert_agree([fast], [F.nll_loss(part.log_probs(hidden), targets, reduction="sum")], inputs)


class Largest(TorchDispatchMode):
    """The number of values in the largest tensor that any operation returns."""

    size = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
        return result


@pytest.mark.parametrize("lexicon", ["Softmax", "AdaptiveSoftmax"])
def test_no_step_holds_the_logits_of_the_whole_batch(lexicon, monkeypatch):
    monkeypatch.setattr(cross_entropy, "CHUNK", 1)
    monkeypatch.setattr(cross_entropy, "MIN_ROWS", 128)
    monkeypatch.setattr(lexicon_contract, "LOGITS", 128 * 2000)
    model, batch = built_model(lexicon=plugin(lexicon), size=2000), Batch.of([[1999] * 64] * 32, bos=1999)
    with Largest() as largest:
        output = model.predict(batch, None)
        (output.total + plugin("LabelSmoothing")().penalty(model, output)).backward()
    assert 0 < largest.size <= 128 * 2000 == batch.size * 2000 / 16


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-5)])
@pytest.mark.parametrize(("B", "T", "K", "C", "spread"), [(1, 1, 1, 1, 0.3), (3, 20, 7, 5, 0.3), (2, 3, 4, 10, 30)])
def test_fused_onlstm(B, T, K, C, spread, dtype, tolerance):
    H, G = K * C, 2 * K + 4 * K * C
    inputs = [
        *leaves((B, T, 6), (B, H), (B, H), (G, 6), (G, H), dtype=dtype, scale=0.3),
        *leaves((G,), dtype=dtype, scale=spread),
    ]
    assert_agree(
        onlstm.fused_recurrence(*inputs, 0.7), recurrence(*inputs, 0.7), inputs, atol=tolerance, rtol=tolerance
    )


def test_the_fused_onlstm_does_not_hide_a_nan():
    backbone = plugin("ONLSTM", layers=1, chunk_size=2)(4)
    backbone.layers[0].bias_ih.data[5] = torch.nan
    assert backbone(torch.zeros(1, 2, 4)).hidden.isnan().any()


def test_without_numba_onlstm_falls_back_with_one_message(monkeypatch):
    backbone, x = plugin("ONLSTM", chunk_size=2)(4), torch.randn(2, 3, 4)
    fused = backbone(x).hidden
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "nextword_plugins.kernels.onlstm_gates")
    monkeypatch.delattr(nextword_plugins.kernels, "onlstm_gates")
    compiled.cache_clear()
    try:
        with diagnostics.collect() as messages:
            torch.testing.assert_close([backbone(x).hidden, backbone(x).hidden], [fused, fused])
    finally:
        compiled.cache_clear()
    assert len(messages) == 1 and "Numba" in messages[0]


@given(
    B=st.integers(1, 2),
    T=st.sampled_from([1, 1, 3, 4, 9]),
    m=st.integers(0, 6),
    reach=st.sampled_from([None, 1, 2, 5, 30]),
    clamp=st.sampled_from([1, 4, 99]),
)
def test_blocked_attention(B, T, m, reach, clamp):
    inputs = leaves((B, 2, T, 3), (B, 2, T, 3), (B, 2, m + T, 3), (B, 2, m + T, 3), (1, 2, min(m + T, clamp) + 1, 3))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(relative_attention, "BLOCK", 4)
        assert_agree([relative_attention.blocked_attention(*inputs, reach, 0)], [attention(*inputs, reach, 0)], inputs)
        with torch.no_grad():
            torch.testing.assert_close(
                relative_attention.blocked_attention(*inputs, reach, 0), attention(*inputs, reach, 0)
            )


@pytest.mark.parametrize("reach", [None, 13, 14, 20, 25])
@pytest.mark.parametrize("T", [1, 5, 19])
def test_keys_beyond_the_clamp_are_attended_to_apart(reach, T, monkeypatch):
    inputs = leaves((2, 2, T, 3), (2, 2, T, 3), (2, 2, 20 + T, 3), (2, 2, 20 + T, 3), (1, 2, 5, 3))
    calls, apart = [], relative_attention._near_and_far
    monkeypatch.setattr(relative_attention, "_near_and_far", lambda *given: calls.append(1) or apart(*given))
    monkeypatch.setattr(relative_attention, "BLOCK", 4)
    with torch.no_grad():
        ours = relative_attention.blocked_attention(*inputs, reach, 0)
        torch.testing.assert_close(ours, attention(*inputs, reach, 0), atol=1e-12, rtol=0)
    assert calls


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2), st.integers(1, 3), st.booleans()), max_size=30))
def test_append_is_concatenation_and_spoils_no_earlier_result(moves):
    history = [(torch.zeros(2, 4, 3), torch.zeros(2, 4, 3))]
    for back, forgotten, added, first_row in moves:
        ours, plain = (t[: 1 if first_row else 2, forgotten:] for t in history[max(0, len(history) - 1 - back)])
        new = torch.randn(len(ours), added, 3)
        history.append((append(ours, new), torch.cat([plain, new], 1)))
    assert all(ours.equal(plain) for ours, plain in history)


def test_append_uses_the_room_that_it_left():
    first = append(torch.zeros(1, 4, 3), torch.ones(1, 1, 3))
    assert append(first[:, 1:].detach(), torch.ones(1, 1, 3)).data_ptr() == first[:, 1:].data_ptr()


@pytest.mark.parametrize("settings", [{}, {"same_length": True, "clamp": 3, "pre_norm": True}])
def test_transformer_xls_caches_follow_the_weights(settings):
    fast, plain = (
        built_model("TransformerXL", settings={"memory": 5, "reference": r} | settings, init_range=0.5)
        for r in (False, True)
    )
    tokens = torch.randint(12, (2, 150))
    with torch.no_grad():
        for segment in 1, 7, 150:
            fast.backbone.distance_keys[0].weight.normal_()
            plain.load_state_dict(fast.state_dict())
            torch.testing.assert_close(
                Cursor(fast, segment).read(tokens), Cursor(plain, segment).read(tokens), atol=1e-4, rtol=0
            )


@pytest.mark.parametrize(
    "settings", [slow({"memory": 0}), {"memory": 6, "same_length": True, "clamp": 3, "pre_norm": True}, slow({})]
)
def test_one_token_at_a_time_equals_the_reference(settings):
    settings = {"heads": 3, "head_width": 7, "inner": 70, **settings}
    fast, plain = (
        built_model("TransformerXL", width=256, settings={"reference": r, **settings}, init_range=0.3)
        for r in (False, True)
    )
    plain.load_state_dict(fast.state_dict())
    tokens, cursor = torch.randint(12, (1, 30)), Cursor(fast, 4)
    fast.backbone.blocks[0].merge.register_forward_hook(lambda *_: pytest.fail("the kernel was not used"))
    with torch.no_grad():
        ours = torch.cat([cursor.read(token) for token in tokens.split(1, 1)], 1)
        torch.testing.assert_close(ours, Cursor(plain, 4).read(tokens), atol=1e-4, rtol=1e-4)
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize("rate", [0.01, 0.45])
def test_dropout_has_torchs_distribution_and_gradient(rate):
    x = torch.ones(50_001, 4, requires_grad=True)
    ours, theirs = dropout(x, rate), F.dropout(x, rate)
    assert ours.unique().tolist() == pytest.approx(theirs.unique().tolist(), rel=1e-4)
    assert (ours == 0).float().mean(0).tolist() == pytest.approx([rate] * 4, abs=4 * (rate / 50_000) ** 0.5)
    assert (ours.T.corrcoef() - torch.eye(4)).abs().max() < 0.02
    assert torch.autograd.grad(ours.sum(), x)[0].equal(ours)
    assert dropout(x, rate, training=False).equal(x)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_state_stays_the_same_size_over_a_long_stream(backbone):
    def size(state):
        return (
            sum(map(size, state))
            if isinstance(state, tuple)
            else 0
            if state is None
            else state.untyped_storage().nbytes()
        )

    cursor, sizes = Cursor(built_model(backbone), 8), []
    with torch.no_grad():
        for length in 43, 400:
            cursor.read(torch.zeros(1, length).long())
            sizes.append(size(cursor.state))
    assert 0 < sizes[1] <= 1.3 * sizes[0]  # a cache has some room to spare


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_training_step_never_reads_a_value_back(backbone):
    """The meta device has shapes and no values, so whatever would make the host wait for a GPU fails on it."""
    names = ["CosReg", "AR", "TAR", "EmbeddingDropout", "LabelSmoothing"]
    model = new_model(backbone, settings={"dropout": 0.1}, regularizers=[plugin(name)() for name in names])
    model.build(Word(["a", "b", "\n"]))
    batch = Batch.of([[0, 1, 2], [2]], bos=2).to("meta")
    model.to("meta").on_train_batch_start(batch, 0)
    model.training_step(batch).backward()
    trainer = type("Trainer", (), {"precision_plugin": None})
    plugin("GradientClipping")().on_before_optimizer_step(trainer, model, torch.optim.SGD(model.parameters()))
    assert all(parameter.grad.is_meta for parameter in model.parameters())


@pytest.mark.skipif(not shutil.which("c++"), reason="torch.compile needs a C++ compiler on a CPU")
@pytest.mark.thorough
def test_compile_trains_the_same_model(corpus, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(Path("inductor").absolute()))
    options = [
        *TINY["transformer-xl"],
        "--data.path",
        corpus,
        "--model.backbone.dropout=0",
        "--model.backbone.layers=1",
    ]
    options += [
        "--model.backbone.memory=8",
        "--trainer.max_steps=3",
        "--trainer.limit_val_batches=0",
        "--model.optimizer=SGD",
        "--model.optimizer.lr=1",
    ]
    nextword("fit", *options, "--run_dir=eager")
    process("fit", *options, "--run_dir=compiled", "--compile")
    assert list(Path("inductor").rglob("*.so"))
    torch.testing.assert_close(weights("compiled/last.ckpt"), weights("eager/last.ckpt"))


def test_plugins_read_from_source_are_described_as_when_imported():
    for name, (entry,) in registry.installed().items():
        imported = registry.load(name)
        summary = f"torch.optim.{name}." if entry.module == "torch.optim" else imported.__doc__.partition("\n")[0]
        assert catalogue.describe(entry) == (catalogue.kind(imported), summary)


@pytest.mark.parametrize("command", ["--help", "plugins", "configs"])
def test_listing_does_not_import_torch(command, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in process(command).stderr.splitlines()}
    assert "nextword.errors" in imported
    assert not imported & {"torch", "numpy"}


@pytest.mark.parametrize("shapes", [[(2, 3, 5, 4), (2, 3, 4, 6)], [(2, 1, 5, 4), (2, 3, 4, 6)], [(2, 5, 4), (4, 6)]])
def test_large_products_keep_float32_and_the_callers_setting(shapes, monkeypatch):
    monkeypatch.setattr(products, "LARGE", 1)
    if not torch.cpu.get_capabilities().get("amx_bf16"):  # where the path would round, it must not be chosen
        monkeypatch.setattr(products, "prefers_onednn", lambda: True)
    a, b = leaves(*[(*shape[:-2], 8 * shape[-2], 8 * shape[-1]) for shape in shapes], dtype=torch.float32)
    assert_agree([products.matmul(a, b)], [a @ b], [a, b], atol=1e-4, rtol=1e-5)
    weight, bias = leaves((9, 32), (9,), dtype=torch.float32)
    assert_agree(
        [products.linear(a, weight, bias).relu_()],
        [F.linear(a, weight, bias).relu()],
        [a, weight, bias],
        atol=1e-4,
        rtol=1e-5,
    )
    assert torch.backends.mkldnn.matmul.fp32_precision != "bf16"


def test_rms_norm():
    x, gain = leaves((3, 5, 7), (7,))
    assert_agree([rms_norm(x.transpose(0, 1), gain, 0.1)], [F.rms_norm(x.transpose(0, 1), [7], gain, 0.1)], [x, gain])


@given(T=st.integers(1, 12), past=st.integers(0, 9), window=st.integers(1, 15), groups=st.sampled_from([1, 2, 4]))
def test_blocked_window_attention(T, past, window, groups):
    inputs, places = leaves((2, 4, T, 3), *[(2, groups, past + T, 3)] * 2), torch.arange(past + T)
    visible = (places[-T:, None] >= places) & (places[-T:, None] - places < window)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(window_attention, "BLOCK", 5)
        fast = window_attention.blocked_attention(*inputs, visible, window)
    assert_agree([fast], [F.scaled_dot_product_attention(*inputs, visible, enable_gqa=True)], inputs)


def test_the_faster_modules_of_an_imported_model():
    import copy

    from nextword_plugins.kernels.pretrained import OutputLayer, speed_up
    from nextword_plugins.models.pretrained import tiny

    plain = tiny(2500).eval()
    plain.lm_head.bias = torch.nn.Parameter(torch.randn(2500))
    for weight in plain.parameters():
        weight.data.normal_(std=0.5)
    fast = copy.deepcopy(plain)
    speed_up(fast)
    assert isinstance(fast.lm_head, OutputLayer) and isinstance(fast.transformer.h[0].mlp.act, torch.nn.GELU)
    ids = torch.randint(2500, (4, 50))
    with torch.no_grad():
        torch.testing.assert_close(fast(ids).logits, plain(ids).logits, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(model(ids, labels=ids).loss, [*model.parameters()]) for model in (fast, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
