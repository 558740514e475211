"""Parameter groups by role."""

from functools import partial

import pytest
import torch
import yaml
from torch import nn

from helpers import TINY, assert_identical, built_model, ending, mentions, nextword, plugin, refusal, weights
from nextword.training.groups import Group, Groups, roles


def role_of(model):
    return {name: role for (role, _), named in roles(model).items() for name in named}


def test_each_parameter_has_one_role():
    model = built_model("Transformer", plugin("Softmax", tied=False))
    found = role_of(model)
    assert found.keys() == dict(model.named_parameters()).keys()
    tables = {name for name in found if found[name] == "tables"}
    assert tables == {"lexicon.embedding.weight", "lexicon.output", "backbone.positions"}
    assert found["lexicon.bias"] == role_of(built_model("TransformerXL"))["backbone.content_bias"] == "rest"
    linear = {f"{name}.weight" for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    assert {name for name in found if found[name] == "hidden"} == linear


def test_one_step_by_hand_with_a_parameter_that_must_not_decay():
    groups = Groups(hidden=Group(lr=0.2), tables=Group(weight_decay=0.3))
    model = built_model(optimizer=partial(torch.optim.SGD, lr=0.5, weight_decay=0.1), groups=groups)
    model.lexicon.no_decay = ("bias",)
    for parameter in model.parameters():
        parameter.detach().fill_(1)
        parameter.grad = torch.ones_like(parameter)
    model.configure_optimizers().step()
    for name, parameter in model.named_parameters():
        lr, decay = (
            0.2 if "weight_" in name else 0.5,
            {"lexicon.embedding.weight": 0.3, "lexicon.bias": 0}.get(name, 0.1),
        )
        torch.testing.assert_close(parameter, torch.full_like(parameter, 1 - lr * (1 + decay)))


def test_groups_without_settings_change_no_weight(trained):
    assert_identical(*(weights(run / "last.ckpt") for run in (trained("lstm"), trained("lstm", "--model.groups={}"))))


@pytest.mark.thorough
def test_they_come_from_a_config_follow_the_schedule_and_resume(corpus, tmp_path):
    config = {"extends": "lstm", "model": {"init_args": {"groups": {"tables": {"lr": 0.02, "weight_decay": 0}}}}}
    (tmp_path / "mine.yaml").write_text(yaml.safe_dump(config))
    options = ["--config=mine.yaml", *TINY["lstm"][2:], "--data.path", corpus, "--model.groups.rest.lr=0.001"]
    for run, steps in ("whole", 6), ("broken", 3):
        nextword("fit", *options, "--run_dir", run, "--trainer.max_steps", steps)
    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=6")
    assert_identical(ending("broken"), ending("whole"))

    nextword("fit", "--ckpt_path=broken", "--trainer.max_steps=7", "--model.groups.hidden.weight_decay=0.5")
    groups = torch.load("broken/last.ckpt", weights_only=True)["optimizer_states"][0]["param_groups"]
    assert [(group["role"], group["weight_decay"]) for group in groups] == [
        ("hidden", 0.5),
        ("tables", 0),
        ("rest", 0.05),
    ]
    assert groups[0]["lr"] < 0.008
    assert [group["lr"] / groups[0]["lr"] for group in groups] == pytest.approx([1, 2.5, 0.125])


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--model.groups.table.lr=1"], ["table"]),
        (["--model.groups.rest.lr=-1"], ["--model.groups.rest.lr", "-1"]),
        (["--model.optimizer=Rprop", "--model.groups.rest.weight_decay=1"], ["Rprop", "weight_decay"]),
        (["--model.optimizer=SparseAdam"], ["SparseAdam"]),
        (["--model.optimizer=torch.optim.Muon"], ["Muon", "2D"]),
    ],
)
def test_what_an_optimizer_cannot_do_is_named(arguments, expected, corpus):
    assert mentions(refusal("fit", *TINY["lstm"], "--data.path", corpus, *arguments), *expected)


def test_groups_cannot_begin_in_the_middle_of_a_run(trained):
    assert "--init_from" in refusal("fit", "--ckpt_path", trained("lstm"), "--run_dir=new", "--model.groups={}")
