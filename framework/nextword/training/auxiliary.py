"""What trains beside the model without being a part of it: regularizers' own parameters, and backbones' own losses."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from nextword.contracts import Backbone, Regularizer


def owned(regularizer: Regularizer, model: nn.Module) -> nn.ModuleList:
    """Return the regularizer's attributes that have trainable parameters and are no part of `model`.

    Lists and mappings are looked into. A bare parameter comes back in an `nn.ParameterList`.
    """
    known = set(model.parameters())
    modules = nn.ModuleList()
    for value in tree_leaves(vars(regularizer)):
        module = nn.ParameterList([value]) if isinstance(value, nn.Parameter) else value
        if isinstance(module, nn.Module) and any(p.requires_grad and p not in known for p in module.parameters()):
            modules.append(module)
    return modules


@contextmanager
def added_losses(backbones: Collection[Backbone]) -> Iterator[dict[str, Tensor]]:
    """Yield a mapping that sums what these backbones pass to `add_loss`."""
    losses: dict[str, Tensor] = {}
    for backbone in backbones:
        backbone.added = losses
    try:
        yield losses
    finally:
        for backbone in backbones:
            del backbone.added
