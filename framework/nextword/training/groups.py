"""Sorts a model's parameters into groups by role, and builds the optimizer from them."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from itertools import product
from typing import Any

from lightning.pytorch import Trainer
from torch import nn
from torch.optim import Optimizer, SparseAdam

from nextword.contracts import Lexicon
from nextword.errors import require
from nextword.types import StateDict

ROLES = ("hidden", "tables", "rest")
ByRole = dict[tuple[str, bool], dict[str, nn.Parameter]]


@dataclass
class Group:
    """The settings of one role.

    Args:
        lr: Its learning rate. By default the optimizer's.
        weight_decay: Its weight decay. By default the optimizer's.
    """

    lr: float | None = None
    weight_decay: float | None = None


@dataclass
class Groups:
    """A learning rate and a weight decay for each role.

    Args:
        hidden: The matrices between the embedding and the output layer.
        tables: Embeddings, positions and the lexicon's matrices.
        rest: Biases, gains and everything else that is not a matrix.
    """

    hidden: Group = field(default_factory=Group)
    tables: Group = field(default_factory=Group)
    rest: Group = field(default_factory=Group)


class Parameters(list[Any]):
    """The `params` argument that an optimizer receives. One that treats the roles differently reads `by_role`."""

    by_role: list[StateDict]  # torch's parameter groups, each with its "role" and "param_names"


def roles(model: nn.Module) -> ByRole:
    """Group the trainable parameters by (role, whether weight decay applies). Each group maps names to parameters.

    A parameter's shape and module decide its role. A module can override that with `roles = {"name": "tables"}`, and
    exempt parameters from decay with `no_decay = ("name",)`. The names are those of its `named_parameters`.
    """
    declared: dict[nn.Parameter, str] = {}
    no_decay: set[nn.Parameter] = set()
    for module in model.modules():  # outer modules come first, so an inner module's declaration wins
        if isinstance(module, Lexicon | nn.Embedding):
            declared |= {parameter: "tables" for parameter in module.parameters() if parameter.dim() > 1}
        for name, role in getattr(module, "roles", {}).items():
            require(role in ROLES, f"{type(module).__name__}.roles names {role}, which is none of {', '.join(ROLES)}.")
            declared[module.get_parameter(name)] = role
        no_decay.update(map(module.get_parameter, getattr(module, "no_decay", ())))

    groups: ByRole = {key: {} for key in product(ROLES, [True, False])}  # in a fixed order
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            role = declared.get(parameter, "hidden" if parameter.dim() > 1 else "rest")
            groups[role, parameter not in no_decay][name] = parameter
    return {key: named for key, named in groups.items() if named}


def without_embeddings(model: nn.Module) -> int:
    """Count the parameters outside the lexicon and every table, as scaling laws do (Kaplan et al., 2020)."""
    counted = set(model.parameters())
    for (role, _), named in roles(model).items():
        if role == "tables":
            counted -= set(named.values())
    for module in model.modules():
        if isinstance(module, Lexicon | nn.Embedding):
            counted -= set(module.parameters())
    return sum(parameter.numel() for parameter in counted)


def groups_of(trainer: Trainer) -> list[StateDict]:
    """Return the parameter groups of all the Trainer's optimizers."""
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]


def optimizer_for(model: nn.Module, make: Callable[[Iterable], Optimizer], groups: Groups | None) -> Optimizer:
    """Build the optimizer. All parameters form one group, unless `groups` is given or a module has `no_decay`."""
    by_role = roles(model)
    settings = {}  # by role, the options that the user has set
    for role, options in asdict(groups or Groups()).items():
        settings[role] = {name: value for name, value in options.items() if value is not None}

    param_groups = []
    for (role, decays), named in by_role.items():
        group = {"params": [*named.values()], "param_names": [*named], "role": role, **settings[role]}
        if not decays:
            group["weight_decay"] = 0.0
        param_groups.append(group)

    if groups is None and all(decays for _, decays in by_role):
        parameters = Parameters(parameter for parameter in model.parameters() if parameter.requires_grad)
    else:
        parameters = Parameters(param_groups)
    parameters.by_role = param_groups
    optimizer = make(parameters)
    _check_optimizer(optimizer)

    for role, options in settings.items():
        for name, value in options.items():
            option = f"--model.groups.{role}.{name}"
            require(value >= 0, f"{option} must not be negative, and is {value}.")
            require(name in optimizer.defaults, f"{option} cannot apply: {type(optimizer).__name__} has no {name}.")
    return optimizer


def idle_groups(model: nn.Module) -> dict[str, str]:
    """Map each option under --model.groups that no parameter of this model would take to the reason."""
    idle = {f"model.groups.{role}.{name}" for role in ROLES for name in ("lr", "weight_decay")}
    for role, decays in roles(model):
        idle.discard(f"model.groups.{role}.lr")
        if decays:
            idle.discard(f"model.groups.{role}.weight_decay")
    return dict.fromkeys(sorted(idle), "no parameter of this model takes it")


def _check_optimizer(optimizer: Optimizer) -> None:
    require(
        not isinstance(optimizer, SparseAdam), "SparseAdam needs sparse gradients, and these models give dense ones."
    )
    # The parser accepts text for an argument that has no type annotation.
    for name, argument in inspect.signature(type(optimizer)).parameters.items():
        value = optimizer.defaults.get(name)
        if isinstance(argument.default, int | float):
            require(not isinstance(value, str), f"--model.optimizer.{name} takes a number, not {value}.")
