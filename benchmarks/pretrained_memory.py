"""Measure the peak memory of importing and loading a random Llama of a billion parameters. For Linux. Prints Markdown.

Each figure is a new process's peak resident size, which counts mapped files too. The same command on a tiny model
gives the baseline, which is the interpreter and the libraries, and that is subtracted.
"""

import os
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

LARGE = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 12}
TINY = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
BYTES = {"bfloat16": 2, "float32": 4}


def write_model(folder: Path, sizes: dict[str, int], stored: str) -> int:
    """Write a random model with a tokenizer, and return its number of parameters."""
    import torch
    from transformers import AutoModelForCausalLM, LlamaConfig

    from nextword_plugins.importers.hf import HF

    HF.example(folder)
    config = LlamaConfig(num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True, **sizes)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, stored))
    model.to_empty(device="cpu").tie_weights()
    for weight in model.parameters():
        weight.detach().uniform_(-0.03, 0.03).add_(weight.dim() == 1)  # a norm's gain is about 1
    model.save_pretrained(folder)
    return model.num_parameters()


def peak_bytes(folder: Path, dtype: str) -> int:
    """Score one line with the model in `folder`, which is imported first unless it is in the cache."""
    line = folder.with_name("line.txt")
    line.write_text("The old owl slept.\n")
    options = [f"--ckpt_path=hf:{folder}", f"--model.dtype={dtype}", f"--input={line}"]
    environment = os.environ | {"NEXTWORD_CACHE": f"{folder}-cache", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    command = [sys.executable, "-m", "nextword", "score", *options]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This has failed: {' '.join(command)}")
    return usage.ru_maxrss * 1024


def rows(folder: Path, stored: str) -> Iterator[list[str]]:
    # Another process writes the models, since a child's peak includes its parent's.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(write_model, folder / "tiny", TINY, stored).result()
        parameters = pool.submit(write_model, folder / "large", LARGE, stored).result()
    baseline = peak_bytes(folder / "tiny", stored)
    for work, dtype in [("Import and score", "bfloat16"), *(("Load and score", dtype) for dtype in BYTES)]:
        weights = parameters * BYTES[dtype]
        peak = peak_bytes(folder / "large", dtype)
        cached = sum(path.stat().st_size for path in (folder / "large-cache").rglob("*.ckpt"))
        sizes = (f"{size / 1e9:.2f}" for size in (cached, weights, peak, baseline))
        yield [stored, work, dtype, *sizes, f"{(peak - baseline) / weights:.2f}"]


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.pretrained_memory", description=__doc__)
    parser.add_argument("--stored", nargs="+", choices=BYTES, default=[*BYTES], help="the types of the model's files")
    options = parser.parse_args()
    print("| Stored in | Work | `--model.dtype` | Cache, GB | Weights, GB | Peak, GB | Baseline, GB | Ratio |")
    print("|:--|:--|:--|--:|--:|--:|--:|--:|")
    for stored in options.stored:
        with tempfile.TemporaryDirectory() as folder:
            for row in rows(Path(folder), stored):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
