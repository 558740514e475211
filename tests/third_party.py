"""Plugins as a third party would write them. The fixture `third_party` installs them."""

import json
import re

import torch

from nextword import Exporter, Schedule, Tokenizer


class Syllables(Tokenizer):
    """Cuts after each vowel, and has markers of its own."""

    eos_token, bos_token = "</s>", "<s>"

    def __init__(self, tokens, lowercase=False, vowels="aeiou"):
        super().__init__(tokens, lowercase)
        self.vowels = vowels

    def split(self, text):
        pieces = re.findall(rf"\s|[^\s{self.vowels}]*[{self.vowels}]|[^\s{self.vowels}]+", text)
        return [self.eos_token if piece == "\n" else piece for piece in pieces]

    def settings(self):
        return super().settings() | {"vowels": self.vowels}


class Sizes(Exporter):
    """Writes the shape of each tensor."""

    def __init__(self, indent: int | None = None):
        self.indent = indent

    def write(self, model, path):
        shapes = {name: [*tensor.shape] for name, tensor in model.task.state_dict().items()}
        path.write_text(json.dumps(shapes, indent=self.indent))


class Signs(torch.optim.Optimizer):
    """Has no types, and keeps a count in its groups, as Prodigy does."""

    def __init__(self, params, lr=0.01, growth=0.1):
        super().__init__(params, {"lr": lr, "growth": growth, "count": 0})

    @torch.no_grad()
    def step(self, closure):
        with torch.enable_grad():
            loss = closure()
        for group in self.param_groups:
            group["count"] += 1
            for parameter in group["params"]:
                parameter.sub_(parameter.grad.sign(), alpha=group["lr"] * (1 + group["growth"] * group["count"]))
        return loss


class Adadelta(Signs):
    """Bears the name of one of torch's, and moves the hidden matrices alone."""

    def __init__(self, params, lr: float = 0.01):
        super().__init__([group for group in params.by_role if group["role"] == "hidden"], lr)


class Halving(Schedule):
    """Halves the rate at each step."""

    def decay(self, trainer):
        return 0.5**trainer.global_step
