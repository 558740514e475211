"""Today's architectures against their classes in `transformers`: a forward and a backward pass at equal sizes."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.measure import Step, medians
from nextword import registry

ROWS, TOKENS, WIDTH, LAYERS, INNER = 4, 512, 256, 2, 704
CHUNKS = (32, 64, 128)  # the peer gets the best of these
ATTENTION = {"intermediate_size": INNER, "num_attention_heads": 4, "num_key_value_heads": 4, "head_dim": 64}
DELTA = {f"linear_num_{name}_heads": 4 for name in ("key", "value")}
DELTA |= {f"linear_{name}_head_dim": 64 for name in ("key", "value")}
# Our settings; their name; and each config of theirs that is tried.
PAIRS: dict[str, tuple[dict[str, Any], str, list[dict[str, Any]]]] = {
    "Llama": ({"inner": INNER, "window": TOKENS}, "Llama", [ATTENTION]),
    "Mamba2": (
        {"heads": 8, "state_size": 64},
        "Mamba2",
        [{"num_heads": 8, "head_dim": 64, "state_size": 64, "n_groups": 1, "chunk_size": n} for n in CHUNKS],
    ),
    "GatedDeltaNet": (
        {"inner": INNER},
        "Qwen3Next",
        [ATTENTION | DELTA | {"layer_types": ["linear_attention"] * LAYERS, "mlp_only_layers": [*range(LAYERS)]}],
    ),
    "MLSTM": ({"inner": INNER}, "xLSTM", [{"num_heads": 4, "mode": "train", "chunk_size": n} for n in CHUNKS]),
}


def both_passes(model: nn.Module, read: Callable[[Any, Tensor], Tensor], device: torch.device) -> Step:
    x = torch.randn(ROWS, TOKENS, WIDTH, device=device, requires_grad=True)
    model.to(device).train()
    return lambda: torch.autograd.grad(read(model, x), [x, *model.parameters()], x, allow_unused=True)


def rows(device: torch.device, repeats: int) -> Iterator[list[str]]:
    import transformers

    transformers.logging.set_verbosity_error()
    for name, (settings, peer, configs) in PAIRS.items():
        torch.manual_seed(0)
        ours = registry.load(name)(WIDTH, LAYERS, **settings)
        sizes = {"vocab_size": 4, "hidden_size": WIDTH, "num_hidden_layers": LAYERS}
        configure, build = getattr(transformers, f"{peer}Config"), getattr(transformers, f"{peer}Model")
        theirs = [build(configure(**sizes, **config)) for config in configs]
        counts = [sum(p.numel() for p in model.parameters()) for model in (ours, theirs[0])]
        assert counts[0] + 4 * WIDTH == counts[1], f"{name} and {peer} differ in size: {counts}"
        steps = [both_passes(ours, lambda model, x: model(x).hidden, device)]
        steps += [
            both_passes(each, lambda model, x: model(inputs_embeds=x, use_cache=False)[0], device) for each in theirs
        ]
        own, *others = (ROWS * TOKENS / seconds for seconds in medians(steps, device, repeats))
        yield [name, f"{peer}Model", f"{own:,.0f}", f"{max(others):,.0f}", f"{own / max(others):.2f}×"]
