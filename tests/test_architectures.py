import pytest
import torch
from lightning.pytorch import seed_everything
from torch import nn

from helpers import BACKBONES, alternating, assert_identical, built_model, new_model, plugin, trainer, write_corpus
from nextword import Batch, TextData, UserError
from nextword.decoding import Cursor
from nextword.evaluation import token_losses
from nextword_plugins.kernels.dropout import Dropout


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_stack_equals_torchs_own(name):
    ours, theirs = plugin(name, layers=2)(6), getattr(nn, name)(6, 6, 2, batch_first=True)
    for our, their in zip(ours.parameters(), theirs.parameters(), strict=True):
        their.data.copy_(our)
    x = torch.randn(3, 5, 6)
    torch.testing.assert_close(ours(x).hidden, theirs(x)[0])


def test_layers_have_their_own_widths_and_tying_needs_a_match():
    model = built_model(settings={"hidden": [5, 7]}, lexicon=plugin("Softmax", tied=False))
    assert [h.shape for h, _ in model.step(torch.zeros(2, 3).long()).state] == [(2, 5), (2, 7)]
    with pytest.raises(UserError, match="tied"):
        built_model(settings={"hidden": [5, 7]})


def test_a_locked_mask_is_constant_over_time_and_differs_by_row():
    dropped = Dropout(0.5, locked=True)(torch.ones(3, 5, 64))
    assert (dropped == dropped[:, :1]).all()
    assert not dropped[0].equal(dropped[1])
    assert set(dropped.unique().tolist()) == {0, 2}
    unlocked = Dropout(0.5, locked=False)(torch.ones(3, 5, 64))
    assert not unlocked[:, 0].equal(unlocked[:, 1])


def test_onlstm_weight_drop_does_not_rescale_in_training():
    backbone, x = plugin("ONLSTM", layers=1, chunk_size=2, weight_drop=0.5)(4), torch.randn(1, 1, 4) * 0
    state = ((torch.ones(1, 4) * 0.1, torch.zeros(1, 4)),)
    mean = torch.stack([backbone(x, state).hidden for _ in range(1000)]).mean(0)
    torch.testing.assert_close(mean, backbone.eval()(x, state).hidden, atol=5e-4, rtol=0)


@pytest.mark.parametrize("direct", [False, True])
def test_nplm_follows_bengios_formula(direct):
    model = built_model("NPLM", plugin("Softmax", tied=False), settings={"hidden": 5, "direct": direct})
    x = model.lexicon.embedding.weight[[4, 7]].flatten()
    U, W = model.lexicon.output[:, :5], model.lexicon.output[:, 5:]
    logits = model.lexicon.bias + U @ model.backbone.layer(x).tanh() + (W @ x if direct else 0)
    hidden = model.step(torch.tensor([[1, 2, 4, 7]])).hidden[0, -1]
    torch.testing.assert_close(model.lexicon.log_probs(hidden), logits.log_softmax(0))


@pytest.mark.parametrize(("name", "settings"), [("AbsoluteXL", {"period": 3}), ("TransformerXL", {})])
def test_only_relative_positions_tell_one_remembered_segment_from_another(name, settings):
    backbone = plugin(name, layers=1, heads=1, memory=6, init_std=0.5, **settings)(4).eval()

    def after(*segments):
        state = None
        for segment in segments:
            output = backbone(segment, state)
            state = backbone.carry(output.state)
        return output.hidden

    a, b, c = torch.randn(3, 1, 3, 4)
    assert torch.allclose(after(a, b, c), after(b, a, c), atol=1e-5) == (name == "AbsoluteXL")
    assert not torch.allclose(after(a, b, c), after(a.flip(1), b, c), atol=1e-5)


def test_transformer_xl_remembers_the_last_positions():
    backbone, state = plugin("TransformerXL", layers=1, heads=1, memory=5)(4).eval(), None
    x = torch.arange(1.0, 10)[None, :, None].expand(1, 9, 4)
    for segment in x.split(3, 1):
        state = backbone.carry(backbone(segment, state).state)
    assert (state[0][0][0, :, 0] / 4**0.5).tolist() == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("backbone", [name for name in BACKBONES if name != "Transformer"])
