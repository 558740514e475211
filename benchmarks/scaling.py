"""Time per token and memory over a stream, and over a generation, that is ten times longer."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.measure import medians, peak_megabytes
from benchmarks.workloads import build
from nextword import LanguageModel, Model, TextData
from nextword.data.batches import Batches, stream_groups
from nextword.data.cache import Split
from nextword.evaluation import Pass

MODELS = {"LSTM": {}, "TransformerXL": {"layers": 2, "memory": 32}}


@torch.no_grad()
def read(model: LanguageModel, tokens: int) -> None:
    split = Split(np.ones(tokens, np.int32), model.tokenizer.eos, tokens, tokens, "")
    reading = Pass(model, TextData(), "test")
    for batch in Batches(split, stream_groups(split, 1), 32):
        reading.score(batch.to(model.device))


def generate(model: LanguageModel, tokens: int) -> None:
    Model(model, segment=32).generate(max_tokens=tokens)


def rows(device: torch.device, repeats: int) -> Iterator[list[str]]:
    for name, settings in MODELS.items():
        model = build(device, False, 2000, 128, name, **settings).eval()
        for work, short in (read, 640), (generate, 64):
            steps = [partial(work, model, tokens) for tokens in (short, 10 * short)]
            one, ten = medians(steps, device, repeats)
            memory = (f"{peak_megabytes(step, device):.1f}" for step in steps)
            yield [f"{name}, {work.__name__} {short}", f"{one / short * 1e6:.0f}", f"{ten / short * 1e5:.0f}", *memory]
