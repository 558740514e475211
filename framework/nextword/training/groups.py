"""A model's parameters by role, as its optimizer gets them."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from lightning.pytorch import Trainer
from torch import nn
from torch.optim import Optimizer, SparseAdam

from nextword.contracts import Lexicon
from nextword.diagnostics import warn
from nextword.errors import require

ROLES = ("hidden", "tables", "rest")


@dataclass
class Group:
    """The settings of one role.

    Args:
        lr: Its learning rate. By default the optimizer's.
        weight_decay: Its decay. By default the optimizer's.
    """

    lr: float | None = None
    weight_decay: float | None = None


@dataclass
class Groups:
    """A rate and a decay for each role.

    Args:
        hidden: The matrices between the embedding and the output layer.
        tables: Embeddings, positions and the lexicon's matrices.
        rest: Biases, gains and whatever else is no matrix.
    """

    hidden: Group = field(default_factory=Group)
    tables: Group = field(default_factory=Group)
    rest: Group = field(default_factory=Group)


class Parameters(list[Any]):
    """What `params` is in an optimizer. One that treats the roles differently reads `by_role` instead."""

    by_role: list[dict[str, Any]]  # torch's parameter groups, each with its "role" and "param_names"


def roles(model: nn.Module) -> dict[tuple[str, bool], dict[str, nn.Parameter]]:
    """The trainable parameters by name, under (role, whether they may decay).

    A module overrules the role that shape and place suggest with `roles = {"name": "tables"}`, and shields
    parameters with `no_decay = ("name",)`. The names are those of its `named_parameters`.
    """
    declared: dict[int, str] = {}
    shielded: set[int] = set()
    for module in model.modules():  # outer ones first, so that a part has the last word on itself
        if isinstance(module, Lexicon | nn.Embedding):
            declared |= {id(parameter): "tables" for parameter in module.parameters() if parameter.dim() > 1}
        for name, role in getattr(module, "roles", {}).items():
            require(role in ROLES, f"{type(module).__name__}.roles names {role}, which is none of {', '.join(ROLES)}.")
            declared[id(module.get_parameter(name))] = role
        shielded |= {id(module.get_parameter(name)) for name in getattr(module, "no_decay", ())}
    found: dict[tuple[str, bool], dict[str, nn.Parameter]] = {(r, d): {} for r in ROLES for d in (True, False)}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            role = declared.get(id(parameter), "hidden" if parameter.dim() > 1 else "rest")
            found[role, id(parameter) not in shielded][name] = parameter
    return {key: named for key, named in found.items() if named}


def without_embeddings(model: nn.Module) -> int:
    """The parameters outside the lexicon and every table, as scaling laws count them (Kaplan et al., 2020)."""
    tables = {
        id(parameter) for (role, _), named in roles(model).items() if role == "tables" for parameter in named.values()
    }
    for module in model.modules():
        if isinstance(module, Lexicon | nn.Embedding):
            tables |= set(map(id, module.parameters()))
    return sum(parameter.numel() for parameter in model.parameters() if id(parameter) not in tables)


def groups_of(trainer: Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]


def optimizer_for(model: nn.Module, make: Callable[[Iterable], Optimizer], groups: Groups | None) -> Optimizer:
    """All parameters form one group, unless `groups` or a shielded parameter calls for more."""
    found = roles(model)
    settings = {
        role: {k: v for k, v in own.items() if v is not None} for role, own in asdict(groups or Groups()).items()
    }
    by_role = [
        {"params": [*named.values()], "param_names": [*named], "role": role, **settings[role]}
        | ({} if decays else {"weight_decay": 0.0})
        for (role, decays), named in found.items()
    ]
    apart = groups is not None or not all(decays for _, decays in found)
    parameters = Parameters(by_role if apart else (p for p in model.parameters() if p.requires_grad))
    parameters.by_role = by_role
    optimizer = make(parameters)
    require(
        not isinstance(optimizer, SparseAdam), "SparseAdam needs sparse gradients, and these models give dense ones."
    )
    for name, parameter in inspect.signature(type(optimizer)).parameters.items():  # which the parser lets by if untyped
        mistyped = isinstance(parameter.default, int | float) and isinstance(optimizer.defaults.get(name), str)
        require(not mistyped, f"--model.optimizer.{name} takes a number, not {optimizer.defaults.get(name)}.")
    for role, own in settings.items():
        for name, value in own.items():
            option = f"--model.groups.{role}.{name}"
            require(value >= 0, f"{option} must not be negative, and is {value}.")
            require(name in optimizer.defaults, f"{option} cannot apply: {type(optimizer).__name__} has no {name}.")
            if (role, True) not in found and (name == "weight_decay" or (role, False) not in found):
                warn(f"{option} does nothing: no parameter of this model takes it.")
    return optimizer