def test_carried_state_equals_one_pass(backbone):
    model, tokens = built_model(backbone), torch.randint(12, (2, 12))
    with torch.no_grad():
        for segment in 1, 5:
            torch.testing.assert_close(Cursor(model, segment).read(tokens), model.step(tokens).hidden)


@pytest.mark.parametrize("stride", [None, 4, 3, 1])
def test_a_sliding_window_scores_each_position_once_from_its_own_window(stride):
    model = new_model("Transformer", settings={"window": 4, "stride": stride})
    data = TextData(write_corpus("corpus", test="the owl sees a red fox the hen hunts a\n"), segment=4)
    trainer().test(model, data, verbose=False)
    assert model.results["tokens"] == 11

    batch, step, expected = (Batch.of([data.split("test").tokens.tolist()], model.tokenizer.eos), stride or 4, [])
    for time in range(11):
        start = 0 if time < 4 else ((time - 4) // step + 1) * step
        hidden = model.eval().step(batch.inputs[:, start : time + 1]).hidden[:, -1]
        expected.append(model.lexicon.nll(hidden, batch.targets[:, time]))
    torch.testing.assert_close(token_losses(model, data, "test").float(), torch.cat(expected))


def test_the_vanilla_transformer_carries_nothing_in_training():
    model = built_model("Transformer", settings={"stride": 1}).train()
    assert model.carry(model.step(torch.zeros(1, 3).long()).state) is None


@pytest.mark.parametrize(("backbone", "lexicon"), alternating(BACKBONES, ["Softmax", "AdaptiveSoftmax"]))
def test_bf16_training_follows_float32(backbone, lexicon, corpus):
    losses = []
    for precision in "32-true", "bf16-mixed":
        seed_everything(0, verbose=False)
        model = new_model(backbone, plugin(lexicon), regularizers=[plugin("CosReg")(), plugin("GradientClipping")()])
        trainer(precision=precision).fit(model, TextData(corpus, batch_size=8, segment=8))
        losses.append(model.results["nll"])
    assert losses[0] != losses[1]
    assert losses[1] == pytest.approx(losses[0], rel=0.02)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_masks_are_safe_in_half_precision(backbone, dtype):
    model, batch = built_model(backbone), Batch.of([[1], [1, 2, 3, 4, 5, 6]], bos=11)
    with torch.autocast("cpu", dtype):
        half = model.predict(batch, None).nll
    half.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.testing.assert_close(half, model.predict(batch, None).nll, atol=0.03, rtol=0)


def test_init_range_covers_every_parameter():
    largest = torch.stack([p.abs().max() for p in built_model(init_range=0.01).parameters()])
    assert_identical((largest > 0.005) & (largest <= 0.01), torch.ones_like(largest).bool())


@pytest.mark.parametrize("pre_norm", [False, True])
def test_a_deep_transformer_survives_a_dropped_first_word(pre_norm):
    backbone, x = plugin("TransformerXL", layers=24, pre_norm=pre_norm)(64), torch.zeros(1, 2, 64)
    (backbone(x).hidden * torch.randn(64)).sum().backward()
    assert nn.utils.get_total_norm([parameter.grad for parameter in backbone.parameters()]).isfinite()


@pytest.mark.parametrize("reference", [True, False])
def test_untied_biases_each_serve_their_own_layer(reference):
    def new(layers, **settings):
        return plugin("TransformerXL", layers=layers, heads=2, init_std=0.5, reference=reference, **settings)(8).eval()

    whole, x = new(2, untied_biases=True), torch.randn(3, 5, 8)
    expected = x
    for index in range(2):
        layer = new(1)
        layer.blocks[0], layer.distance_keys[0] = whole.blocks[index], whole.distance_keys[index]
        layer.content_bias.data, layer.distance_bias.data = whole.content_bias[index], whole.distance_bias[index]
        expected = layer(expected / 8 ** (index / 2)).hidden  # only the first layer's input is scaled
    torch.testing.assert_close(whole(x).hidden, expected)
